"""The runs of a job and the pods that they had, deleted ones included."""

from collections.abc import Sequence

from streams.warehouse.base import Row, Warehouse
from streams.warehouse.queries.clusters import IN_CLUSTER, scope
from streams.warehouse.queries.runs import OF_RUNS

_RUN = """
SELECT cluster, job_uid, namespace, job, workload, kind, user, queue, state, outcome, gpus, submitted_ms,
    waiting_message
FROM {jobs:Identifier}
"""

_REPLICAS = f"""
SELECT
    uid, any(pod) AS pod_name, any(node) AS node_name, any(role) AS role_name,
    argMax(containers, segment) AS container_ids,
    min(start_ms) AS first_ms,
    if(argMax(open, segment), NULL, max(end_ms)) AS last_ms,
    argMax(gpus, segment) AS held_gpus,
    sum(gpu_hours) AS total_gpu_hours
FROM all_allocations
WHERE cluster = {{cluster:String}} AND {OF_RUNS}
GROUP BY uid
"""


def find_run(warehouse: Warehouse, cluster: str, job_uid: str) -> Row | None:
    found = warehouse.query(
        f"{_RUN} WHERE cluster = {{cluster:String}} AND job_uid = {{run:String}}",
        {**scope(cluster), "run": job_uid},
    )
    return found[0] if found else None


def runs_named(warehouse: Warehouse, cluster: str | None, namespace: str, job: str) -> list[Row]:
    """The runs of a job, oldest first, from every cluster if none is named.

    The workload is matched too, because that is the only place where a Volcano Job's name is stored.
    """
    named = f"namespace = {{namespace:String}} AND has([job, workload], {{job:String}}) AND {IN_CLUSTER}"
    return warehouse.query(
        f"{_RUN} WHERE {named} AND job_uid IN (SELECT job_uid FROM ledger_all_runs WHERE {named})"
        " ORDER BY submitted_ms, last_event_ms",
        {**scope(cluster), "namespace": namespace, "job": job},
    )


def last_training_summary(warehouse: Warehouse, cluster: str, job_uid: str) -> str:
    """The run's latest training summary as JSON, or the empty string.

    The `finished` event will not do: the last phase may come after it, and a deleted job's has no summary.
    """
    rows = warehouse.query(
        """SELECT JSONExtractRaw(data, 'training') AS summary FROM all_scheduling_events
        WHERE cluster = {cluster:String} AND job_uid IN {runs:Array(String)}
            AND JSONType(data, 'training') = 'Object'
        ORDER BY time_ms DESC, position DESC LIMIT 1""",
        {"cluster": cluster, "runs": [job_uid]},
    )
    return rows[0]["summary"] if rows else ""


def replicas_of(warehouse: Warehouse, cluster: str, job_uids: Sequence[str]) -> list[Row]:
    """One row for each pod, however often it was resized."""
    return warehouse.query(_REPLICAS, {"cluster": cluster, "runs": list(job_uids)})
