"""The largest volume that each storage class can provision for each node, by CSIStorageCapacity objects."""

from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from streams.errors import InvalidInputError
from streams.kube.kinds import Kind
from streams.kube.requests import read_amounts
from streams.kube.selectors import selects
from streams.kubetypes.meta import KubeObject, LabelSelector
from streams.kubetypes.storage import CsiDriver, CsiStorageCapacity, StorageClass
from streams.model import ClusterInfo
from streams.scheduler.cache.node_table import Ints, Mask, NodeTable
from streams.scheduler.filters.index.labels import NodeLabels

_CSI_DRIVER = "CSIDriver.storage.k8s.io"
_NOTHING = -1
# Up to this many changed nodes are compared with every offer; beyond it, each offer with all nodes at once.
_FEW_ROWS = 16


@dataclass(slots=True)
class _Offers:
    by_name: dict[tuple[str, str], tuple[LabelSelector | None, int]] = field(default_factory=dict)
    largest: Ints = field(default_factory=lambda: np.zeros(0, np.int64))
    position: int = -1
    stale: set[int] = field(default_factory=set)


class StorageCapacity:
    def __init__(self, cluster: ClusterInfo, table: NodeTable, labels: NodeLabels) -> None:
        self._objects = cluster.objects
        self._table = table
        self._labels = labels
        self._offers: dict[str, _Offers] = {}
        self._class_of: dict[tuple[str, str], str] = {}

    def lacking(self, storage_class: StorageClass, size: int | None) -> Mask | None:
        """The rows for which such a volume cannot be made, or None if its driver does not tell."""
        driver = self._objects[_CSI_DRIVER].get(("", storage_class.provisioner))
        if size is None or not (isinstance(driver, CsiDriver) and driver.spec.storage_capacity):
            return None
        offers = self._offers.get(storage_class.metadata.name) or _Offers()
        self._refresh(offers)
        return offers.largest < size

    def object_changed(self, kind: Kind, found: KubeObject) -> None:
        if not isinstance(found, CsiStorageCapacity):
            return
        key = (found.metadata.namespace, found.metadata.name)
        if key in self._class_of:
            name = self._class_of.pop(key)
            self._mark(self._offers[name], self._offers[name].by_name.pop(key)[0])
            if not self._offers[name].by_name:
                del self._offers[name]
        if key in self._objects[kind.name]:
            self._class_of[key] = found.storage_class_name
            offers = self._offers.setdefault(found.storage_class_name, _Offers())
            offers.by_name[key] = (found.node_topology, _largest_volume(found))
            self._mark(offers, found.node_topology)

    def _mark(self, offers: _Offers, nodes: LabelSelector | None) -> None:
        if len(offers.largest) and len(offers.stale) <= _FEW_ROWS:
            offers.stale.update(np.flatnonzero(self._labels.selected(nodes)).tolist())

    def _refresh(self, offers: _Offers) -> None:
        table = self._table
        changed = table.node_log.since(offers.position)
        stale = offers.stale.union(changed or ())
        offers.position, offers.stale = table.node_log.position, set()
        if changed is None or len(stale) > _FEW_ROWS or len(offers.largest) != len(table.nodes):
            offers.largest = np.full(len(table.nodes), _NOTHING, np.int64)
            for nodes, size in offers.by_name.values():
                np.maximum(offers.largest, size, out=offers.largest, where=self._labels.selected(nodes))
            return
        for row in stale:
            node = table.nodes[row]
            labels = node.labels if node else {}
            sizes = (size for nodes, size in offers.by_name.values() if selects(nodes, labels))
            offers.largest[row] = max(sizes, default=_NOTHING)


def _largest_volume(found: CsiStorageCapacity) -> int:
    limit = found.capacity if found.maximum_volume_size is None else found.maximum_volume_size
    if limit is not None:
        with suppress(InvalidInputError):
            return read_amounts({"storage": limit})["storage"]
    return _NOTHING
