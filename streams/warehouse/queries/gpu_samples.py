"""Samples of GPU utilization."""

from collections.abc import Sequence

import msgspec

from streams.messages.frames import IdlePod
from streams.warehouse.base import Row, Warehouse
from streams.warehouse.queries.clusters import IN_CLUSTER

# So many fit in one frame.
_MOST_IDLE_PODS = 2000


class GpuSample(msgspec.Struct, rename="camel", gc=False):
    """An allocation's devices at `time`. It stands for the interval that began at `since`."""

    cluster: str
    time: int
    uid: str
    segment: int
    since: int
    utilization: float
    """From 0 to 1, the mean over the devices."""
    memory_bytes: int


def store_samples(warehouse: Warehouse, samples: Sequence[GpuSample]) -> None:
    if samples:
        warehouse.insert("ledger_gpu_samples", msgspec.json.Encoder().encode_lines(samples))


def last_sample(warehouse: Warehouse, cluster: str | None) -> int:
    """The time of the latest sample, or 0 if there is none."""
    sql = f"SELECT max(time) AS last FROM ledger_gpu_samples WHERE {IN_CLUSTER}"
    return int(warehouse.query(sql, {"cluster": cluster or ""})[0]["last"])


def idle_throughout(
    warehouse: Warehouse, cluster: str, since: int, until: int, below: float
) -> list[IdlePod]:
    """The open allocations whose samples cover all of this time, and are all below a utilization."""
    rows = warehouse.query(
        """
        SELECT uid, node, peak
        FROM (
            SELECT uid, max(utilization) AS peak FROM ledger_gpu_samples FINAL
            WHERE cluster = {cluster:String} AND time > {since:Int64} AND time <= {until:Int64}
            GROUP BY uid
            HAVING peak < {below:Float64} AND max(time) = {until:Int64}
                AND sum(time - greatest(since, {since:Int64})) >= {until:Int64} - {since:Int64}) AS idle
        JOIN (SELECT DISTINCT uid, node FROM all_allocations WHERE cluster = {cluster:String} AND open) AS held
            USING uid
        ORDER BY peak, uid LIMIT {most:UInt32}
        """,
        {"cluster": cluster, "since": since, "until": until, "below": below, "most": _MOST_IDLE_PODS},
    )
    return [IdlePod(row["uid"], row["node"], row["peak"]) for row in rows]


def idle_holders(warehouse: Warehouse, cluster: str | None, idle_ms: int) -> list[Row]:
    """Open allocations that were measured idle for at least this long, the costliest first."""
    return warehouse.query(
        f"""
        SELECT cluster, namespace, pod, node, job, user, queue, pool, model, gpus,
            idle_since_ms AS idleSince, idle_hours AS idleHours, idle_gpu_hours AS idleGpuHours
        FROM idle_holders
        WHERE idle_ms >= {{idle:Int64}} AND {IN_CLUSTER}
        ORDER BY idle_gpu_hours DESC, cluster, namespace, pod
        """,
        {"cluster": cluster or "", "idle": idle_ms},
    )
