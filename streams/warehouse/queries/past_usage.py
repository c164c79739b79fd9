"""Past GPU use for fair share and budgets, so that the engine need not store totals."""

from math import log

from streams.messages.frames import PastUse, UsageSnapshot
from streams.periods import Period, find_zone, period_start
from streams.settings.scheduling import SchedulingSettings
from streams.warehouse.base import Warehouse
from streams.warehouse.queries.clusters import cluster_marks
from streams.warehouse.queries.selection import Selection

_PERIODS: tuple[Period, ...] = ("daily", "weekly", "monthly")
# Older use weighs less than a billionth.
_HALF_LIVES_READ = 30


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
    rows = warehouse.query(
        f"""SELECT queue, user, {", ".join(totals)},
            sum(gpus * (exp2((to_ms - {{end:Int64}}) / {{half_life:Int64}})
                - exp2((from_ms - {{end:Int64}}) / {{half_life:Int64}}))) AS weight
        FROM {selection.sliced(selection.allocations())} WHERE gpus > 0 GROUP BY ALL ORDER BY queue, user""",
        selection.parameters | since | {"half_life": max(half_life, 1)},
    )
    uses = [
        PastUse(
            row["queue"],
            row["user"],
            row["weight"] * half_life / log(2),
            {name: float(row[name]) for name in since},
        )
        for row in rows
    ]
    return UsageSnapshot(until, uses)
