"""The one place that the view, the ledger and the scheduler ask about GPUs."""

from collections.abc import Mapping, Sequence
from fractions import Fraction

from streams.kube.objects.meta import KubeObject
from streams.kube.objects.node import Node
from streams.kube.objects.pod import Pod
from streams.kube.quantity import whole_value
from streams.model.gpus import NO_GPUS, NO_REQUEST, NO_USE, CardDemand, GpuRequest, GpuUse, NodeGpus
from streams.settings.gpus import GpuSettings

GPU_ANNOTATION_PREFIXES: tuple[str, ...] = ()
"""Annotations that the dialects read, on any kind of object. Others are pruned."""

_WHOLE = "nvidia.com/gpu"


class GpuCatalog:
    def __init__(self, settings: GpuSettings) -> None:
        self._settings = settings

    def node(self, node: Node) -> NodeGpus:
        """A node's inventory. Malformed input becomes a warning in `details`, never an exception."""
        healthy = whole_value(node.status.allocatable.get(_WHOLE, 0))
        total = max(healthy, whole_value(node.status.capacity.get(_WHOLE, 0)))
        if not total:
            return NO_GPUS
        model = node.metadata.labels.get("nvidia.com/gpu.product", "")
        return NodeGpus("whole", model, Fraction(total), Fraction(total - healthy), healthy)

    def request(self, pod: Pod, requests: Mapping[str, int]) -> GpuRequest:
        """What a pod asks for; `requests` is its effective request, with devices in thousandths.

        Called once for all pods with the same spec and the same GPU annotations.
        """
        count = requests.get(_WHOLE, 0) // 1000
        return GpuRequest("whole", ((_WHOLE, str(count)),), Fraction(count)) if count else NO_REQUEST

    def demand(self, request: GpuRequest, node: NodeGpus) -> CardDemand | None:
        """What the request would take there, or None if such a node cannot serve it. Callers cache it."""
        return CardDemand(request.nominal, int(request.nominal))

    def use(self, pod: Pod, request: GpuRequest, node: NodeGpus | None) -> GpuUse:
        """What a bound pod holds; `node` is None until the node is seen. Called for every pod event."""
        return GpuUse(request.nominal, unindexed=request.nominal) if request.nominal else NO_USE

    def binding_annotations(
        self, request: GpuRequest, node: NodeGpus, devices: Sequence[int], now: int
    ) -> dict[str, str]:
        """What the node's device plugin must find on a pod placed on these cards."""
        return {}

    def observe(self, found: KubeObject, *, deleted: bool) -> tuple[set[str], set[str]]:
        """Note a ConfigMap, ResourceSlice or ResourceClaim; return the nodes and pod UIDs to ask again."""
        return set(), set()
