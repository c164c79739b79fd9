"""The pods and nodes that a simulation of a cluster's own history starts from."""

from streams.warehouse.base import Row, Warehouse
from streams.warehouse.queries.clusters import IN_CLUSTER, scope


def query_gpu_pods(warehouse: Warehouse, cluster: str | None, start: int, end: int) -> list[Row]:
    """The GPU allocations that started in the range, ordered by job and then by start."""
    return warehouse.query(
        f"""SELECT cluster, job_uid, segment, queue, user, open, start_ms, until_ms,
            if(segment = 0 AND created_ms > 0, least(created_ms, start_ms), start_ms) AS arrival_ms,
            gpu_numerator, gpu_denominator, cpu_milli, memory_bytes,
            ifNull(min_members, 1) AS min_members, ifNull(priority, 0) AS priority
        FROM (
            SELECT * FROM {{allocations:Identifier}}
            WHERE {IN_CLUSTER} AND gpus > 0 AND start_ms >= {{start:Int64}} AND start_ms < {{end:Int64}}
        ) AS pods
        LEFT JOIN (SELECT cluster, job_uid, min_members, priority FROM {{jobs:Identifier}} WHERE {IN_CLUSTER})
            AS runs USING (cluster, job_uid)
        ORDER BY cluster, job_uid, start_ms, uid, segment""",
        {**scope(cluster), "start": start, "end": end},
    )


def query_gpu_nodes(warehouse: Warehouse, cluster: str | None) -> list[Row]:
    """The nodes with GPUs, as last recorded."""
    return warehouse.query(
        f"""SELECT cluster, node, gpus, cpu_milli, memory_bytes, model FROM {{node_capacity:Identifier}}
        WHERE {IN_CLUSTER} AND end_ms IS NULL AND gpus > 0 ORDER BY cluster, node""",
        scope(cluster),
    )
