"""Samples of GPU utilization."""

from collections.abc import Sequence

import msgspec

from streams.warehouse.base import Row, Warehouse
from streams.warehouse.queries.clusters import IN_CLUSTER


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
