"""Where a pod's volumes are, or can be provisioned."""

from collections.abc import Iterable, Sequence

import numpy as np

from streams.kubetypes.meta import NodeSelector, NodeSelectorTerm, Requirement
from streams.kubetypes.storage import SELECTED_NODE, PersistentVolume, StorageClass, driver_of_provisioner
from streams.model import TaskInfo
from streams.model.task import ALLOCATED, BINDING, PIPELINED, RELEASING
from streams.scheduler.cache.node_table import Ints, Mask
from streams.scheduler.filters.gang_domains import domains_too_small
from streams.scheduler.filters.index.counts import Rejections, effective
from streams.scheduler.filters.index.labels import NodeLabels
from streams.scheduler.filters.volume.capacity import StorageCapacity
from streams.scheduler.filters.volume.claims import (
    Bound,
    Unprovisioned,
    UnusableError,
    VolumeClaims,
    claim_keys,
    key_of,
)
from streams.scheduler.framework.fit_cache import FitCache

_ZONE, _REGION = "topology.kubernetes.io/zone", "topology.kubernetes.io/region"
# Each label, with the one that stands in on a node that lacks it.
_PLACE_LABELS = {
    "failure-domain.beta.kubernetes.io/zone": _ZONE,
    "failure-domain.beta.kubernetes.io/region": _REGION,
    _ZONE: _ZONE,
    _REGION: _REGION,
}


class Volumes:
    def __init__(
        self, fits: FitCache, labels: NodeLabels, claims: VolumeClaims, capacity: StorageCapacity
    ) -> None:
        self._fits = fits
        self._labels = labels
        self._claims = claims
        self._capacity = capacity

    def obstacle(self, task: TaskInfo) -> tuple[str, str] | None:
        if task.shape.spec.volumes:
            try:
                self._claims.of(task)
            except UnusableError as error:
                return error.blocker
        return None

    def rejections(self, task: TaskInfo, *, future: bool) -> Sequence[tuple[str, Mask]]:
        if not task.shape.spec.volumes:
            return ()
        table = self._fits.table
        try:
            states = self._claims.of(task)
        except UnusableError as error:
            return [(f"node(s) were ruled out because {error.blocker[1]}", table.present)]
        found: Rejections = []
        for state in states:
            users = self._claims.placed.get(key_of(state.claim), ())
            if "ReadWriteOncePod" in state.claim.spec.access_modes and any(
                not (future and user.status is RELEASING) for user in users
            ):
                name = state.claim.metadata.name
                found.append((f"node(s) were ruled out because another pod uses {name}", table.present))
            elif isinstance(state, Bound):
                found += self._out_of_reach(state.volume)
            else:
                found += self._unprovisionable(state) + self._away_from_sharers(task, state, future)
        return effective(table, found)

    def to_provision(self, task: TaskInfo) -> list[str]:
        return [each.claim.metadata.name for each in self._claims.of(task) if isinstance(each, Unprovisioned)]

    def _out_of_reach(self, volume: PersistentVolume) -> Rejections:
        labels, affinity = self._labels, volume.spec.node_affinity
        found: Rejections = []
        if affinity and affinity.required:
            found.append(("node(s) had volume node affinity conflict", ~labels.matching(affinity.required)))
        for key, newer in _PLACE_LABELS.items():
            places = volume.metadata.labels.get(key, "").split("__")
            if all(places):
                inside = np.where(
                    labels.domains(key) > 0,
                    labels.meeting([Requirement(key, "In", places)]),
                    labels.meeting([Requirement(newer, "In", places)]),
                )
                # A cluster in one zone may not label its nodes at all.
                located = np.logical_or.reduce([labels.domains(each) > 0 for each in _PLACE_LABELS])
                found.append(("node(s) had no available volume zone", located & ~inside))
        return found

    def _unprovisionable(self, state: Unprovisioned) -> Rejections:
        found: Rejections = []
        if state.storage_class.allowed_topologies:
            allowed = self._labels.matching(_allowed_nodes(state.storage_class))
            found.append(("node(s) were outside the storage class's allowed topologies", ~allowed))
        lacking = self._capacity.lacking(state.storage_class, state.size)
        if lacking is not None:
            found.append(("node(s) did not have enough free storage", lacking))
        return found

    def _away_from_sharers(self, task: TaskInfo, state: Unprovisioned, future: bool) -> Rejections:
        """The volume is made for the first pod's node, so the others must be where it is sure to reach."""
        key, name = key_of(state.claim), state.claim.metadata.name
        cause = f"node(s) were not where the claim {name} is being provisioned"
        if selected := state.claim.metadata.annotations.get(SELECTED_NODE):
            return [(cause, ~self._labels.named(selected))]
        users = self._claims.placed.get(key, ())
        first = next((user for user in users if user.status in (ALLOCATED, PIPELINED, BINDING)), None)
        if first is None:
            return domains_too_small(
                self._fits,
                task,
                lambda other: key in claim_keys(other),
                lambda: self._reach(state, self._fits.table.row_of),
                future=future,
            )
        elsewhere = ~self._labels.named(first.node_name)
        # Only one decision can name the claim's node; pods in later ones go there too, or wait for the volume.
        gang = first.job == task.job and self._fits.cluster.jobs[task.job].min_available > 1
        if gang and first.status is not BINDING and not elsewhere.all():
            reach = self._reach(state, [first.node_name])
            elsewhere &= reach != reach[~elsewhere][0]
        return [(cause, elsewhere)]

    def _reach(self, state: Unprovisioned, node_names: Iterable[str]) -> Ints:
        """Equal for the rows that could mount one volume, going by the driver on the first of these nodes."""
        alone = np.arange(1, len(self._fits.table.nodes) + 1)
        if {"ReadWriteMany", "ReadOnlyMany"}.isdisjoint(state.claim.spec.access_modes):
            return alone
        name = driver_of_provisioner(state.storage_class.provisioner)
        drivers = (each for node in node_names for each in self._claims.drivers_on(node) if each.name == name)
        driver = next(drivers, None)
        if driver is None:
            return alone
        domains = self._labels.joint_domains(driver.topology_keys or ())
        return np.where(domains > 0, domains, len(alone) + alone)


def _allowed_nodes(storage_class: StorageClass) -> NodeSelector:
    return NodeSelector(
        [
            NodeSelectorTerm(
                [Requirement(each.key, "In", each.values) for each in term.match_label_expressions]
            )
            for term in storage_class.allowed_topologies
        ]
    )
