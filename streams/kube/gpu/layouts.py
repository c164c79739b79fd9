"""A node's layouts: the periods in which it advertised the same GPU resources, and the best evidence for each.

Labels come before or after the capacity that they describe, and vanish while GPU Feature Discovery restarts.
So a change of labels only corrects the reading of a layout, and a change of capacity begins the next.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import msgspec

from streams.kube.gpu.catalog import REGISTERS, GpuCatalog
from streams.kube.gpu.dialects.whole import NVIDIA_GPU
from streams.kube.gpu.labels import COUNT, NVIDIA, PRODUCT, SHARED_SUFFIX
from streams.kubetypes.node import Node, NodeStatus
from streams.model.gpus import NodeGpus
from streams.timestamps import DAY

_LAYOUTS_KEPT = 8
_SETTLES_AFTER = DAY


class Layout(msgspec.Struct, rename="camel", omit_defaults=True):
    since: int
    """0 for a node's first layout, which also covers the time before the node was seen."""
    seen: int
    capacity: dict[str, int] = {}
    allocatable: dict[str, int] = {}
    evidence: dict[str, str] = {}
    """The labels and register annotations that describe it best."""
    held: dict[str, int] = {}
    """The resources of which pods already held more than `capacity` when it began."""


class Reading(NamedTuple):
    layout: Layout
    gpus: NodeGpus


class NodeLayouts:
    """The layouts of one node, oldest first. `since` is when the first begins, if none is stored."""

    def __init__(self, catalog: GpuCatalog, stored: Sequence[Layout], since: int, now: int) -> None:
        self._catalog = catalog
        self.layouts = list(stored) or [Layout(since, now)]
        self.readings: list[Reading] = []
        self._confirmed = False

    @property
    def summary(self) -> list[object]:
        """Equal only while every layout is read as before."""
        return [(layout.since, gpus, gpus.details) for layout, gpus in self.readings]

    def is_settled(self, now: int) -> bool:
        """Whether the present layout is old enough, and well enough described, to expect no correction."""
        return self._confirmed and now - self.layouts[-1].seen > _SETTLES_AFTER

    def observe(self, node: Node, held: Mapping[str, int], now: int) -> NodeGpus:
        """Take a node's new state and return its inventory. `held` is the units that its pods hold."""
        last = self.layouts[-1]
        capacity, allocatable = self._catalog.advertised(node)
        evidence = _merge(last.evidence, self._catalog.evidence(node))
        gpus = self._read(node, last, evidence)
        resized = bool(capacity and last.capacity) and capacity != last.capacity
        begins = resized
        if not resized and evidence != last.evidence:
            before = self._read(node, last, last.evidence)
            if _fits_worse(last, before, evidence, gpus):
                # Most likely these labels are ahead of the capacity.
                evidence = last.evidence | {k: v for k, v in evidence.items() if not _is_discovered(k)}
                kept = self._read(node, last, evidence)
                gpus = replace(kept, details={**kept.details, "warnings": gpus.warnings})
            else:
                begins = self._is_new_layout(before, gpus, now)
        if begins:
            excess = {name: units for name, units in held.items() if 0 < capacity.get(name, 0) < units}
            last = Layout(now, now, held=excess)
            self.layouts = [*self.layouts[1 - _LAYOUTS_KEPT :], last]
        self.layouts[-1] = msgspec.structs.replace(
            last,
            capacity=capacity or last.capacity,
            allocatable=allocatable or last.allocatable,
            evidence=evidence,
        )
        nvidia = any(name.startswith(NVIDIA) for name in self.layouts[-1].capacity)
        self._confirmed = bool(gpus.model) and not gpus.warnings and (COUNT in evidence or not nvidia)
        earlier = [Reading(each, self._read_past(node, each)) for each in self.layouts[:-1]]
        self.readings = [*earlier, Reading(self.layouts[-1], gpus)]
        return gpus

    def reread(self, node: Node, time: int) -> NodeGpus | None:
        """Read an earlier state of the node by what is known now, or None if its layout is forgotten."""
        layout = next((each for each in reversed(self.layouts) if each.since <= time), None)
        return self._read(node, layout, self._best_evidence(layout)) if layout else None

    def _is_new_layout(self, before: NodeGpus, after: NodeGpus, now: int) -> bool:
        """Whether labels that fit replace others that fitted, as when the same capacity is cut another way."""
        if not self._confirmed or after.warnings or before.dialect == "dra":
            return False
        if (before.model, before.total) != (after.model, after.total):
            return self.is_settled(now)
        last = self.layouts[-1]
        return before.rates != after.rates and PRODUCT in last.evidence and not _misnames(last.evidence, last)

    def _best_evidence(self, layout: Layout) -> dict[str, str]:
        """A layout's evidence, filled in from later ones, which have the same cards."""
        evidence = layout.evidence
        for later in self.layouts:
            if later.since > layout.since:
                evidence = _merge(later.evidence, evidence)
        return evidence

    def _read_past(self, node: Node, layout: Layout) -> NodeGpus:
        status = NodeStatus(
            dict(layout.capacity), {**dict.fromkeys(layout.capacity, 0), **layout.allocatable}
        )
        return self._read(msgspec.structs.replace(node, status=status), layout, self._best_evidence(layout))

    def _read(self, node: Node, layout: Layout, evidence: dict[str, str]) -> NodeGpus:
        status = node.status
        if layout.capacity.keys() & status.capacity.keys() and not self._catalog.advertised(node)[0]:
            # The kubelet reports 0 while the device plugin is away. The cards are there, and unusable.
            status = NodeStatus({**status.capacity, **layout.capacity}, status.allocatable or status.capacity)
        return self._catalog.node(msgspec.structs.replace(node, status=status), evidence)


def _fits_worse(layout: Layout, before: NodeGpus, evidence: Mapping[str, str], after: NodeGpus) -> bool:
    """Whether new evidence describes a layout less well than its own does."""
    if not (layout.capacity and _describes(layout.evidence)):
        return False
    if len(before.warnings) != len(after.warnings):
        return len(before.warnings) < len(after.warnings)
    recut = before.total == after.total and before.rates != after.rates
    return recut and _misnames(evidence, layout) and not _misnames(layout.evidence, layout)


def _misnames(evidence: Mapping[str, str], layout: Layout) -> bool:
    """Whether the labels are for the other name of a shared resource. Only the plain one is marked `-SHARED`."""
    shared = evidence.get(f"{NVIDIA_GPU}.replicas", "1") not in ("0", "1")
    renamed = NVIDIA_GPU + SHARED_SUFFIX in layout.capacity
    return shared and evidence.get(PRODUCT, "").endswith("-SHARED") == renamed


def _is_discovered(key: str) -> bool:
    return key.startswith(NVIDIA) or key in REGISTERS


def _describes(evidence: Mapping[str, str]) -> bool:
    return (COUNT in evidence and PRODUCT in evidence) or any(key in evidence for key in REGISTERS)


def _merge(old: Mapping[str, str], new: Mapping[str, str]) -> dict[str, str]:
    """Overlay evidence. A whole set of GPU Feature Discovery's labels replaces the one before."""
    if COUNT in new and PRODUCT in new:
        old = {key: value for key, value in old.items() if not key.startswith(NVIDIA)}
    return {**old, **new}
