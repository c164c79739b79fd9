"""The history of nodes: one record for each change."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from streams.messages.records import NodeChange, Record
from streams.model import NodeInfo
from streams.settings.accounting import AccountingSettings

_INSTANCE_TYPE = ("node.kubernetes.io/instance-type", "beta.kubernetes.io/instance-type")
_ZONE = ("topology.kubernetes.io/zone", "failure-domain.beta.kubernetes.io/zone")
_CAPACITY_TYPE = ("slotstream/capacity-type", "karpenter.sh/capacity-type", "eks.amazonaws.com/capacityType")
_SPOT_MARKS = {
    "cloud.google.com/gke-spot": "true",
    "cloud.google.com/gke-preemptible": "true",
    "kubernetes.azure.com/scalesetpriority": "spot",
}
_DELETED_REMEMBERED = 10_000


class NodeHistory:
    def __init__(self, cluster: str, settings: AccountingSettings, records: list[Record]) -> None:
        self._cluster = cluster
        self._pool_labels = settings.pool_labels
        self._records = records
        self.latest: dict[str, NodeChange] = {}
        # A node that comes back must not be dated before its own deletion.
        self._deleted: dict[str, NodeChange] = {}

    def observe(self, node: NodeInfo, manifest: bytes, created: int, now: int) -> NodeChange:
        """Write a record if the node has changed, and return its latest record."""
        labels = node.labels
        record = NodeChange(
            cluster=self._cluster,
            node=node.name,
            time=now,
            ready=node.ready,
            schedulable=node.node is not None and not node.node.spec.unschedulable,
            pool=_first(labels, self._pool_labels) or "default",
            model=node.gpus.model,
            instance_type=_first(labels, _INSTANCE_TYPE),
            capacity_type=_capacity_type(labels),
            zone=_first(labels, _ZONE),
            gpus=float(node.gpus.total),
            unhealthy_gpus=float(node.gpus.unhealthy),
            cpu_milli=node.allocatable.milli_cpu,
            memory_bytes=node.allocatable.memory,
            gpu_details=dict(node.gpus.details),
            object=manifest.decode(),
        )
        previous = self.latest.get(node.name) or self._deleted.pop(node.name, None)
        if previous is None:
            if 0 < created < now:
                # Pods are charged from their binding, so capacity also counts from before the first sight.
                self._records.append(replace(record, time=created))
        elif record == replace(previous, time=now, revision=0):
            return previous
        self.latest[node.name] = self._write(record, previous)
        return record

    def remove(self, name: str, now: int) -> None:
        previous = self.latest.pop(name)
        self._deleted[name] = self._write(replace(previous, time=now, revision=0, present=False), previous)
        if len(self._deleted) > _DELETED_REMEMBERED:
            del self._deleted[next(iter(self._deleted))]

    def _write(self, record: NodeChange, previous: NodeChange | None) -> NodeChange:
        if previous and previous.time >= record.time:
            record.time, record.revision = previous.time, previous.revision + 1
        self._records.append(record)
        return record


def _first(labels: Mapping[str, str], keys: Sequence[str]) -> str:
    return next((labels[key] for key in keys if labels.get(key)), "")


def _capacity_type(labels: Mapping[str, str]) -> str:
    if _SPOT_MARKS.items() & labels.items():
        return "spot"
    return _first(labels, _CAPACITY_TYPE).lower().replace("_", "-") or "on-demand"
