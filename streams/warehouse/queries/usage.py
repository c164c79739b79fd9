"""Totals over allocations, node capacity and jobs, grouped by time slice, by `keys` and by stored `columns`."""

from array import array
from collections.abc import Generator, Mapping, MutableSequence, Sequence
from typing import Any

from streams.errors import InvalidInputError
from streams.timestamps import DAY
from streams.warehouse.base import Row, Warehouse
from streams.warehouse.queries.clusters import twin_families
from streams.warehouse.queries.rollup import AMOUNTS, HELD_RATES, Settled, read_settled
from streams.warehouse.queries.selection import Selection, columns_behind

MAX_GROUPS = 2_000_000
_AS_LIST = "groupArray({0}) AS all_{0}"
_AS_BYTES = "arrayStringConcat(groupArray(hex(toFloat64({0})))) AS all_{0}"
_HELD_COLUMNS = ("start_ms", "until_ms", "gpus", "cpu_milli", "memory_bytes", "estimated", "outcome")

Table = dict[str, MutableSequence[Any]]
"""Columns of equal length: `slice`, `key_0` and so on, the stored columns asked for, and the totals.

With a label key there is also `repeated`, which marks the rows that a grand total must leave out.
"""


def grouped(
    warehouse: Warehouse,
    selection: Selection,
    source: str,
    keys: Sequence[str],
    columns: Sequence[str],
    totals: Mapping[str, str],
    **lists: str,
) -> Table:
    """Group `source` and return its columns.

    They are fetched as arrays, and the totals as packed bytes, which Python reads many times faster than
    rows.
    """
    listed = {
        "slice": "slice",
        **selection.keys(keys),
        **selection.repeated(keys),
        **{name: name for name in columns},
        **lists,
    }
    selected = listed | dict(totals)
    table: Table = {name: [] for name in listed}
    numbers = {name: array("d") for name in totals}
    sql = f"""
        SELECT {", ".join((_AS_LIST if name in listed else _AS_BYTES).format(name) for name in selected)}
        FROM (
            SELECT {", ".join(f"{value} AS {name}" for name, value in selected.items())}
            FROM {source} GROUP BY ALL LIMIT {MAX_GROUPS + 1}
        )
        GROUP BY intDiv(rowNumberInAllBlocks(), 2048)"""
    for row in warehouse.stream(sql, selection.parameters):
        for name, values in table.items():
            values += row[f"all_{name}"]
        for name, packed in numbers.items():
            packed.frombytes(bytes.fromhex(row[f"all_{name}"]))
    if len(table["slice"]) > MAX_GROUPS:
        raise InvalidInputError(f"the report sums over {MAX_GROUPS:,} groups: shorten it or use fewer keys")
    return {**table, **numbers}


def allocated_time(
    warehouse: Warehouse, selection: Selection, keys: Sequence[str], columns: Sequence[str] = ()
) -> Table:
    """Total each resource's amount times the milliseconds for which it was held."""
    # Naming the columns shortens query planning, which matters in a short report.
    needed = list(dict.fromkeys([*columns, *(name for key in keys for name in columns_behind(key))]))
    kept = "".join(f"{name}, " for name in needed)

    def read(settled: Settled | None) -> Table:
        held = selection.allocations(
            columns=[*_HELD_COLUMNS, *needed], where=settled.rest if settled else "true"
        )
        # Converted before rows are repeated for their slices, which plain numbers make cheaper.
        pieces = selection.sliced(f"(SELECT *, {HELD_RATES} FROM {held})")
        amounts = ", ".join(f"{amount} AS part_{name}" for name, amount in AMOUNTS.items())
        source = f"WITH toFloat64(to_ms - from_ms) AS held SELECT {kept} slice, {amounts} FROM {pieces}"
        if settled:
            sums = ", ".join(f"{name} * if(open, to_ms - from_ms, 1)" for name in AMOUNTS)
            source += (
                f" UNION ALL SELECT {kept} slice, {sums} FROM {selection.sliced(settled.usage)} WHERE lasted"
            )
        totals = {name: f"sum(part_{name})" for name in AMOUNTS}
        return grouped(warehouse, selection, f"({source})", keys, columns, totals)

    return read_settled(warehouse, selection, needed, read)


