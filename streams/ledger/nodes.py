"""The history of nodes: one record for each change, corrected when more is known of the node's cards."""

from collections.abc import Mapping, Sequence

import msgspec
from msgspec.structs import asdict, replace

from streams.kube.gpu import GpuCatalog
from streams.kube.gpu.layouts import Layout, NodeLayouts
from streams.kubetypes.node import Node
from streams.messages.records import NodeChange, Record
from streams.model import NodeInfo
from streams.model.gpus import NodeGpus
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
# The limits on a node's earlier records, which are stored in its row.
_EARLIER_KEPT, _EARLIER_BYTES = 32, 128 * 1024

_decode_node = msgspec.json.Decoder(Node).decode


class NodeMemo(NodeChange, kw_only=True):
    """A node's latest record, with what is needed to correct its history. Stored as the node's memo."""

    layouts: list[Layout] = []
    earlier: list[NodeChange] = []


class NodeHistory:
    def __init__(
        self, cluster: str, settings: AccountingSettings, gpus: GpuCatalog, records: list[Record]
    ) -> None:
        self._gpus = gpus
        self._cluster = cluster
        self._pool_labels = settings.pool_labels
        self._records = records
        self.latest: dict[str, NodeChange] = {}
        self.layouts: dict[str, NodeLayouts] = {}
        self._earlier: dict[str, list[NodeChange]] = {}
        # A node that comes back must not be dated before its own deletion.
        self._deleted: dict[str, NodeChange] = {}

    def read_gpus(self, node: Node, memo: NodeMemo | None, held: Mapping[str, int], now: int) -> NodeGpus:
        """Return a node's inventory, by all that has been seen of it. Follow it with `observe`."""
        name = node.metadata.name
        if memo is None:
            # What is learnt of this node must not correct the history of an earlier one of its name.
            since = now if name in self.latest or name in self._deleted else 0
            self.layouts[name], self._earlier[name] = NodeLayouts(self._gpus, (), since, now), []
        elif name not in self.layouts:
            self.latest[name] = NodeChange(
                **{key: getattr(memo, key) for key in NodeChange.__struct_fields__}
            )
            self.layouts[name] = NodeLayouts(self._gpus, memo.layouts, memo.time, now)
            self._earlier[name] = memo.earlier
        return self.layouts[name].observe(node, held, now)

    def observe(self, node: NodeInfo, manifest: bytes, created: int, now: int, *, reread: bool) -> NodeMemo:
        """Write a record if the node has changed. With `reread`, correct its earlier records first."""
        name = node.name
        if reread and name in self.latest and self.latest[name].time >= self.layouts[name].layouts[0].since:
            self._earlier[name] = [self._corrected(each) for each in self._earlier[name]]
            self.latest[name] = self._corrected(self.latest[name])
        self._record(node, manifest, created, now)
        return NodeMemo(
            **asdict(self.latest[name]), layouts=list(self.layouts[name].layouts), earlier=self._earlier[name]
        )

    def _corrected(self, record: NodeChange) -> NodeChange:
        gpus = self.layouts[record.node].reread(_decode_node(record.object), record.time)
        if gpus is None:
            return record
        corrected, details = replace(record, model=gpus.model or record.model), record.gpu_details
        same = (float(gpus.total), gpus.details.get("offers")) == (record.gpus, details.get("offers"))
        # ResourceSlices are not kept with a record, so today's say nothing of its cards.
        if same or not gpus.total or "dra" in (gpus.dialect, details.get("dialect")):
            if settled := set(details.get("warnings", ())) - set(gpus.warnings):
                left = [each for each in details["warnings"] if each not in settled]
                corrected.gpu_details = {key: value for key, value in details.items() if key != "warnings"}
                corrected.gpu_details |= {"warnings": left} if left else {}
        else:
            corrected.gpus, corrected.unhealthy_gpus = float(gpus.total), float(gpus.unhealthy)
            corrected.gpu_details = dict(gpus.details)
        return record if corrected == record else self._write(corrected, record)

    def _keep(self, record: NodeChange) -> None:
        kept = [*self._earlier[record.node][1 - _EARLIER_KEPT :], record]
        while sum(len(each.object) for each in kept) > _EARLIER_BYTES:
            del kept[0]
        self._earlier[record.node] = kept

    def _record(self, node: NodeInfo, manifest: bytes, created: int, now: int) -> None:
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
                self._keep(self._write(replace(record, time=created), None))
        elif record == replace(previous, time=now, revision=0):
            return
        elif previous.present and previous.time < now:
            self._keep(previous)
        self.latest[node.name] = self._write(record, previous)

    def remove(self, name: str, now: int) -> None:
        previous = self.latest.pop(name)
        del self.layouts[name], self._earlier[name]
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
