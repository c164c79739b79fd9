"""Wasted GPU time by cause, the causes of one job's wait, and shadow mode's verdicts."""

from collections.abc import Sequence

from streams.warehouse.base import Row, Warehouse
from streams.warehouse.queries.clusters import IN_CLUSTER
from streams.warehouse.queries.selection import Selection
from streams.warehouse.queries.usage import Table, grouped

PLACE = ("cluster", "pool", "model", "instance_type", "capacity_type")
_COLUMNS = (*PLACE, "cause", "reason", "queue", "winnable")
_GPU_MS = {"gpu_ms": "sum(gpus * (to_ms - from_ms))"}
# As in the views `idle_holders` and `waste`.
_IDLE_BELOW = 0.05


def unallocated_time(warehouse: Warehouse, selection: Selection) -> Table:
    """Total the GPU-milliseconds that no pod held, by slice, place and cause."""
    source = f"""(
        SELECT * FROM ledger_unallocated(name = {{cluster:String}}, since = {{start:Int64}}, before = {{end:Int64}})
        WHERE {selection.condition()})"""
    return grouped(warehouse, selection, selection.sliced(source), [], _COLUMNS, _GPU_MS)


def wasted_allocated_time(warehouse: Warehouse, selection: Selection) -> Table:
    """Total likewise what was held idle, and the rest of the allocations that ended by eviction."""
    kept = f"{', '.join(PLACE)}, queue, start_ms, until_ms"
    evicted = f"(SELECT * FROM {selection.allocations()} WHERE outcome = 'preempted')"
    idle = f"""(
        SELECT * FROM gpu_activity
        WHERE sample_ms > {{start:Int64}} AND utilization < {_IDLE_BELOW} AND {selection.condition()})"""
    source = f"""(
        SELECT {kept}, cause, '' AS reason, false AS winnable, amount AS gpus FROM (
            SELECT {kept}, 'held-idle' AS cause, gpus AS amount FROM {idle}
            UNION ALL SELECT {kept}, 'lost-to-eviction', gpus FROM {evicted}
            UNION ALL SELECT {kept}, 'lost-to-eviction', -gpus FROM {idle}
                WHERE (cluster, uid, segment) IN (SELECT cluster, uid, segment FROM {evicted})))"""
    return grouped(warehouse, selection, selection.sliced(source), [], _COLUMNS, _GPU_MS)


def wait_steps(warehouse: Warehouse, cluster: str, job_uid: str, start: int, end: int) -> list[Row]:
    """What bears on a job's wait, in order: its events, with a `reason`, and the samples, with a `cause`."""
    return warehouse.query(
        """SELECT * FROM (
            SELECT time_ms, position, 0 AS is_sample, mode = 'bind' AS decides, 1 AS complete,
                if(type = 'slotstream.job.waiting', JSONExtractString(data, 'reason'), '') AS reason, '' AS cause
            FROM all_scheduling_events
            WHERE cluster = {cluster:String} AND job_uid IN {runs:Array(String)} AND time_ms < {end:Int64}
                AND type IN ('slotstream.job.waiting', 'slotstream.job.placed')
            UNION ALL
            SELECT time, 0, 1, toUInt8(decides), toUInt8(complete), '', toString(waits[{uid:String}])
            FROM ledger_idle_causes FINAL
            WHERE cluster = {cluster:String} AND time < {end:Int64} AND time >= (
                SELECT max(time) FROM ledger_idle_causes WHERE cluster = {cluster:String} AND time <= {start:Int64})
        ) ORDER BY time_ms, position""",
        {"cluster": cluster, "uid": job_uid, "runs": [job_uid], "start": start, "end": end},
    )


def shadow_verdicts(warehouse: Warehouse, selection: Selection, never_bound: Sequence[str]) -> Table:
    """Total the pods and GPU-milliseconds of each job's verdicts. `never_bound` are GPU dialects."""
    selection.parameters["dialects"] = never_bound
    places = ", ".join(f"place.{number} AS {name}" for number, name in enumerate(PLACE[1:], start=1))
    # A pod that is stored under several names counts under the first that decided on it.
    source = f"""(
        SELECT cluster, namespace, user, job, job_uid, {places}, {selection.slice_of("time_ms")} AS slice,
            has({{dialects:Array(String)}}, dialect) AS foreign,
            if(foreign, 'unbindable', verdict) AS outcome,
            if(foreign, concat('it asks for ', dialect, ' GPUs'), reason) AS why,
            if(foreign, held_gpu_ms, gpu_ms) AS amount
        FROM (
            SELECT * FROM ledger_shadow_verdicts WHERE {IN_CLUSTER}
            ORDER BY verdict = 'undecided', cluster LIMIT 1 BY namespace, job_uid, uid, verdict = 'evicted')
        WHERE time_ms >= {{start:Int64}} AND time_ms < {{end:Int64}})"""
    # Only the jobs that differ are told apart, which keeps the answer short.
    named = f"""(
        SELECT * REPLACE (if(outcome IN ('same', 'undecided'), '', job) AS job,
            if(outcome IN ('same', 'undecided'), '', job_uid) AS job_uid)
        FROM {source})"""
    columns = (*PLACE, "namespace", "user", "job", "job_uid", "outcome", "why")
    return grouped(warehouse, selection, named, [], columns, {"pods": "count()", "gpu_ms": "sum(amount)"})