def measured_time(
    warehouse: Warehouse, selection: Selection, keys: Sequence[str], columns: Sequence[str] = ()
) -> Table | None:
    """Total the sampled GPU-milliseconds, plain and weighted by utilization. None if the range has no samples."""
    sampled = "SELECT 1 FROM ledger_gpu_samples WHERE time > {start:Int64} AND since < {end:Int64} LIMIT 1"
    if not warehouse.query(sampled, selection.parameters):
        return None
    samples = f"(SELECT * FROM gpu_activity WHERE sample_ms > {{start:Int64}} AND {selection.condition()})"
    totals = {
        "gpu_ms": "sum(gpus * (to_ms - from_ms))",
        "used_ms": "sum(gpus * (to_ms - from_ms) * utilization)",
    }
    return grouped(warehouse, selection, selection.sliced(samples), keys, columns, totals)


def capacity_time(
    warehouse: Warehouse, selection: Selection, keys: Sequence[str], columns: Sequence[str] = ()
) -> Table:
    """GPU-milliseconds that nodes had, and those of them that were idle or unavailable.

    It follows each node's load step by step: averages would go wrong where a node is cordoned or loses a
    card while pods still run on it.
    """
    # A pod may count under one name of its cluster, and its node under another.
    family = selection.renamed({} if selection.parameters["cluster"] else twin_families(warehouse))
    source = f"""(
        WITH
            nodes AS (
                SELECT cluster, node, pool, model, instance_type, capacity_type, zone, gpus, usable_gpus,
                    {family} AS family, start_ms AS node_start, until_ms AS node_until
                FROM {selection.as_of_snapshot("node_capacity")}
                WHERE gpus > 0 AND until_ms > start_ms AND {selection.condition()}
                    AND start_ms < {{end:Int64}} AND until_ms > {{start:Int64}}
            ),
            changes AS (
                SELECT {family} AS family, node, change.1 AS instant, change.2 AS added
                FROM {selection.allocations(only=("cluster", "node"))}
                ARRAY JOIN [(start_ms, gpus), (until_ms, -gpus)] AS change
                WHERE gpus > 0
                UNION ALL
                SELECT family, node, arrayJoin([node_start, node_until]), 0 FROM nodes
            ),
            steps AS (
                SELECT family, node, instant AS start_ms,
                    -- Rounding removes what adding and taking away sevenths leaves behind.
                    round(sum(added) OVER (by_node ROWS UNBOUNDED PRECEDING), 10) AS load,
                    leadInFrame(instant) OVER (by_node ROWS BETWEEN CURRENT ROW AND 1 FOLLOWING) AS until_ms
                FROM changes
                WINDOW by_node AS (PARTITION BY family, node ORDER BY instant)
            ),
            intervals AS (
                SELECT * FROM steps ASOF JOIN nodes
                    ON steps.family = nodes.family AND steps.node = nodes.node AND start_ms >= node_start
                WHERE start_ms < node_until
            )
        SELECT *, toFloat64(to_ms - from_ms) AS lasted FROM {selection.sliced("intervals")}
    )"""
    totals = {
        "capacity_ms": "sum(gpus * lasted)",
        "idle_ms": "sum(greatest(usable_gpus - load, 0) * lasted)",
        "unavailable_ms": "sum(greatest(gpus - greatest(usable_gpus, load), 0) * lasted)",
    }
    return grouped(warehouse, selection, source, keys, columns, totals)


def job_waits(
    warehouse: Warehouse, selection: Selection, keys: Sequence[str], columns: Sequence[str] = ()
) -> Table:
    """List each job's wait in seconds, in the column `waits` of the slice in which it started."""
    # A job's last event is no earlier than its start, give or take clocks, so older jobs need not be read.
    source = f"""(
        SELECT *, kind AS workload_kind, {selection.slice_of("assumeNotNull(started_ms)")} AS slice
        FROM {{jobs:Identifier}}
        WHERE started_ms >= {{start:Int64}} AND started_ms < {{end:Int64}} AND {selection.condition()}
            AND job_uid IN (SELECT job_uid FROM ledger_all_runs WHERE last_ms >= {{start:Int64}} - {DAY})
    )"""
    return grouped(warehouse, selection, source, keys, columns, {}, waits="groupArray(wait_seconds)")


def allocation_rows(warehouse: Warehouse, selection: Selection, columns: str) -> Generator[Row, None, None]:
    """Whole allocations, in the order of their starts."""
    sql = f"SELECT {columns} FROM {selection.allocations()} ORDER BY start_ms, cluster, uid, segment"
    return warehouse.stream(sql, selection.parameters)


def allocation_slices(warehouse: Warehouse, selection: Selection, columns: str) -> Generator[Row, None, None]:
    """The part of each allocation in each slice, in the order of their starts."""
    source = selection.sliced(selection.allocations())
    sql = f"SELECT slice, from_ms, to_ms, {columns} FROM {source} ORDER BY from_ms, cluster, uid, segment"
    return warehouse.stream(sql, selection.parameters)
