"""Volume claims: which pods use each, and whether a pod can be placed with it."""

from typing import NamedTuple, cast

from streams.errors import InvalidInputError
from streams.kube.kinds import Kind
from streams.kube.requests import read_amounts
from streams.kubetypes.meta import KubeObject
from streams.kubetypes.pod import Volume
from streams.kubetypes.storage import (
    CsiNode,
    NodeDriver,
    PersistentVolume,
    PersistentVolumeClaim,
    StorageClass,
    driver_of_disk,
    driver_of_provisioner,
)
from streams.model import ClusterInfo, JobInfo, TaskInfo
from streams.scheduler.cache.node_table import NodeTable
from streams.scheduler.filters.index.counts import Counts
from streams.scheduler.framework.reasons import Reason
from streams.scheduler.framework.wakeups import Wakeups

STORAGE_CLASS = "StorageClass.storage.k8s.io"
CSI_NODE = "CSINode.storage.k8s.io"
_BIND_COMPLETED = "pv.kubernetes.io/bind-completed"

ClaimKey = tuple[str, str]


class UnusableError(Exception):
    def __init__(self, message: str, reason: str = Reason.VOLUME_NOT_READY) -> None:
        self.blocker = (reason, message)


class Bound(NamedTuple):
    claim: PersistentVolumeClaim
    volume: PersistentVolume


class Unprovisioned(NamedTuple):
    claim: PersistentVolumeClaim
    storage_class: StorageClass
    size: int | None


def key_of(claim: PersistentVolumeClaim) -> ClaimKey:
    return claim.metadata.namespace, claim.metadata.name


def claim_key(task: TaskInfo, volume: Volume) -> ClaimKey | None:
    if volume.persistent_volume_claim:
        return task.namespace, volume.persistent_volume_claim.claim_name
    return (task.namespace, f"{task.name}-{volume.name}") if volume.ephemeral else None


def claim_keys(task: TaskInfo) -> list[ClaimKey]:
    keys = (claim_key(task, volume) for volume in task.shape.spec.volumes)
    return list(dict.fromkeys(filter(None, keys)))


