"""Sums over allocations, node capacity and jobs. Each row has its `slice`, its keys and the `columns` asked for."""

from collections.abc import Generator, Sequence

from streams.warehouse.base import Row, Warehouse
from streams.warehouse.selection import Selection


def _groups(selection: Selection, keys: Sequence[str], columns: Sequence[str]) -> str:
    return ", ".join(["slice", *selection.keys(keys), *sorted(set(columns))])


def held_time(
    warehouse: Warehouse, selection: Selection, keys: Sequence[str], columns: Sequence[str] = ()
) -> Generator[Row, None, None]:
    """Each resource's amount times the milliseconds for which it was held."""
    sql = f"""
        WITH toFloat64(to_ms - from_ms) AS held
        SELECT {_groups(selection, keys, columns)},
            sum(gpus * held) AS gpu_ms,
            sum(cpu_milli * held) AS cpu_milli_ms,
            sum(memory_bytes * held) AS byte_ms,
            sumIf(gpus * held, estimated) AS estimated_ms,
            sumIf(gpus * held, outcome = 'preempted') AS preempted_ms
        FROM {selection.sliced(selection.allocations())}
        GROUP BY ALL"""
    return warehouse.stream(sql, selection.parameters)


def unheld_time(
    warehouse: Warehouse, selection: Selection, keys: Sequence[str], columns: Sequence[str] = ()
) -> Generator[Row, None, None]:
    """GPU-milliseconds that nodes had, and those of them that were idle or unavailable.

    It follows each node's load step by step: averages would go wrong where a node is cordoned or loses a
    card while pods still run on it.
    """
    sql = f"""
        WITH
            nodes AS (
                SELECT cluster, node, pool, model, instance_type, capacity_type, zone, gpus, usable_gpus,
                    start_ms AS node_start, until_ms AS node_until
                FROM node_capacity
                WHERE gpus > 0 AND until_ms > start_ms AND {selection.condition()}
                    AND start_ms < {{end:Int64}} AND until_ms > {{start:Int64}}
            ),
            changes AS (
                SELECT cluster, node, change.1 AS instant, change.2 AS added
                FROM {selection.allocations(only=("cluster", "node"))}
                ARRAY JOIN [(start_ms, gpus), (until_ms, -gpus)] AS change
                WHERE gpus > 0
                UNION ALL
                SELECT cluster, node, arrayJoin([node_start, node_until]), 0 FROM nodes
            ),
            steps AS (
                SELECT cluster, node, instant AS start_ms,
                    -- Rounding removes what adding and taking away sevenths leaves behind.
                    round(sum(added) OVER (by_node ROWS UNBOUNDED PRECEDING), 10) AS load,
                    leadInFrame(instant) OVER (by_node ROWS BETWEEN CURRENT ROW AND 1 FOLLOWING) AS until_ms
                FROM changes
                WINDOW by_node AS (PARTITION BY cluster, node ORDER BY instant)
            ),
            spells AS (
                SELECT * FROM steps ASOF JOIN nodes
                    ON steps.cluster = nodes.cluster AND steps.node = nodes.node AND start_ms >= node_start
                WHERE start_ms < node_until
            ),
            toFloat64(to_ms - from_ms) AS lasted
        SELECT {_groups(selection, keys, columns)},
            sum(gpus * lasted) AS capacity_ms,
            sum(greatest(usable_gpus - load, 0) * lasted) AS idle_ms,
            sum(greatest(gpus - greatest(usable_gpus, load), 0) * lasted) AS unavailable_ms
        FROM {selection.sliced("spells")}
        GROUP BY ALL"""
    return warehouse.stream(sql, selection.parameters)


def job_waits(
    warehouse: Warehouse, selection: Selection, keys: Sequence[str], columns: Sequence[str] = ()
) -> Generator[Row, None, None]:
    """As `waits`, the seconds that each job waited, in the slice in which it started."""
    sql = f"""
        SELECT {_groups(selection, keys, columns)}, groupArray(wait_seconds) AS waits
        FROM (
            SELECT *, kind AS workload_kind, {selection.slice_of("assumeNotNull(started_ms)")} AS slice
            FROM jobs WHERE started_ms >= {{start:Int64}} AND started_ms < {{end:Int64}}
        )
        WHERE {selection.condition()}
        GROUP BY ALL"""
    return warehouse.stream(sql, selection.parameters)


def allocation_rows(warehouse: Warehouse, selection: Selection, columns: str) -> Generator[Row, None, None]:
    """Whole allocations, in the order of their starts."""
    sql = f"SELECT {columns} FROM {selection.allocations()} ORDER BY start_ms, cluster, uid, segment"
    return warehouse.stream(sql, selection.parameters)


def allocation_slices(warehouse: Warehouse, selection: Selection, columns: str) -> Generator[Row, None, None]:
    """The part of each GPU allocation in each slice, in no order."""
    sql = f"SELECT slice, from_ms, to_ms, {columns} FROM {selection.sliced(selection.allocations())} WHERE gpus > 0"
    return warehouse.stream(sql, selection.parameters)
