"""Past GPU use for fair share and budgets, so that the engine need not store totals."""

from math import log

from streams.messages.frames import PastUse, UsageSnapshot
from streams.model.job import DEFAULT_QUEUE
from streams.periods import Period, find_zone, period_start
from streams.settings.scheduling import SchedulingSettings
from streams.warehouse.base import Parameters, Warehouse
from streams.warehouse.queries.clusters import cluster_marks
from streams.warehouse.queries.selection import Selection

_PERIODS: tuple[Period, ...] = ("daily", "weekly", "monthly")
# Older use weighs less than a billionth.
_HALF_LIVES_READ = 30
_QUEUE_OF = "transform({}, {{namespaces:Array(String)}}, {{queues:Array(String)}}, {{default:String}})"
# Use from before a namespace had a queue is stored under the default one, and counts for the namespace's.
# A job that was scheduled in the default queue while the other existed has chosen it, and stays there.
_CHARGED_QUEUE = f"""if(queue != {{default:String}} OR job_uid IN (
    SELECT jobUid FROM ledger_events
    JOIN (
        SELECT queue AS own, min(time) AS since FROM ledger_queues WHERE cluster = {{cluster:String}} GROUP BY own
    ) AS made ON {_QUEUE_OF.format("substringIndex(subject, '/', 1)")} = own
    WHERE cluster = {{cluster:String}} AND type = 'slotstream.job.submitted' AND mode != 'observe'
        AND queue = {{default:String}} AND ledger_events.time >= since
), queue, {_QUEUE_OF.format("namespace")})"""


def usage_snapshot(warehouse: Warehouse, cluster: str, settings: SchedulingSettings) -> UsageSnapshot | None:
    """Total each queue's and user's GPU use up to the cluster's mark. None if it has no mark."""
    half_life, zone = settings.fair_share.half_life.ms, find_zone(settings.budget_time_zone)
    until = cluster_marks(warehouse).get(cluster)
    if until is None:
        return None
    since: dict[str, int] = {period: period_start(until, period, zone) for period in _PERIODS}
    selection = Selection(
        [max(0, min(*since.values(), until - _HALF_LIVES_READ * half_life)), until], {"cluster": [cluster]}
    )
    totals = (
        f"sum(gpus * greatest(to_ms - greatest(from_ms, {{{name}:Int64}}), 0)) AS {name}" for name in since
    )
    mapped = settings.default_queues
    names: Parameters = {
        "cluster": cluster,
        "default": DEFAULT_QUEUE,
        "namespaces": [*mapped],
        "queues": [*mapped.values()],
    }
    rows = warehouse.query(
        f"""SELECT {_CHARGED_QUEUE if mapped else "queue"} AS charged, user, {", ".join(totals)},
            sum(gpus * (exp2((to_ms - {{end:Int64}}) / {{half_life:Int64}})
                - exp2((from_ms - {{end:Int64}}) / {{half_life:Int64}}))) AS weight
        FROM {selection.sliced(selection.allocations())} WHERE gpus > 0 GROUP BY ALL ORDER BY charged, user""",
        {**selection.parameters, **since, **names, "half_life": max(half_life, 1)},
    )
    uses = [
        PastUse(
            row["charged"],
            row["user"],
            row["weight"] * half_life / log(2),
            {name: float(row[name]) for name in since},
        )
        for row in rows
    ]
    return UsageSnapshot(until, uses)
