"""The pods, jobs, queues and nodes that a simulation of a cluster's own history starts from."""

from streams.warehouse.base import Row, Warehouse
from streams.warehouse.queries.clusters import IN_CLUSTER, scope

_RUNS_IN_RANGE = f"""SELECT * FROM {{jobs:Identifier}}
    WHERE {IN_CLUSTER} AND submitted_ms < {{end:Int64}} AND ifNull(finished_ms >= {{start:Int64}}, true)"""


def query_gpu_pods(warehouse: Warehouse, cluster: str | None, start: int, end: int) -> list[Row]:
    """The GPU allocations that reach into the range, and the later ones of their workloads, by creation."""
    held = f"FROM {{allocations:Identifier}} WHERE {IN_CLUSTER} AND gpus > 0 AND until_ms >= {{start:Int64}}"
    return warehouse.query(
        f"""SELECT cluster, uid, namespace, pod, job, job_uid, workload, workload_kind, role, queue, user,
            open, outcome, start_ms, until_ms, least(ifNull(terminating_ms, until_ms), until_ms) AS stopped_ms,
            if(segment = 0 AND created_ms > 0, least(created_ms, start_ms), start_ms) AS arrival_ms,
            gpu_numerator, gpu_denominator, gpu_request, cpu_milli, memory_bytes
        {held} AND (cluster, namespace, workload) IN (
            SELECT cluster, namespace, workload {held} AND least(created_ms, start_ms) < {{end:Int64}})
        ORDER BY arrival_ms, cluster, namespace, pod, uid, segment""",
        {**scope(cluster), "start": start, "end": end},
    )


def query_gpu_runs(warehouse: Warehouse, cluster: str | None, start: int, end: int) -> list[Row]:
    """The jobs that reach into the range. `requests` holds the JSON of each event that had any, oldest first."""
    return warehouse.query(
        f"""SELECT cluster, job_uid, namespace, job, kind, queue, user, min_members, priority, waiting_reason,
            submitted_ms, started_ms, ifNull(finished_ms, mark_ms) AS until_ms, requests
        FROM ({_RUNS_IN_RANGE}) AS runs
        LEFT JOIN (
            SELECT cluster, job_uid, arrayCompact(arrayMap(each -> each.3,
                arraySort(groupArray((time_ms, position, JSONExtractRaw(data, 'requests')))))) AS requests
            FROM {{scheduling_events:Identifier}} WHERE {IN_CLUSTER} AND JSONLength(data, 'requests') > 0
            GROUP BY cluster, job_uid
        ) AS described USING (cluster, job_uid)
        LEFT JOIN (SELECT cluster, mark_ms FROM clusters) AS marks USING (cluster)
        WHERE notEmpty(requests) OR (cluster, job_uid) IN (
            SELECT cluster, job_uid FROM {{allocations:Identifier}} WHERE {IN_CLUSTER} AND gpus > 0)
        ORDER BY submitted_ms, cluster, job_uid""",
        {**scope(cluster), "start": start, "end": end},
    )


def query_queues(warehouse: Warehouse, cluster: str | None, end: int) -> list[Row]:
    """The terms of each queue, as last recorded before `end`."""
    return warehouse.query(
        f"""SELECT queue, parent, weight, guarantee, capability FROM queue_states
        WHERE {IN_CLUSTER} AND present AND time_ms < {{end:Int64}} ORDER BY queue, time_ms DESC LIMIT 1 BY queue""",
        {**scope(cluster), "end": end},
    )


def query_gpu_nodes(warehouse: Warehouse, cluster: str | None, start: int) -> list[Row]:
    """Each state of each node with GPUs, from `start` on."""
    return warehouse.query(
        f"""SELECT cluster, node, start_ms, end_ms, gpus, unhealthy_gpus, cpu_milli, memory_bytes, object,
            model, pool, instance_type, capacity_type, JSONExtractString(gpu_details, 'dialect') AS dialect
        FROM {{node_capacity:Identifier}}
        WHERE {IN_CLUSTER} AND ifNull(end_ms > {{start:Int64}}, true) AND gpus > 0
        ORDER BY cluster, node, start_ms""",
        {**scope(cluster), "start": start},
    )
