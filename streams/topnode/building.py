"""Builds the nodes from the history."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import msgspec
from msgspec.structs import replace

from streams.errors import InvalidInputError
from streams.gpu_metrics import GpuMetric, Prometheus, read_gpu_metrics
from streams.kubetypes.meta import Condition, Metadata
from streams.kubetypes.node import Node as NodeObject
from streams.kubetypes.node import NodeSpec, NodeStatus
from streams.settings.prometheus import PrometheusSettings
from streams.topnode.node import ROLE_LABELS, Node
from streams.topnode.processors import processor_named, supported_node_processors
from streams.warehouse import Warehouse
from streams.warehouse.queries.clusters import twin_families
from streams.warehouse.queries.nodes import StoredNode, StoredPod, stored_nodes, stored_pods

NodeMetrics = Mapping[tuple[str, str], Sequence[GpuMetric]]
"""By cluster and node name."""

_decode_node = msgspec.json.Decoder(NodeObject).decode


class NodeRecords(msgspec.Struct):
    """What the history has on some nodes at one time."""

    nodes: list[StoredNode]
    pods: list[StoredPod]

    def build(self, mode: str | None = None) -> list[Node]:
        """The normal nodes, then exclusive, topology and share; or those of one mode."""
        processors = supported_node_processors()
        wanted = [processor_named(mode)] if mode else processors[::-1]
        pods: dict[tuple[str, str], list[StoredPod]] = defaultdict(list)
        for pod in self.pods:
            pods[pod.cluster, pod.node].append(pod)
        by_class: dict[str, list[Node]] = defaultdict(list)
        for stored in self.nodes:
            node = Node(stored, _object_of(stored), stored.inventory, pods[stored.cluster, stored.node])
            processor = next(each for each in processors if each.matches(node))
            by_class[processor.key].append(processor.build(node))
        return [node for processor in wanted for node in by_class[processor.key]]

    def as_shown(self) -> "NodeRecords":
        """Cut each Node object down to what the views show of it."""
        return NodeRecords([replace(each, object=_shown_object(each)) for each in self.nodes], self.pods)


def read_node_records(
    warehouse: Warehouse, names: Sequence[str], cluster: str | None, at: int | None, *, gpu_pods_only: bool
) -> NodeRecords:
    pods = stored_pods(warehouse.with_all_load(), cluster, names, at, gpu_pods_only=gpu_pods_only)
    nodes = stored_nodes(warehouse, cluster, names, at)
    if not cluster and (families := twin_families(warehouse)):
        # A pod may count under one name of its cluster, and its node under another.
        shown_under = {(families[node.cluster], node.node): node.cluster for node in nodes}
        for pod in pods:
            pod.cluster = shown_under.get((families[pod.cluster], pod.node), pod.cluster)
    return NodeRecords(nodes, pods)


def build_nodes(
    warehouse: Warehouse,
    names: Sequence[str] = (),
    mode: str | None = None,
    *,
    cluster: str | None = None,
    at: int | None = None,
    gpu_pods_only: bool = False,
) -> list[Node]:
    """The nodes at a time, or as last known: the normal ones, then exclusive, topology and share.

    With `gpu_pods_only`, `Node.pods` leaves the other pods out, which no view shows.
    """
    return read_node_records(warehouse, names, cluster, at, gpu_pods_only=gpu_pods_only).build(mode)


def get_node_gpu_metrics(
    settings: PrometheusSettings, clusters: Sequence[str], at: int | None = None
) -> NodeMetrics:
    """Read the nodes' GPU metrics from Prometheus. Raises a SlotstreamError with the cause if that fails."""
    prometheus = Prometheus.configured(settings)
    if prometheus is None:
        raise InvalidInputError(
            "no Prometheus is known: set SLOTSTREAM_PROMETHEUS, or prometheus.url in --config"
        )
    if len(clusters) > 1 and not settings.cluster_label:
        raise InvalidInputError(
            "several clusters are stored: name one with --cluster, or set prometheus.clusterLabel"
        )
    return {
        (cluster, node): devices
        for cluster in clusters
        for node, devices in read_gpu_metrics(prometheus, cluster, at).items()
    }


def _object_of(stored: StoredNode) -> NodeObject:
    try:
        return _decode_node(stored.object)
    except msgspec.DecodeError:
        # The object is optional in a ledger record.
        ready = Condition("Ready", str(stored.ready))
        return NodeObject(
            Metadata(stored.node), NodeSpec(not stored.schedulable), NodeStatus(conditions=[ready])
        )


def _shown_object(stored: StoredNode) -> str:
    whole = _object_of(stored)
    roles = {key: value for key, value in whole.metadata.labels.items() if key.startswith(ROLE_LABELS)}
    ready = [Condition(each.type, each.status) for each in whole.status.conditions if each.type == "Ready"]
    shown = NodeObject(
        Metadata(stored.node, labels=roles),
        NodeSpec(whole.spec.unschedulable),
        NodeStatus(conditions=ready, addresses=whole.status.addresses),
    )
    return msgspec.json.encode(shown).decode()
