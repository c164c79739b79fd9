"""Alibaba's topology-aware nodes: whole cards, whose links and health are in a ConfigMap."""

from dataclasses import replace
from fractions import Fraction
from typing import TypeVar

import msgspec

from streams.errors import InvalidInputError
from streams.kube.gpu.details import Card, NodeDetails
from streams.kube.gpu.dialects.whole import ALIBABA_GPU
from streams.kube.gpu.reading import NodeReader, card_index, read_json
from streams.kubetypes.devices import TopologyConfigMap
from streams.model.gpus import NodeGpus

DIALECT = "topology"
GROUP_ANNOTATION = "topology.kubernetes.io/gpu-group"
VISIBLE_ANNOTATION = "topology.kubernetes.io/gpu-visible"
LABEL = "ack.node.gpu.schedule"

T = TypeVar("T")


class Topologies:
    def __init__(self) -> None:
        self._node_of: dict[str, str] = {}
        self._by_node: dict[str, dict[str, dict[str, str]]] = {}

    def observe(self, found: TopologyConfigMap, *, deleted: bool) -> set[str]:
        """Note a ConfigMap's change, and return the nodes that it affects."""
        metadata = found.metadata
        if metadata.namespace != "kube-system":
            return set()
        nodes = set()
        if before := self._node_of.pop(metadata.name, None):
            nodes.add(before)
            del self._by_node[before][metadata.name]
            if not self._by_node[before]:
                del self._by_node[before]
        node = metadata.labels.get("nodename")
        if node and not deleted and metadata.labels.get(LABEL) == DIALECT:
            nodes.add(node)
            self._node_of[metadata.name] = node
            self._by_node.setdefault(node, {})[metadata.name] = found.data
        return nodes

    def refine(self, node: NodeReader, gpus: NodeGpus) -> NodeGpus:
        """Add what the ConfigMap says to an inventory of whole cards."""
        if gpus.card_resource != ALIBABA_GPU:
            return gpus
        reason = f"{ALIBABA_GPU} starts only pods that Alibaba's scheduler placed"
        gpus = replace(gpus, bindable=False, unbindable_reason=reason)
        if node.labels.get(LABEL) != DIALECT:
            return gpus
        details = msgspec.convert(gpus.details, NodeDetails)
        config_maps = self._by_node.get(node.name)
        if not config_maps:
            details.warnings.append(f"no ConfigMap in kube-system has the label nodename={node.name}")
            return replace(gpus, details=details.as_json())
        data = config_maps[min(config_maps)]
        count = node.capacity(ALIBABA_GPU)
        unhealthy = _unhealthy_cards(data, count, details.warnings)
        details.dialect = DIALECT
        details.cards = [Card(healthy=index not in unhealthy) for index in range(count)]
        details.link_matrix = _read(data, "linkType", list[list[str]], details.warnings) or []
        details.bandwidth_matrix = _read(data, "bandwidth", list[list[float]], details.warnings) or []
        return replace(
            gpus,
            dialect=DIALECT,
            unhealthy=max(gpus.unhealthy, Fraction(len(unhealthy))),
            cards=count,
            unhealthy_cards=unhealthy,
            card_memory=(),
            details=details.as_json(),
        )


def _unhealthy_cards(data: dict[str, str], count: int, warnings: list[str]) -> frozenset[int]:
    devices = _read(data, "devices", dict[str, str], warnings) or {}
    try:
        return frozenset(card_index(index, count) for index, health in devices.items() if health != "Healthy")
    except InvalidInputError as error:
        warnings.append(f"ConfigMap key devices: {error}")
        return frozenset()


def _read(data: dict[str, str], key: str, shape: type[T], warnings: list[str]) -> T | None:
    try:
        return read_json(data[key], shape) if key in data else None
    except InvalidInputError as error:
        warnings.append(f"ConfigMap key {key}: {error}")
        return None
