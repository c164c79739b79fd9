"""Past use and charges for fair share and budgets, so that the engine need not store totals."""

from math import log

import msgspec

from streams.billing.resources import UNITS
from streams.billing.tariff import Tariff
from streams.messages.frames import PastCharges, PastUse, UsageSnapshot
from streams.model.job import DEFAULT_QUEUE
from streams.periods import Period, find_zone, period_start
from streams.settings.billing import PRICE_SELECTORS
from streams.settings.scheduling import SchedulingSettings
from streams.timestamps import HOUR
from streams.warehouse.base import Parameters, Warehouse
from streams.warehouse.billing_rules import stored_rules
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
    queue = _CHARGED_QUEUE if mapped else "queue"
    rows = warehouse.query(
        f"""SELECT {queue} AS charged, user, {", ".join(totals)},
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
    if not any(budget.is_billed for budget in settings.budgets):
        return UsageSnapshot(until, uses)
    tariff = Tariff(stored_rules(warehouse))
    charges = _past_charges(warehouse, tariff, cluster, until, queue, names)
    return UsageSnapshot(until, uses, charges, msgspec.json.decode(msgspec.json.encode(tariff.rules)))


def _past_charges(
    warehouse: Warehouse, tariff: Tariff, cluster: str, until: int, queue: str, names: Parameters
) -> list[PastCharges]:
    """Price the use of the current periods as an invoice does. `queue` is SQL, and `names` are its parameters."""
    since = {period: period_start(until, period, find_zone(tariff.rules.timezone)) for period in _PERIODS}
    first = min(since.values())
    changes = (each for each in tariff.price_changes | tariff.team_changes if first < each < until)
    cuts = sorted({*since.values(), *changes, until})
    if len(cuts) < 2:
        return []
    selection = Selection(cuts, {"cluster": [cluster]})
    totals = (
        f"sum({unit.column} / {unit.scale} * (to_ms - from_ms)) AS held_{name}"
        for name, unit in UNITS.items()
    )
    rows = warehouse.query(
        f"""SELECT slice, {queue} AS charged, user, namespace, {", ".join((*PRICE_SELECTORS, *totals))}
        FROM {selection.sliced(selection.allocations())} GROUP BY ALL ORDER BY ALL""",
        {**selection.parameters, **names},
    )
    found: dict[tuple[str, str, str], PastCharges] = {}
    for row in rows:
        start = cuts[row["slice"]]
        key = (row["charged"], row["user"], tariff.team(start, row["namespace"], row["user"]))
        charges = found.setdefault(key, PastCharges(*key, {}, {}))
        cost = tariff.hourly_cost(start, row, {name: row[f"held_{name}"] / HOUR for name in UNITS})
        for period in (name for name in _PERIODS if since[name] <= start):
            charges.gpu_ms[period] = charges.gpu_ms.get(period, 0.0) + row["held_gpu"]
            charges.cost[period] = charges.cost.get(period, 0.0) + cost
    return list(found.values())
