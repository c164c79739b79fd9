"""Reads nodes' GPUs and pods' GPU requests in any dialect, for the scheduler, the ledger and `top node`."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import lru_cache
from math import floor

import msgspec

from streams.kube.gpu.details import Held, NodeDetails, UseDetails
from streams.kube.gpu.dialects import (
    dra_claims,
    dra_slices,
    gpushare,
    kai,
    mig,
    pieces,
    portions,
    topology,
    vgpu,
)
from streams.kube.gpu.dialects.whole import AMD_PARTITION_LABEL, NVIDIA_GPU, WholeCards
from streams.kube.gpu.labels import CLOUD_LABELS, NVIDIA, SLICE_COUNT
from streams.kube.gpu.reading import DEVICES_ANNOTATION, MAX_CARDS, NodeReader, read_indexes
from streams.kubetypes.devices import ResourceClaim, ResourceSlice, TopologyConfigMap
from streams.kubetypes.meta import KubeObject
from streams.kubetypes.node import Node
from streams.kubetypes.pod import Pod
from streams.model.gpus import (
    NO_GPUS,
    NO_REQUEST,
    NO_USE,
    CardDemand,
    GpuRequest,
    GpuUse,
    NodeGpus,
    Portion,
)
from streams.settings.gpus import GpuSettings
from streams.timestamps import LATEST

GPU_ANNOTATION_PREFIXES: tuple[str, ...] = (
    DEVICES_ANNOTATION,
    *kai.ANNOTATIONS,
    gpushare.ALIBABA.index_annotation,
    gpushare.ALIBABA.memory_annotation,
    gpushare.ALIBABA.cores_annotation,
    gpushare.VOLCANO.index_annotation,
    topology.GROUP_ANNOTATION,
    topology.VISIBLE_ANNOTATION,
    *(
        key
        for each in (vgpu.HAMI, vgpu.VOLCANO)
        for key in (each.register_annotation, each.record_annotation)
    ),
)
"""Annotations that the dialects read, on any kind of object. Others are pruned."""

# The dialects with a device plugin of their own for sharing. A node has the first that it matches.
SHARING_DIALECTS: dict[str, gpushare.MemorySharing | vgpu.VirtualGpus] = {
    each.dialect: each for each in (gpushare.ALIBABA, vgpu.HAMI, vgpu.VOLCANO, gpushare.VOLCANO)
}
REGISTERS = (vgpu.HAMI.register_annotation, vgpu.VOLCANO.register_annotation)
# The GPU Operator's own state, and labels that change whenever discovery runs.
_NOT_EVIDENCE = ("nvidia.com/gpu.deploy.", "nvidia.com/cuda", "nvidia.com/gfd.", "nvidia.com/gpu-driver-")
_KINDS_OF_NODE_KEPT = 256
_MODEL_SUFFIX = re.compile(r"-(MIG-.*|SHARED)$")


class GpuCatalog:
    def __init__(self, settings: GpuSettings) -> None:
        self.binds_every_dialect = False
        """Set for a simulated cluster, whose nodes honour any request."""
        self._model_labels = settings.model_labels
        self._reservation_namespaces = frozenset(settings.reservation_namespaces)
        self._whole = WholeCards(settings)
        self._mig_slices = settings.mig_slices
        self._evidence_labels = {*settings.model_labels, *CLOUD_LABELS, AMD_PARTITION_LABEL, topology.LABEL}
        self._hami = replace(vgpu.HAMI, **msgspec.structs.asdict(settings.hami_resources))
        self._sharing = SHARING_DIALECTS | {self._hami.dialect: self._hami}
        self._topologies = topology.Topologies()
        self._advertised: dict[bytes, NodeGpus | None] = {}
        self.slices = dra_slices.Slices(settings.drivers, settings.mig_slices)
        self.claims = dra_claims.Claims(self.slices)

    def evidence(self, node: Node) -> dict[str, str]:
        """The labels, register annotations and DRA cards that say what lies behind a node's capacity."""
        metadata = node.metadata
        found = {
            key: value
            for key, value in metadata.labels.items()
            if key in self._evidence_labels or (key.startswith(NVIDIA) and not key.startswith(_NOT_EVIDENCE))
        }
        found |= {key: metadata.annotations[key] for key in REGISTERS if key in metadata.annotations}
        if cards := len(self.slices.cards_on(metadata.name)):
            found[SLICE_COUNT] = str(cards)
        return found

    def advertised(self, node: Node) -> tuple[dict[str, int], dict[str, int]]:
        """The capacity and the allocatable amount of each GPU resource of which the node has any."""
        reader, known = NodeReader(node, {}), (*self._whole.units_per_card, self._hami.count)
        names = [name for name in reader.resources if name in known or "gpu" in name or NVIDIA in name]
        return (
            {name: units for name in names if (units := reader.capacity(name))},
            {name: units for name in names if (units := reader.allocatable(name))},
        )

    def node(self, node: Node, evidence: Mapping[str, str] | None = None) -> NodeGpus:
        """Read a node's inventory. Malformed input becomes a warning in `details`, never an exception."""
        reader = NodeReader(node, self.evidence(node) if evidence is None else evidence)
        labelled = next((reader.labels[key] for key in self._model_labels if reader.labels.get(key)), "")
        model = _MODEL_SUFFIX.sub("", labelled)
        for sharing in self._sharing.values():
            if found := sharing.read_node(reader, model):
                return found
        advertised = self._read_advertised(node, reader, model)
        claimable = self.slices.read_node(NodeReader(node, reader.labels), model)
        # A device plugin and a DRA driver on one node see the same cards.
        if advertised and not (claimable and claimable.total > advertised.total):
            return self._topologies.refine(reader, advertised)
        if claimable:
            return claimable
        if model or reader.warnings:
            return NodeGpus(model=model, details=NodeDetails(warnings=reader.warnings).as_json())
        return NO_GPUS

    def _read_advertised(self, node: Node, reader: NodeReader, model: str) -> NodeGpus | None:
        """Read the device plugins' resources: only once for nodes that are alike and give no warning."""
        key = msgspec.json.encode((node.status.capacity, node.status.allocatable, dict(reader.labels)))
        if key in self._advertised and not reader.warnings:
            return self._advertised[key]
        found = pieces.read_node(reader, model, self._whole, mig.CardModel(model, self._mig_slices))
        if not reader.warnings and len(self._advertised) < _KINDS_OF_NODE_KEPT:
            self._advertised[key] = found
        return found

    def request(self, pod: Pod, requests: Mapping[str, int]) -> GpuRequest:
        """Read a pod's GPU request. `requests` is its effective request, with devices in thousandths.

        Called once for all pods with the same spec and the same GPU annotations.
        """
        by_dialect = [
            found for sharing in self._sharing.values() if (found := sharing.read_request(pod, requests))
        ]
        units = pieces.read_units(requests, self._whole)
        if any(each.dialect == vgpu.HAMI.dialect for each in by_dialect):
            units = tuple(unit for unit in units if unit[0] != NVIDIA_GPU)
        counted = pieces.read_request(pod, units, self._whole) if units else None
        by_dialect += filter(None, (counted, kai.read_request(pod.metadata.annotations)))
        request = by_dialect[0] if by_dialect else NO_REQUEST
        if len(by_dialect) > 1:
            # Resources are what the kubelet hands out, so they are billed; a fraction beside them is not.
            raw = tuple(item for each in by_dialect for item in each.raw)
            problem = f"GPUs are asked for in more than one way: {', '.join(name for name, _ in raw)}"
            request = replace(request, raw=raw, problem=problem, units=units)
        if pod.spec.resource_claims:
            names = (
                c.resource_claim_name or c.resource_claim_template_name for c in pod.spec.resource_claims
            )
            return replace(
                request,
                dialect=request.dialect or dra_slices.DIALECT,
                raw=(*request.raw, ("resourceClaims", ",".join(names))),
                claims=True,
            )
        return request

    def demand(self, request: GpuRequest, node: NodeGpus) -> CardDemand | None:
        """What the request would take there, or None if such a node cannot serve it. Callers cache it."""
        if request.problem:
            return None
        if request.dialect in self._sharing:
            if node.dialect != request.dialect:
                return None
            return portions.demand(portions.size(request.portions, portions.smallest_card(node)), node)
        if request.dialect == kai.DIALECT:
            return kai.demand(request, node)
        return pieces.demand(request, node)

    def use(self, pod: Pod, request: GpuRequest, node: NodeGpus | None, at: int = LATEST) -> GpuUse:
        """What a bound pod holds; `node` is None until the node is seen. Called for every pod event.

        `at` matters only to a pod that has sharers.
        """
        if not (request.raw or pod.status.extended_resource_claim_status):
            return NO_USE
        if not (
            request.portions or request.problem or request.claims or pod.status.extended_resource_claim_status
        ):
            return self._use_units(pod, request, node)
        parts = []
        if request.dialect in self._sharing:
            parts.append(self._sharing[request.dialect].use(pod, request, node))
        elif request.dialect == kai.DIALECT:
            parts.append(kai.use(pod, request, node))
        if request.units and not self.claims.stands_in_for_resources(pod):
            parts.append(self._use_units(pod, request, node))
        if request.claims or pod.status.extended_resource_claim_status:
            parts.append(self.claims.use(pod, node, at))
        return _combine(parts, request.problem)

    def _use_units(self, pod: Pod, request: GpuRequest, node: NodeGpus | None) -> GpuUse:
        metadata = pod.metadata
        if metadata.namespace in self._reservation_namespaces:
            return kai.reservation(pod)
        use = pieces.use(request.units, node.dialect, node.rates, node.card_resource) if node else None
        if node is None or use is None:
            # Only its node can tell whether `nvidia.com/gpu` is a card, an instance or a time slice.
            gpus = pieces.read_request(pod, request.units, self._whole).nominal
            return GpuUse(gpus, provisional=True, details=UseDetails(request.dialect).as_json())
        annotations = metadata.annotations
        if not annotations or not use.unindexed:
            return use
        if vgpu.HAMI.record_annotation in annotations and node.dialect == vgpu.HAMI.dialect:
            # HAMi may be set to give a pod that names no memory less than the whole card.
            cards = Portion(min(int(use.unindexed), MAX_CARDS), share=Fraction(1))
            return self._hami.use(pod, replace(request, portions=(cards,)), node)
        return _with_indexes(use, annotations, node)

    def binding_annotations(
        self, request: GpuRequest, node: NodeGpus, devices: Sequence[int], now: int
    ) -> dict[str, str]:
        """What the node's device plugin must find on a pod placed on these cards."""
        if request.dialect == gpushare.ALIBABA.dialect and request.bindable:
            return gpushare.binding_annotations(request, node, devices[0], now)
        return {}

    def observe(self, found: KubeObject, *, deleted: bool) -> tuple[set[str], set[str]]:
        """Note a ConfigMap, ResourceSlice or ResourceClaim; return the nodes and pod UIDs to resync."""
        if isinstance(found, TopologyConfigMap):
            return self._topologies.observe(found, deleted=deleted), set()
        if isinstance(found, ResourceSlice):
            nodes, pools = self.slices.observe(found, deleted=deleted)
            return nodes, self.claims.holders_in(pools)
        if isinstance(found, ResourceClaim):
            return set(), self.claims.observe(found, deleted=deleted)
        return set(), set()


