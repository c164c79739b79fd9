"""Keeps the pools, the use of devices and the shapes of waiting pods in step with the cluster."""

from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from streams.kube.gpu import GpuCatalog
from streams.kubetypes.devices import ExactRequest
from streams.kubetypes.meta import KubeObject
from streams.model import ClusterInfo, JobInfo, NodeInfo, TaskInfo
from streams.model.resource import units_per_whole
from streams.model.task import BINDING, BOUND, PENDING, PIPELINED, RUNNING
from streams.scheduler.devices.catalog import (
    CLAIM,
    CLASS,
    CLASS_RESOURCE,
    SLICE,
    TAINT_RULE,
    DeviceCatalog,
    advertises,
)
from streams.scheduler.devices.pools import PoolKey
from streams.scheduler.devices.requests import read_alternative
from streams.scheduler.devices.search import MOST_RESULTS
from streams.scheduler.devices.selectors import SelectorError
from streams.scheduler.devices.shapes import ClaimKey, ClaimShapes, claim_names
from streams.scheduler.devices.usage import Usage
from streams.timestamps import MINUTE

KINDS = frozenset((CLASS, SLICE, CLAIM, TAINT_RULE))
_CLAIM_LAG = MINUTE
_EXTENDED_CLAIM = b'"extendedResourceClaimStatus"'


class Changes(NamedTuple):
    """What the scheduler must act on before a cycle."""

    nodes: list[NodeInfo]
    """Their devices have changed."""
    freed: set[str]
    """The nodes on which devices have come free."""
    jobs: list[JobInfo]


