"""Stores each allocation's GPU utilization, so that reports can compare hours held with hours used."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import Self

from streams.errors import SlotstreamError
from streams.gpu_metrics.prometheus import Prometheus
from streams.gpu_metrics.readings import GpuMetric, read_gpu_metrics
from streams.settings import Settings
from streams.timestamps import HOUR, SECOND
from streams.warehouse import Warehouse
from streams.warehouse.queries import gpu_samples
from streams.warehouse.queries.clusters import cluster_marks
from streams.warehouse.queries.gpu_samples import GpuSample
from streams.warehouse.queries.nodes import StoredPod, stored_pods

CATCH_UP = 6 * HOUR
"""How far back missed samples are taken after an outage."""

_RETRY = 30 * SECOND
_log = logging.getLogger(__name__)


class Sampler:
    """Samples at fixed instants behind the cluster's mark, where the ledger is complete.

    Two samplers, or one that restarts, therefore write the same rows.
    """

    def __init__(self, prometheus: Prometheus, warehouse: Warehouse, cluster: str) -> None:
        self._prometheus = prometheus
        self._warehouse = warehouse
        self._cluster = cluster
        self._interval = prometheus.settings.sample_every.ms
        self._done: int | None = None

    @classmethod
    def configured(cls, settings: Settings, warehouse: Warehouse, cluster: str) -> Self | None:
        prometheus = Prometheus.configured(settings.prometheus)
        if prometheus is None or not settings.prometheus.sample_every.ms:
            return None
        return cls(prometheus, warehouse, cluster)

    async def run(self) -> None:
        """Sample until cancelled.

        An outage of Prometheus or ClickHouse is logged, and its samples are taken later.
        """
        while True:
            try:
                while await asyncio.to_thread(self.sample_next):
                    pass
            except SlotstreamError as error:
                _log.warning("GPU utilization is not being sampled: %s", error)
            await asyncio.sleep(min(self._interval, _RETRY) / SECOND)

    def sample_next(self) -> bool:
        """Take the oldest sample that is due; False if none is."""
        mark = cluster_marks(self._warehouse).get(self._cluster)
        if mark is None:
            return False
        if self._done is None:
            self._done = gpu_samples.last_sample(self._warehouse, self._cluster) or mark - self._interval
        time = (max(self._done, mark - CATCH_UP) // self._interval + 1) * self._interval
        if time > mark:
            return False
        # After a change of interval, the first sample must not cover what the last one did.
        since = max(time - self._interval, self._done)
        metrics = read_gpu_metrics(self._prometheus, self._cluster, time)
        holders: dict[str, list[StoredPod]] = defaultdict(list)
        for pod in stored_pods(self._warehouse, self._cluster, at=time, gpu_pods_only=True):
            if pod.gpus:
                holders[pod.node].append(pod)
        samples = [
            GpuSample(
                self._cluster,
                time,
                pod.uid,
                pod.segment,
                since,
                fmean(device.duty_cycle or 0 for device in devices) / 100,
                sum(device.used_memory or 0 for device in devices),
            )
            for node, pods in holders.items()
            for pod, devices in _devices_of(pods, metrics.get(node, ()))
            # A card that is not reported may be the one that works.
            if len(devices) >= pod.gpus and all(device.duty_cycle is not None for device in devices)
        ]
        gpu_samples.store_samples(self._warehouse, samples)
        self._done = time
        return True


def _devices_of(
    pods: Sequence[StoredPod], devices: Sequence[GpuMetric]
) -> Iterator[tuple[StoredPod, list[GpuMetric]]]:
    """Match pods with their devices. A pod that cannot be matched is left out, so that it does not look idle."""
    unclaimed = set(devices)
    unmatched = []
    for pod in pods:
        own = [device for device in devices if pod.full_name in device.pod_names]
        own = own or [device for device in devices if device.id in pod.use.cards and not device.instance]
        unclaimed.difference_update(own)
        if own:
            yield pod, own
        else:
            unmatched.append(pod)
    if len(unmatched) == 1 and unmatched[0].gpus == len(unclaimed) and not any(d.instance for d in unclaimed):
        yield unmatched[0], list(unclaimed)
