"""Topology spread constraints."""

from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from streams.kube.selectors import untolerated_taint
from streams.kubetypes.meta import LabelSelector
from streams.kubetypes.pod import SpreadConstraint
from streams.model import ClusterInfo, Shape, TaskInfo
from streams.scheduler.cache.node_table import Floats, Ints, Mask, NodeTable
from streams.scheduler.filters.index.counts import Counts, Rejections, effective
from streams.scheduler.filters.index.labels import NodeLabels
from streams.scheduler.filters.index.pods import PodIndex
from streams.scheduler.filters.index.selectors import spread_pods

_SKEWED = "node(s) didn't match pod topology spread constraints"
_UNLABELLED = f"{_SKEWED} (missing required label)"
_SHAPES_KEPT = 256


class Layout(NamedTuple):
    """What the Node objects say about one constraint."""

    constraint: SpreadConstraint
    domains: Ints
    labelled: Mask
    """The rows that have the keys of all the pod's constraints of this strength."""
    counted: Mask
    """Of those, the ones whose pods count."""
    eligible: Ints
    """The domains of the counted rows."""

    def totals(self, counts: Counts, future: bool) -> Floats:
        """By domain. Terminating pods never count."""
        here = counts.at(future, leaving=False) * self.counted
        return np.bincount(self.domains, here).astype(np.float64, copy=False)

    def least(self, totals: Floats) -> float:
        """Return the count that skew is measured from."""
        too_few = len(self.eligible) < max(1, self.constraint.min_domains)
        return 0 if too_few else float(totals[self.eligible].min())


class Layouts:
    """The layouts of each shape's hard constraints, or else of its `ScheduleAnyway` ones."""

    def __init__(self, table: NodeTable, labels: NodeLabels, pool: Mapping[str, str], *, hard: bool) -> None:
        self._table = table
        self._pool = dict(pool)
        self._labels = labels
        self._hard = hard
        self._cached = lru_cache(_SHAPES_KEPT)(lambda shape, _position: list(self._read(shape)))

    def of(self, shape: Shape) -> list[Layout]:
        return self._cached(shape, self._table.node_log.position)

    def _read(self, shape: Shape) -> Iterator[Layout]:
        constraints = [
            each
            for each in shape.spec.topology_spread_constraints
            if (each.when_unsatisfiable != "ScheduleAnyway") == self._hard
        ]
        keyed = [self._labels.domains(each.topology_key) for each in constraints]
        labelled = np.logical_and.reduce([domains > 0 for domains in keyed])
        for constraint, domains in zip(constraints, keyed, strict=True):
            counted = labelled
            if constraint.node_affinity_policy != "Ignore":
                counted = counted & self._wanted(shape)
            if constraint.node_taints_policy == "Honor":
                counted = counted & self._tolerated(shape)
            eligible = np.flatnonzero(np.bincount(domains, counted))
            yield Layout(constraint, domains, labelled, counted, eligible)

    def _wanted(self, shape: Shape) -> Mask:
        """The scheduler's pool acts as a node selector: a domain outside it would stay empty for ever."""
        spec, labels = shape.spec, self._labels
        rows = labels.selected(LabelSelector(spec.node_selector))
        rows &= labels.selected(LabelSelector(self._pool))
        affinity = spec.affinity.node_affinity if spec.affinity else None
        return rows & labels.matching(affinity.required) if affinity and affinity.required else rows

    def _tolerated(self, shape: Shape) -> Mask:
        taints = (node.node.spec.taints if node and node.node else () for node in self._table.nodes)
        return np.array([not (each and untolerated_taint(shape.spec.tolerations, each)) for each in taints])


class TopologySpread:
    def __init__(self, cluster: ClusterInfo, table: NodeTable, layouts: Layouts, pod_index: PodIndex) -> None:
        self._cluster = cluster
        self._table = table
        self._pod_index = pod_index
        self._layouts = layouts

    def obstacle(self, task: TaskInfo) -> None:
        return None

    def rejections(self, task: TaskInfo, *, future: bool) -> Sequence[tuple[str, Mask]]:
        if not task.shape.spec.topology_spread_constraints:
            return ()
        layouts = self._layouts.of(task.shape)
        found: Rejections = [(_UNLABELLED, ~layouts[0].labelled)] if layouts else []
        for layout in layouts:
            constraint, pods = layout.constraint, spread_pods(task, layout.constraint)
            counts, itself = self._pod_index.of(pods), pods.matches(task, self._cluster)
            for moment in counts.moments(future):
                totals = layout.totals(counts, moment)
                least = layout.least(totals)
                found.append((_SKEWED, (totals + itself - least > constraint.max_skew)[layout.domains]))
        return effective(self._table, found)

    def most_admitted(self, tasks: Sequence[TaskInfo], slots: Ints, others: int) -> int:
        """No domain takes more than the emptiest can come to hold, plus the skew."""
        first, most = tasks[0], len(tasks)
        if not first.shape.spec.topology_spread_constraints or any(
            task.shape is not first.shape for task in tasks
        ):
            return most
        for layout in self._layouts.of(first.shape):
            pods = spread_pods(first, layout.constraint)
            if all(
                spread_pods(task, layout.constraint).key == pods.key and pods.matches(task, self._cluster)
                for task in tasks
            ):
                room = np.bincount(layout.domains, slots * layout.labelled)
                least = layout.least(layout.totals(self._pod_index.of(pods), future=True) + room + others)
                most = min(most, int(np.minimum(room, least + layout.constraint.max_skew).sum()))
        return most
