"""How much of the cluster is taken, and in what pieces the rest is left."""

from tools.dashboards.panels import bars, dashboard, lines, stat, table
from tools.dashboards.sql import (
    AT_RANGE_END,
    CLUSTER,
    EACH_INTERVAL,
    HOURS,
    HOURS_IN_INTERVAL,
    INTERVAL_START,
    RANGE,
    clipped,
    column_variable,
    variable_filter,
)

_FILTER = f"gpus > 0 AND {variable_filter('cluster', 'pool')}"
_AMOUNTS = f"""(
    SELECT cluster, node, pool, first_ms, last_ms, gpus AS total, usable_gpus AS usable, 0. AS held
    FROM {clipped("node_capacity", _FILTER)}
    UNION ALL
    SELECT cluster, node, pool, first_ms, last_ms, 0., 0., gpus FROM {clipped("allocations", _FILTER)})"""
_SHARES = f"""sum(total * {HOURS}) AS Capacity, sum(usable * {HOURS}) AS Usable,
    sum(held * {HOURS}) AS Allocated, 100 * Allocated / nullIf(Capacity, 0) AS `Allocated %`"""
_USABLE_NOTE = "Usable GPUs are healthy ones on nodes that are ready and not cordoned."
_NODES_AT_END = f"""(
    SELECT cluster, node, pool, model, gpus, usable_gpus, held, greatest(usable_gpus - held, 0) AS free
    FROM (SELECT * FROM node_capacity WHERE {AT_RANGE_END} AND {_FILTER}) AS nodes
    LEFT JOIN (SELECT cluster, node, sum(gpus) AS held FROM allocations WHERE {AT_RANGE_END} GROUP BY ALL)
    AS pods USING (cluster, node))"""

CAPACITY = dashboard(
    "capacity",
    "GPU capacity and fragmentation",
    [CLUSTER, column_variable("pool", "Pool", "node_capacity")],
    [
        stat("GPU-hours", _USABLE_NOTE, f"{RANGE} SELECT {_SHARES} FROM {_AMOUNTS}"),
        lines(
            "GPUs",
            f"The mean over each interval. {_USABLE_NOTE}",
            f"""{RANGE} SELECT {INTERVAL_START} AS time, series,
                sum(amount * {HOURS_IN_INTERVAL}) * 3600000
                / (max(least(last_ms, (bucket + 1) * step)) - min(greatest(first_ms, bucket * step))) AS value
            FROM {_AMOUNTS} {EACH_INTERVAL}
            ARRAY JOIN ['capacity', 'usable', 'allocated'] AS series, [total, usable, held] AS amount
            GROUP BY time, series ORDER BY time, series""",
            15,
        ),
        table(
            "GPU-hours by pool",
            _USABLE_NOTE,
            f"{RANGE} SELECT pool, {_SHARES} FROM {_AMOUNTS} GROUP BY pool ORDER BY Capacity DESC",
            9,
        ),
        bars(
            "Free GPUs",
            "At the start of each interval. A pod that needs a whole node can use only the empty ones.",
            f"""{RANGE} SELECT time, if(taken > 0, 'on partly used nodes', 'on empty nodes') AS series,
                sum(greatest(offered - taken, 0)) AS value
            FROM (
                SELECT {INTERVAL_START} AS time, sum(usable) AS offered, sum(held) AS taken
                FROM {_AMOUNTS} {EACH_INTERVAL} WHERE first_ms <= greatest(bucket * step, range_from)
                GROUP BY time, cluster, node)
            GROUP BY time, series ORDER BY time, series""",
            15,
        ),
        table(
            "Room by pool",
            "At the end of the range.",
            f"""{RANGE} SELECT pool, sum(free) AS Free, max(free) AS `Most on one node`,
                sumIf(free, held > 0) AS `On partly used nodes`
            FROM {_NODES_AT_END} GROUP BY pool ORDER BY Free DESC""",
            9,
        ),
        table(
            "Nodes",
            "At the end of the range.",
            f"{RANGE} SELECT * FROM {_NODES_AT_END} ORDER BY free DESC, node LIMIT 5000",
            24,
        ),
    ],
)
