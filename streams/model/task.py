"""A pod, as the scheduler sees it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

import msgspec
import orjson

from streams.kubetypes.pod import PodSpec
from streams.model.devices import AllocatedClaim, PodClaims
from streams.model.gpus import NO_REQUEST, GpuRequest
from streams.model.resource import GPUS, Resource


class TaskStatus(IntEnum):
    PENDING = 1
    ALLOCATED = 2
    """A node is chosen, within a cycle that may still be undone."""
    PIPELINED = 4
    """It waits on a node for resources that terminating pods are releasing."""
    BINDING = 8
    """The decision is published and the binding not yet seen."""
    BOUND = 16
    RUNNING = 32
    RELEASING = 64
    SUCCEEDED = 128
    FAILED = 256
    UNKNOWN = 512

    def __str__(self) -> str:
        return self.name.capitalize()


# Looking a member up on its enum is slow enough to show in profiles.
PENDING, ALLOCATED, PIPELINED, BINDING, BOUND, RUNNING, RELEASING, SUCCEEDED, FAILED, UNKNOWN = TaskStatus
ALLOCATED_STATUSES = frozenset((ALLOCATED, BINDING, BOUND, RUNNING))
FINISHED_STATUSES = frozenset((SUCCEEDED, FAILED))

CardShares = tuple[tuple[int, int], ...]
"""Card indexes, each with the `CARD` parts held of it. Negative ones stand for cards not known."""


def allocated_status(status: TaskStatus) -> bool:
    return status in ALLOCATED_STATUSES


@dataclass(slots=True, eq=False, weakref_slot=True)
class Shape:
    """The spec and request that pods of one template share. Compared by identity, and used as a cache key."""

    spec: PodSpec
    request: Resource
    """What a node must have free."""
    gpu: GpuRequest = NO_REQUEST
    node_rules: bytes = b""
    """Equal for shapes with the same node selector, node affinity and tolerations."""
    fit_key: bytes = b""
    """Equal for shapes that also have the same request."""
    time_limit: int | None = None
    """How long the pod may run, in milliseconds from its binding."""
    preemptable: bool = True
    movable: bool | None = None
    """None leaves it to the pod's queue."""
    checkpoint_every: int | None = None
    priority: int = 1
    """Orders the pods within one job."""
    problem: str = ""
    """A requirement that slotstream does not understand. Such a pod waits."""
    node_features: tuple[str, ...] = ()
    """What a node must list in its `declaredFeatures`."""
    gpu_models: tuple[str, ...] = ()
    """If any are given, a node's GPU model must match one."""
    devices: PodClaims | None = None
    base: "Shape | None" = None
    """The scheduler gives an unbound pod that needs DRA devices a shape with both: `base` is its template's."""
    _charges: dict[tuple[int, str], Resource] = field(default_factory=dict)

    def charge(self, gpu_units: int, model: str = "") -> Resource:
        """Return the request plus its physical GPUs. The result is shared: do not change it."""
        charge = self._charges.get((gpu_units, model))
        if charge is None:
            charge = self._charges[gpu_units, model] = self.request.clone()
            if gpu_units:
                charge.set_scalar(GPUS, gpu_units)
                if model:
                    charge.set_scalar(f"{GPUS}/{model}", gpu_units)
        return charge


class TaskInfo(msgspec.Struct, eq=False, gc=False):
    uid: str
    name: str
    namespace: str
    shape: Shape
    resreq: Resource
    """What nodes and queues are charged: `init_resreq` plus the physical GPUs."""
    status: TaskStatus = PENDING
    node_name: str = ""
    job: str = ""
    """The key of its job in `ClusterInfo.jobs`."""
    role: str = ""
    labels: Mapping[str, str] = {}
    created: int = 0
    started: int = 0
    """When it was bound or placed."""
    cards: CardShares = ()
    managed: bool = True
    """Whether this scheduler may bind and evict it, and counts it against its queue."""
    owner_kind: str = ""
    owner_uid: str = ""
    manifest: bytes = b"{}"
    ready: bool = True
    """False while it runs and its Ready condition is false."""
    is_leader: bool = False
    """Its loss ends its job, as that of a master, a Ray head or a Spark driver does. It is never surplus."""
    index: int = 0
    """Its number among the pods of its role, where its controller numbers them."""
    interrupted: bool = False
    """It was told to stop before it had ended, so its exit code says nothing about its work."""
    allocated_claims: tuple[AllocatedClaim, ...] = ()
    """The DRA devices that this scheduler chose for it."""
    max_time: int | None = None
    """Its queue's `maxTime`. `ClusterInfo` sets it."""

    @property
    def init_resreq(self) -> Resource:
        """The effective request, with init containers, sidecars and overhead. Filters check this one."""
        return self.shape.request

    @property
    def priority(self) -> int:
        return self.shape.priority

    @property
    def time_limit(self) -> int | None:
        """Its own or its queue's, whichever is shorter."""
        own, most = self.shape.time_limit, self.max_time
        return min(own, most) if own and most else own or most

    @property
    def deadline(self) -> int | None:
        """When a placed pod's time limit runs out."""
        limit = self.time_limit
        return None if limit is None else self.started + limit

    @property
    def pod(self) -> dict[str, Any]:
        """The pruned Pod."""
        pod: dict[str, Any] = orjson.loads(self.manifest)
        return pod

    def clone(self) -> "TaskInfo":
        return msgspec.structs.replace(self, resreq=self.resreq.clone())

    def __str__(self) -> str:
        return f"task {self.namespace}/{self.name}: {self.status}, {self.resreq}"