class VolumeClaims:
    def __init__(self, cluster: ClusterInfo, table: NodeTable, wakeups: Wakeups) -> None:
        self._cluster = cluster
        self._table = table
        self._wakeups = wakeups
        objects = cluster.objects
        self._claims = cast(dict[ClaimKey, PersistentVolumeClaim], objects["PersistentVolumeClaim"])
        self._volumes = cast(dict[tuple[str, str], PersistentVolume], objects["PersistentVolume"])
        self._classes = cast(dict[tuple[str, str], StorageClass], objects[STORAGE_CLASS])
        self._csi_nodes = cast(dict[tuple[str, str], CsiNode], objects[CSI_NODE])
        self._promised: dict[ClaimKey, set[str]] = {}
        self._promised_to: dict[str, ClaimKey] = {}
        self._waiting: dict[ClaimKey, dict[TaskInfo, None]] = {}
        self.placed: dict[ClaimKey, dict[TaskInfo, None]] = {}
        """The pods on nodes, in order of arrival."""
        self.counts: dict[ClaimKey, Counts] = {}
        """The same by node."""

    def of(self, task: TaskInfo) -> list[Bound | Unprovisioned]:
        """Raises UnusableError if one of the pod's volumes keeps it off every node."""
        if self not in self._cluster.watchers:
            self._cluster.start_watching(self)
        found = {}
        for volume in task.shape.spec.volumes:
            key = claim_key(task, volume)
            if key is None:
                raise UnusableError(
                    f"the volume {volume.name} names a disk directly; slotstream needs a claim for it",
                    Reason.UNSUPPORTED,
                )
            claim = self._claims.get(key)
            if claim is None:
                raise UnusableError(f"the claim {key[1]} does not exist")
            owners = claim.metadata.owner_references
            if volume.ephemeral and not any(each.controller and each.uid == task.uid for each in owners):
                raise UnusableError(f"the claim {key[1]} was not created for this pod")
            found[key] = self._state(claim)
        return list(found.values())

    def driver(self, key: ClaimKey) -> str:
        """The CSI driver that attaches a claim's volume, or "" if none does."""
        claim = self._claims.get(key)
        if claim is None:
            return ""
        if volume := self._volumes.get(("", claim.spec.volume_name)):
            return volume.spec.csi.driver if volume.spec.csi else driver_of_disk(volume.spec)
        storage_class = self._classes.get(("", claim.spec.storage_class_name or ""))
        return driver_of_provisioner(storage_class.provisioner) if storage_class else ""

    def drivers_on(self, node_name: str) -> list[NodeDriver]:
        found = self._csi_nodes.get(("", node_name))
        return (found.spec.drivers or []) if found else []

    def added(self, task: TaskInfo, job: JobInfo) -> None:
        for key in claim_keys(task) if task.shape.spec.volumes else ():
            if task.node_name:
                self.placed.setdefault(key, {})[task] = None
                self.counts.setdefault(key, Counts(self._table)).change(task, 1)
            else:
                self._waiting.setdefault(key, {})[task] = None

    def removed(self, task: TaskInfo, job: JobInfo) -> None:
        for key in claim_keys(task) if task.shape.spec.volumes else ():
            users = self.placed if task.node_name else self._waiting
            del users[key][task]
            if not users[key]:
                del users[key]
            if task.node_name:
                self.counts[key].change(task, -1)
                if not self.counts[key]:
                    del self.counts[key]

    def object_changed(self, kind: Kind, found: KubeObject) -> None:
        if isinstance(found, PersistentVolumeClaim):
            self._requeue_users(key_of(found))
        elif isinstance(found, PersistentVolume):
            name, reference = found.metadata.name, found.spec.claim_ref
            if before := self._promised_to.pop(name, None):
                self._promised[before].remove(name)
                if not self._promised[before]:
                    del self._promised[before]
            if reference:
                key = (reference.namespace, reference.name)
                self._requeue_users(key)
                if ("", name) in self._volumes:
                    self._promised_to[name] = key
                    self._promised.setdefault(key, set()).add(name)

    def _requeue_users(self, key: ClaimKey) -> None:
        """Requeue a claim's waiting pods, which may now have to wait for it instead of for room."""
        for task in self._waiting.get(key, ()):
            self._wakeups.requeue(self._cluster.jobs[task.job])

    def _state(self, claim: PersistentVolumeClaim) -> Bound | Unprovisioned:
        name, volume_name = claim.metadata.name, claim.spec.volume_name
        if claim.status.phase == "Lost":
            raise UnusableError(f"the claim {name} has lost its volume {volume_name}")
        if claim.metadata.deletion_timestamp:
            raise UnusableError(f"the claim {name} is being deleted")
        if volume_name and (_BIND_COMPLETED in claim.metadata.annotations or claim.status.phase == "Bound"):
            if ("", volume_name) not in self._volumes:
                raise UnusableError(f"the volume {volume_name} of the claim {name} does not exist")
            return Bound(claim, self._volumes["", volume_name])
        if promised := volume_name or self._promised_volume(claim):
            raise UnusableError(f"the claim {name} is not yet bound to the volume {promised}")
        return self._unprovisioned(claim)

    def _promised_volume(self, claim: PersistentVolumeClaim) -> str:
        """A volume set aside for the claim gets it, wherever the pod is placed."""
        for name in sorted(self._promised.get(key_of(claim), ())):
            reference = self._volumes["", name].spec.claim_ref
            if reference and reference.uid in ("", claim.metadata.uid):
                return name
        return ""

    def _unprovisioned(self, claim: PersistentVolumeClaim) -> Unprovisioned:
        name, class_name = claim.metadata.name, claim.spec.storage_class_name
        storage_class = self._classes.get(("", class_name or ""))
        if class_name and storage_class is None:
            raise UnusableError(f"the storage class {class_name} of the claim {name} does not exist")
        if storage_class is None or storage_class.volume_binding_mode != "WaitForFirstConsumer":
            raise UnusableError(f"the claim {name} is not yet bound to a volume")
        if storage_class.provisioner in ("", "kubernetes.io/no-provisioner") or claim.spec.selector:
            raise UnusableError(
                f"slotstream does not choose an existing volume for the claim {name}; "
                "set its volumeName, or use a storage class that provisions",
                Reason.UNSUPPORTED,
            )
        try:
            size = read_amounts(claim.spec.resources.requests if claim.spec.resources else {}).get("storage")
        except InvalidInputError as error:
            raise UnusableError(f"the claim {name} cannot be read: {error}") from None
        return Unprovisioned(claim, storage_class, size)
