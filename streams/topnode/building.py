"""Builds the nodes from the history."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import msgspec

from streams.errors import InvalidInputError
from streams.gpu_metrics import GpuMetric, Prometheus, read_gpu_metrics
from streams.kubetypes.meta import Condition, Metadata
from streams.kubetypes.node import Node as NodeObject
from streams.kubetypes.node import NodeSpec, NodeStatus
from streams.settings.prometheus import PrometheusSettings
from streams.topnode.node import Node
from streams.topnode.processors import processor_named, supported_node_processors
from streams.warehouse import Warehouse
from streams.warehouse.queries.nodes import StoredNode, StoredPod, stored_nodes, stored_pods

NodeMetrics = Mapping[tuple[str, str], Sequence[GpuMetric]]
"""By cluster and node name."""

_decode_node = msgspec.json.Decoder(NodeObject).decode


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
    processors = supported_node_processors()
    wanted = [processor_named(mode)] if mode else processors[::-1]
    pods: dict[tuple[str, str], list[StoredPod]] = defaultdict(list)
    for pod in stored_pods(warehouse, cluster, names, at, gpu_pods_only=gpu_pods_only):
        pods[pod.cluster, pod.node].append(pod)
    by_class: dict[str, list[Node]] = defaultdict(list)
    for stored in stored_nodes(warehouse, cluster, names, at):
        node = Node(stored, _object_of(stored), stored.inventory, pods[stored.cluster, stored.node])
        processor = next(each for each in processors if each.matches(node))
        by_class[processor.key].append(processor.build(node))
    return [node for processor in wanted for node in by_class[processor.key]]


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
