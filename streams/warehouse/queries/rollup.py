"""Reads settled days from the rollup, which `schemas/clickhouse/0015_rollup.sql` describes.

The rollup and the ledger divide the allocations between them by the time of creation, in which no two versions of an
allocation differ. A build is checked before and after it is read, so the answer is the one that the ledger would give.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple, TypeVar

from streams.timestamps import DAY
from streams.warehouse.base import Row, Warehouse
from streams.warehouse.queries.selection import Selection, columns_behind

T = TypeVar("T")

ROLLUP = "derived_days"
BLOCK_DAYS = 32
ROLLUP_KEYS = (
    *("cluster", "namespace", "user", "verified", "queue", "workload_kind", "labels"),
    *("pool", "model", "instance_type", "capacity_type", "zone"),
)
AMOUNTS = {
    "gpu_ms": "gpus * held",
    "cpu_milli_ms": "cpu * held",
    "byte_ms": "memory * held",
    "estimated_ms": "if(estimated, gpus * held, 0)",
    "preempted_ms": "if(preempted, gpus * held, 0)",
}
"""What is added up, from `HELD_RATES` and the milliseconds `held`."""
HELD_RATES = """toFloat64(toInt64(cpu_milli)) AS cpu, toFloat64(toInt64(memory_bytes)) AS memory,
    CAST(outcome = 'preempted', 'UInt8') AS preempted"""

# A server limits the size of a parameter. Older days are read from the ledger.
_MOST_BUILDS = 5000
_ATTEMPTS = 2
# Fewer stored rows than this are summed sooner than the rollup is checked.
_LEAST_ROWS = 100_000
_CURRENT = "(days, day, versions, day_digest) IN (SELECT * FROM ledger_days)"
_CHOSEN = "build IN {builds:Array(Int64)}"


class Settled(NamedTuple):
    usage: str
    """A subquery of the rollup's entries that pass the filters. Only `open` ones may cross a cut."""
    rest: str
    """The condition on `created_ms` for the allocations that it does not hold."""


def uncut_by(instants: str) -> str:
    """The condition that none of these instants falls within an entry of a build."""
    return f"hasAll(cuts, arrayFilter(cut -> cut > first_ms AND cut < last_ms, {instants}))"


def read_settled(
    warehouse: Warehouse, selection: Selection, columns: Iterable[str], read: Callable[[Settled | None], T]
) -> T:
    """Call `read` with the part of the rollup that can stand in for a selection's allocations, if any can."""
    needed = {*columns, *(name for key in selection.filters for name in columns_behind(key))}
    # Naming the columns shortens query planning.
    listed = ", ".join([*sorted(needed), "start_ms", "until_ms", "open", "lasted", *AMOUNTS])
    helps = needed <= set(ROLLUP_KEYS) and _stored_rows(warehouse) >= _LEAST_ROWS
    for _ in range(_ATTEMPTS if helps else 0):
        if not (builds := _usable_builds(warehouse, selection)):
            break
        chosen = selection.parameters["builds"] = list({row["build"] for row in builds.values()})
        first, last = min(builds), max(builds)
        selection.parameters["between"] = [day for day in range(first, last) if day not in builds]
        # In this form the table's index can use it.
        rest = f"""created_ms < {first * DAY} OR created_ms >= {(last + 1) * DAY}
            OR intDiv(created_ms, {DAY}) IN {{between:Array(Int64)}}"""
        if any(row["has_unsettled"] for row in builds.values()):
            rest += f" OR created_ms IN (SELECT arrayJoin(unsettled) FROM {ROLLUP} WHERE {_CHOSEN})"
        entries = selection.as_of_snapshot("ledger_settled_usage")
        usage = f"(SELECT {listed} FROM {entries} WHERE {_CHOSEN} AND {selection.condition()})"
        answer = read(Settled(usage, f"({rest})"))
        # Meanwhile a build may have been replaced and removed, or the mark may have passed an end that it lacks.
        left = warehouse.query(
            f"""SELECT 1 FROM {ROLLUP}
            WHERE (days > 1 OR day IN {{single:Array(Int64)}}) AND {_CHOSEN} AND {_CURRENT}""",
            {"builds": chosen, "single": [day for day, row in builds.items() if row["days"] == 1]},
        )
        if len(left) == len(chosen):
            return answer
    return read(None)


def _stored_rows(warehouse: Warehouse) -> int:
    return int(warehouse.query("SELECT count() AS stored FROM ledger_allocations")[0]["stored"])


def _usable_builds(warehouse: Warehouse, selection: Selection) -> dict[int, Row]:
    """By day, a build that holds the day's present rows, and that the selection would not have to split."""
    before_snapshot = "true"
    if snapshot := selection.snapshot:
        selection.parameters |= {"live": snapshot.clusters, "live_ends": snapshot.last_ends}
        before_snapshot = """arrayAll(
            (name, ended) -> ended <= transform(name, {live:Array(String)}, {live_ends:Array(Int64)}, ended),
            mapKeys(last_ends), mapValues(last_ends))"""
    # Which twin's copy of a pod counts depends on more than the day's rows.
    rows = warehouse.query(
        f"""SELECT days, day, build, notEmpty(unsettled) AS has_unsettled FROM {ROLLUP}
        WHERE (first_ms < {{end:Int64}} AND last_ms >= {{start:Int64}} OR open_since < {{end:Int64}})
            AND {_CURRENT} AND {uncut_by(selection.cut_array())} AND {before_snapshot}
            AND ({{cluster:String}} != ''
                OR NOT hasAny(mapKeys(last_ends), (SELECT groupArray(cluster) FROM ledger_twins)))
        ORDER BY days DESC, day DESC LIMIT {_MOST_BUILDS}""",
        selection.parameters,
    )
    # A block comes last, and so takes the place of its days.
    return {row["day"] + each: row for row in reversed(rows) for each in range(row["days"])}
