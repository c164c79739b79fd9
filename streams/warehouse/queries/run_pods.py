"""The pods of one run of a job, and how busy their GPUs were."""

from streams.warehouse.base import Parameters, Row, Warehouse
from streams.warehouse.queries.runs import OF_RUNS

_PODS = f"""
SELECT
    any(pod) AS name, any(node) AS node_name, any(model) AS model_name,
    argMax(gpus, segment) AS held_gpus,
    min(start_ms) AS first_ms,
    least(max(until_ms), {{at:Int64}}) AS last_ms,
    max(end_ms IS NULL OR end_ms > {{at:Int64}}) AS held,
    if(held, '', argMax(outcome, segment)) AS ending,
    max(estimated) AND NOT held AS is_estimated,
    sum(gpus * (least(until_ms, {{at:Int64}}) - start_ms)) / 3600000 AS total_hours
FROM all_allocations
WHERE cluster = {{cluster:String}} AND {OF_RUNS} AND start_ms <= {{at:Int64}}
GROUP BY uid
ORDER BY first_ms, name
"""
_ACTIVITY = """
WITH
    {start:Int64} + slice * {step:Int64} AS slice_ms,
    greatest(start_ms, slice_ms) AS from_ms,
    least(stop_ms, slice_ms + {step:Int64}) AS to_ms,
    gpus * (to_ms - from_ms) / 3600000 AS measured
SELECT min(from_ms) AS first_ms, max(to_ms) AS last_ms,
    sum(measured) AS measured_hours, sum(measured * utilization) AS used_hours
FROM (
    SELECT start_ms, least(until_ms, {end:Int64}) AS stop_ms, gpus, utilization FROM gpu_activity
    WHERE cluster = {cluster:String} AND job_uid = {run:String} AND stop_ms > start_ms
        AND sample_ms BETWEEN {start:Int64} AND {last_sample:Int64})
ARRAY JOIN range(
    intDiv(start_ms - {start:Int64}, {step:Int64}), intDiv(stop_ms - 1 - {start:Int64}, {step:Int64}) + 1) AS slice
GROUP BY slice
ORDER BY slice
"""
# A sample stands for the time before it, so the first one after the end still counts.
_LAST_SAMPLE = """
SELECT maxOrNull(time) AS last FROM ledger_gpu_samples
WHERE cluster = {cluster:String} AND time > {start:Int64} AND since < {end:Int64}
"""


def run_pods(warehouse: Warehouse, cluster: str, job_uid: str, at: int) -> list[Row]:
    """One row for each pod that was bound by then, in the order of their starts."""
    return warehouse.query(_PODS, {"cluster": cluster, "runs": [job_uid], "at": at})


def run_activity(
    warehouse: Warehouse, cluster: str, job_uid: str, start: int, end: int, step: int
) -> list[Row]:
    """The sampled and the used GPU-hours of a run, in each `step` of time that has any."""
    span: Parameters = {"cluster": cluster, "start": start, "end": end}
    last = warehouse.query(_LAST_SAMPLE, span)[0]["last"]
    if last is None:
        return []
    return warehouse.query(_ACTIVITY, {**span, "run": job_uid, "step": step, "last_sample": last})