def _with_indexes(use: GpuUse, annotations: Mapping[str, str], node: NodeGpus) -> GpuUse:
    """Say which whole cards a pod holds, if an annotation names as many as it has."""
    own_record = node.dialect == topology.DIALECT and topology.GROUP_ANNOTATION in annotations
    key = topology.GROUP_ANNOTATION if own_record else DEVICES_ANNOTATION
    if key not in annotations:
        return use
    records = tuple(
        (name, annotations[name]) for name in (key, topology.VISIBLE_ANNOTATION) if name in annotations
    )
    return _indexed(use, records, node.dialect, min(floor(node.total), MAX_CARDS), node.cards)


@lru_cache(maxsize=4096)
def _indexed(
    use: GpuUse, records: tuple[tuple[str, str], ...], dialect: str, count: int, cards: int
) -> GpuUse:
    annotations, key, details = dict(records), records[0][0], UseDetails(dialect)
    indexes = read_indexes(annotations, key, count, details.warnings)
    visible = read_indexes(annotations, topology.VISIBLE_ANNOTATION, count, details.warnings)
    details.visible = [str(index) for index in visible]
    if indexes and len(indexes) != use.unindexed:
        details.warnings.append(f"{key}: it names {len(indexes)} cards, and the pod has {use.unindexed}")
    # A node that does not say which of its cards failed has only the healthy ones in `cards`.
    if len(indexes) != use.unindexed or indexes[-1] >= cards:
        return replace(use, details=details.as_json())
    details.cards = {str(index): Held() for index in indexes}
    return GpuUse(use.gpus, tuple((index, Fraction(1)) for index in indexes), details=details.as_json())


def _combine(parts: Sequence[GpuUse], warning: str) -> GpuUse:
    """Add up what a pod holds in several dialects."""
    if len(parts) == 1 and not warning:
        return parts[0]
    details = {key: value for part in reversed(parts) for key, value in part.details.items()}
    warnings = [*(each for part in parts for each in part.details.get("warnings", ())), warning]
    if any(warnings):
        details["warnings"] = list(dict.fromkeys(filter(None, warnings)))
    return GpuUse(
        sum((part.gpus for part in parts), Fraction(0)),
        tuple(share for part in parts for share in part.shares),
        sum((part.unindexed for part in parts), Fraction(0)),
        any(part.provisional for part in parts),
        details,
        fractions=tuple(share for part in parts for share in part.fractions),
    )