class DeviceTracker:
    """It starts to watch pods with the first DRA object, so a cluster without any pays nothing."""

    def __init__(self, cluster: ClusterInfo, gpus: GpuCatalog) -> None:
        self._cluster = cluster
        self.active = False
        self.catalog, self.usage = DeviceCatalog(cluster, gpus), Usage()
        self.shapes = ClaimShapes(cluster, self.catalog)
        self.unaccounted: dict[str, tuple[TaskInfo, int]] = {}
        """Bound pods whose claims show no devices yet, each with the time until which its node waits for that."""
        self._arrived: dict[str, TaskInfo] = {}
        self._gone: set[str] = set()
        self._unbound: dict[str, TaskInfo] = {}
        self._claims_of: dict[str, list[ClaimKey]] = {}
        self._users: dict[ClaimKey, set[str]] = {}
        self._changed_claims: set[ClaimKey] = set()
        self._freed: set[PoolKey] = set()
        self._class_resources: set[str] = set()
        """Those that name a class itself and that some pod has asked for."""
        self._extended: set[str] = set()

    def object_changed(self, kind: str, found: KubeObject) -> None:
        if not self.active:
            self.active = True
            self._cluster.start_watching(self)
        key = (found.metadata.namespace, found.metadata.name)
        if kind == CLAIM:
            self._freed |= self.usage.note_claim(key, self.shapes.claim(*key))
            self._changed_claims.add(key)
        elif kind == SLICE:
            self.catalog.note_slice(found.metadata.name)
        elif kind == CLASS:
            self.catalog.note_classes()
        else:
            self.catalog.note_rules()

    def added(self, task: TaskInfo, job: JobInfo) -> None:
        self.usage.added(task)
        self._gone.discard(task.uid)
        self._arrived[task.uid] = task

    def removed(self, task: TaskInfo, job: JobInfo) -> None:
        self.usage.removed(task)
        self._gone.add(task.uid)
        self._arrived.pop(task.uid, None)
        if task.status is BINDING:
            self._freed.update(
                (r.driver, r.pool) for allocation in task.allocated_claims for r in allocation.results
            )

    def node_changed(self, node: NodeInfo) -> None:
        """Count among a node's resources those that its devices can stand in for. Call it after `set_node`."""
        self.catalog.note_node(node.name)
        names = self._extended.union(self.catalog.class_of_resource, self._class_resources)
        self._extended = names
        amounts = {name: self._most(node, name) for name in sorted(names) if not advertises(node, name)}
        if node.node and any(node.allocatable.get(name) != amount for name, amount in amounts.items()):
            node.allocatable = node.allocatable.clone()
            for name, amount in amounts.items():
                node.allocatable.set_scalar(name, amount)
            self._cluster.update_capacity(node)

    def catch_up(self) -> Changes:
        """Take in all that has changed since the last cycle."""
        cluster, stale = self._cluster, self._note_pods()
        changed = self.catalog.refresh()
        if changed is not None:
            self.shapes.catalog_changed()
            stale.update(self._unbound)
        for key in self._changed_claims:
            stale.update(self._users.get(key, ()))
        freed = {name for pool in self._freed for name in self.catalog.nodes_of(pool)}
        for uid, (task, until) in list(self.unaccounted.items()):
            if uid in self._gone or until <= cluster.now or not self._lacks_allocation(task):
                freed.add(self.unaccounted.pop(uid)[0].node_name)
        jobs = [
            cluster.jobs[t.job] for uid in sorted(stale) if (t := self._unbound.get(uid)) and self._reshape(t)
        ]
        self._arrived, self._gone, self._changed_claims, self._freed = {}, set(), set(), set()
        return Changes(
            [cluster.nodes[name] for name in sorted(changed or ()) if name in cluster.nodes], freed, jobs
        )

    def _note_pods(self) -> set[str]:
        """Index the pods that have come and gone, and return those whose shapes may be out of date."""
        for uid in self._gone:
            self._unbound.pop(uid, None)
            self._set_claims(uid, [])
        for uid, task in self._arrived.items():
            spec = task.shape.spec
            for name in task.shape.request.scalars:
                if name.startswith(CLASS_RESOURCE) and name not in self._class_resources:
                    self._class_resources.add(name)
                    self.catalog.note_classes()
            if task.managed and task.status in (PENDING, PIPELINED, BINDING):
                self._unbound[uid] = task
                if spec.resource_claims:
                    self._set_claims(uid, [(task.namespace, name) for name in claim_names(task) if name])
                continue
            self._unbound.pop(uid, None)
            self._set_claims(uid, [])
            recent = task.started + _CLAIM_LAG > self._cluster.now
            if (
                task.status in (BOUND, RUNNING)
                and recent
                and not task.allocated_claims
                and self._lacks_allocation(task)
            ):
                self.unaccounted[uid] = (task, task.started + _CLAIM_LAG)
        return set(self._arrived)

    def _set_claims(self, uid: str, keys: list[ClaimKey]) -> None:
        before = self._claims_of.pop(uid, [])
        if keys:
            self._claims_of[uid] = keys
        if keys == before:
            return
        self._changed_claims.update(before, keys)
        for key in before:
            self._users[key].discard(uid)
            if not self._users[key]:
                del self._users[key]
        for key in keys:
            self._users.setdefault(key, set()).add(uid)

    def _lacks_allocation(self, task: TaskInfo) -> bool:
        names: Iterable[str] = claim_names(task)
        if _EXTENDED_CLAIM in task.manifest:
            made = task.pod["status"].get("extendedResourceClaimStatus") or {}
            names = [*names, str(made.get("resourceClaimName"))]
        claims = (self.shapes.claim(task.namespace, name) for name in names)
        return any(claim is None or claim.status.allocation is None for claim in claims)

    def _reshape(self, task: TaskInfo) -> bool:
        """Bring a waiting pod's shape up to date, and return whether it changed."""
        if task.status is BINDING or not (
            task.shape.devices
            or task.shape.spec.resource_claims
            or any(map(self.catalog.class_for, task.shape.request.scalars))
        ):
            return False
        users = {name: self._user_count((space, name)) for space, name in self._claims_of.get(task.uid, ())}
        shape = self.shapes.shape_of(task, users)
        if shape is task.shape:
            return False
        self._cluster.uncharge(task)
        task.shape = shape
        if task.status is PENDING or shape.problem or (shape.devices and shape.devices.missing):
            task.status, task.node_name, task.cards, task.allocated_claims, task.started = (
                PENDING,
                "",
                (),
                (),
                0,
            )
            task.resreq = shape.charge(shape.gpu.nominal_units)
        self._cluster.add_task(task)
        return True

    def _user_count(self, key: ClaimKey) -> int:
        claim = self.shapes.claim(*key)
        placed = self.usage.sharers.get(claim.metadata.uid, ()) if claim else ()
        return len(self._users[key].union(task.uid for task in placed))

    def _most(self, node: NodeInfo, resource: str) -> int:
        """Return at most how much of an extended resource the node's devices can serve."""
        found, count = self.catalog.class_for(resource), 0
        if found:
            wanted = read_alternative("", ExactRequest("", found.metadata.name), self.catalog)
            for pool in self.catalog.on_node(node):
                with suppress(SelectorError):
                    devices = [each.device for each in pool.matches(wanted) if each.device.reaches(node)]
                    shares = node.allocatable.max_task_num * MOST_RESULTS
                    count += sum(shares if device.values.shareable else 1 for device in devices)
        return count * units_per_whole(resource)
