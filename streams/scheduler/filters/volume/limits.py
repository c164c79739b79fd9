"""A CSI driver attaches only so many volumes to a node."""

from collections import Counter
from collections.abc import Hashable, Sequence

import numpy as np

from streams.kube.kinds import Kind
from streams.kubetypes.meta import KubeObject
from streams.kubetypes.storage import (
    CsiNode,
    PersistentVolume,
    PersistentVolumeClaim,
    StorageClass,
    driver_of_disk,
)
from streams.model import ClusterInfo, JobInfo, NodeInfo, TaskInfo
from streams.model.task import PIPELINED, RELEASING
from streams.scheduler.cache.node_table import Ints, Mask, NodeTable
from streams.scheduler.filters.index.counts import effective
from streams.scheduler.filters.volume.claims import ClaimKey, VolumeClaims, claim_key, claim_keys, key_of

_CAUSE = "node(s) exceed max volume count"
_UNLIMITED = 2**31


class AttachLimits:
    def __init__(self, cluster: ClusterInfo, table: NodeTable, claims: VolumeClaims) -> None:
        self._cluster = cluster
        self._table = table
        self._claims = claims
        self._free: dict[str, Ints] = {}
        """For each driver that some node limits, the attachments left: by now or future, then by row."""
        self._position = -1
        self._layout = -1
        self._stale: set[str] = set()

    def obstacle(self, task: TaskInfo) -> None:
        return None

    def rejections(self, task: TaskInfo, *, future: bool) -> Sequence[tuple[str, Mask]]:
        if not task.shape.spec.volumes:
            return ()
        self._refresh()
        by_driver: dict[str, list[ClaimKey]] = {}
        for key in claim_keys(task):
            by_driver.setdefault(self._claims.driver(key), []).append(key)
        found = [
            (_CAUSE, self._full(self._free[driver][int(moment)], keys, moment))
            for driver, keys in by_driver.items()
            if driver in self._free
            for moment in ((True,) if future else (True, False))
        ]
        return effective(self._table, found)

    def added(self, task: TaskInfo, job: JobInfo) -> None:
        if task.shape.spec.volumes and task.node_name in self._table.row_of:
            self._stale.add(task.node_name)

    removed = added

    def object_changed(self, kind: Kind, found: KubeObject) -> None:
        if self._layout < 0:
            return
        match found:
            case CsiNode() if found.metadata.name in self._table.row_of:
                self._stale.add(found.metadata.name)
            case PersistentVolumeClaim():
                self._mark_users(key_of(found))
            case PersistentVolume() if found.spec.claim_ref:
                self._mark_users((found.spec.claim_ref.namespace, found.spec.claim_ref.name))
            case PersistentVolume() | StorageClass():
                self._layout = -1

    def _mark_users(self, key: ClaimKey) -> None:
        self._stale.update(task.node_name for task in self._claims.placed.get(key, ()))

    def _full(self, free: Ints, keys: list[ClaimKey], future: bool) -> Mask:
        """A volume that another pod has brought to the node takes no second attachment."""
        shared = [self._claims.counts[key] for key in keys if key in self._claims.counts]
        new = len(keys) - sum(counts.at(future) > 0 for counts in shared)
        full: Mask = new > np.maximum(free, 0)
        return full

    def _refresh(self) -> None:
        table = self._table
        changed = table.node_log.since(self._position)
        if changed is None or self._layout != table.layout:
            if self not in self._cluster.watchers:
                self._cluster.watchers.append(self)
            self._free, self._layout, rows = {}, table.layout, set(table.row_of.values())
        else:
            rows = {*changed, *(table.row_of[name] for name in self._stale if name in table.row_of)}
        self._position, self._stale = table.node_log.position, set()
        for row in rows:
            for free in self._free.values():
                free[:, row] = _UNLIMITED
            if node := table.nodes[row]:
                self._measure(row, node)

    def _measure(self, row: int, node: NodeInfo) -> None:
        limits = {
            each.name: each.allocatable.count
            for each in self._claims.drivers_on(node.name)
            if each.allocatable and each.allocatable.count is not None
        }
        if not limits:
            return
        now, future = self._attached(node)
        for driver, limit in limits.items():
            if driver not in self._free:
                self._free[driver] = np.full((2, len(self._table.nodes)), _UNLIMITED, np.int64)
            self._free[driver][:, row] = (limit - now[driver], limit - future[driver])

    def _attached(self, node: NodeInfo) -> tuple[Counter[str], Counter[str]]:
        """By driver, now and in future."""
        now: dict[Hashable, str] = {}
        future: dict[Hashable, str] = {}
        for task in node.tasks.values():
            for volume in task.shape.spec.volumes:
                key = claim_key(task, volume)
                driver = self._claims.driver(key) if key else driver_of_disk(volume)
                if task.status is not PIPELINED:
                    now[key or (task, volume.name)] = driver
                if task.status is not RELEASING:
                    future[key or (task, volume.name)] = driver
        return Counter(now.values()), Counter(future.values())
