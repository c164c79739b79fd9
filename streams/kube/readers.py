"""Turns pruned objects into the model's types."""

from collections.abc import Callable, Mapping
from typing import Any

import msgspec

from streams.errors import InvalidInputError
from streams.kube.controls import read_window
from streams.kube.gpu import GpuCatalog
from streams.kube.identity import Membership, membership, pod_index
from streams.kube.lifetime import Lifetime, read_lifetime
from streams.kube.requests import as_pod, read_amounts
from streams.kube.shapes import Shapes
from streams.kube.workloads.table import is_leader
from streams.kubetypes.meta import Metadata
from streams.kubetypes.node import Node
from streams.kubetypes.pod import Pod
from streams.kubetypes.policy import ResourceQuota
from streams.model import NodeInfo, Quota, Resource, Shape, TaskInfo
from streams.model.gpus import GpuUse, NodeGpus
from streams.model.resource import GPUS, card_units
from streams.settings.gpus import GpuSettings
from streams.timestamps import parse_time

_DEFAULT_POD_LIMIT = 110


def creation_time(metadata: Metadata) -> int:
    return parse_time(metadata.creation_timestamp) if metadata.creation_timestamp else 0


def build_task(
    pod: Pod, shape: Shape, life: Lifetime, member: Membership, use: GpuUse | None, model: str
) -> TaskInfo:
    """Build a pod's task. `use` is what the pod holds if it is bound, and `model` its node's GPU model."""
    metadata = pod.metadata
    return TaskInfo(
        metadata.uid,
        metadata.name,
        metadata.namespace,
        shape,
        shape.charge(use.units, model) if use else shape.charge(shape.gpu.nominal_units),
        life.status,
        pod.spec.node_name,
        member.key,
        member.role,
        metadata.labels,
        life.created,
        life.start,
        use.cards if use else (),
        ready=life.ready,
        owner_kind=member.owner_kind,
        owner_uid=member.owner_uid,
        is_leader=is_leader(member.role, metadata.labels),
        index=pod_index(metadata),
        interrupted=life.terminating or life.preempted,
    )


def task_from_pod(manifest: Pod | Mapping[str, Any], gpus: GpuCatalog | None = None) -> TaskInfo:
    """Build a Pod's task, without knowledge of its node."""
    pod, gpus = as_pod(manifest), gpus or GpuCatalog(GpuSettings())
    pod.metadata.uid = pod.metadata.uid or f"{pod.metadata.namespace}/{pod.metadata.name}"
    shape, life = Shapes(gpus).of(pod), read_lifetime(pod)
    use = gpus.use(pod, shape.gpu, None) if pod.spec.node_name else None
    task = build_task(pod, shape, life, membership(pod.metadata, life.created, pod.spec), use, "")
    task.manifest = msgspec.json.encode(pod)
    return task


def update_node(
    info: NodeInfo,
    manifest: Node | Mapping[str, Any],
    gpus: GpuCatalog | Callable[[Node], NodeGpus] | None = None,
) -> NodeInfo:
    """Give a NodeInfo the state of a Node, keeping its tasks. Nothing changes if the Node is invalid."""
    try:
        node = manifest if isinstance(manifest, Node) else msgspec.convert(manifest, Node)
    except msgspec.ValidationError as error:
        raise InvalidInputError(f"invalid Node: {error}") from None
    status = node.status
    allocatable = read_amounts({"pods": _DEFAULT_POD_LIMIT, **(status.allocatable or status.capacity)})
    capacity = read_amounts(status.capacity) or allocatable
    inventory = gpus(node) if callable(gpus) else (gpus or GpuCatalog(GpuSettings())).node(node)
    info.set_node(
        node,
        _with_gpus(allocatable, card_units(inventory.total - inventory.unhealthy), inventory),
        _with_gpus(capacity, card_units(inventory.total), inventory),
        inventory,
    )
    try:
        info.maintenance = read_window(node.metadata.annotations)
    except InvalidInputError:
        info.maintenance = None  # A guess could evict. The engine announces the fault.
    return info


def _with_gpus(amounts: Mapping[str, int], units: int, inventory: NodeGpus) -> Resource:
    names = (GPUS, f"{GPUS}/{inventory.model}") if inventory.model else (GPUS,)
    return Resource.of({**amounts, **dict.fromkeys(names if units else (), units)})


def read_quota(found: ResourceQuota) -> Quota:
    spec = found.spec
    scopes = [(name, "Exists", [""]) for name in spec.scopes]
    for each in spec.scope_selector.match_expressions if spec.scope_selector else ():
        scopes.append((each.scope_name, each.operator, each.values or [""]))
    classes: frozenset[str] | None = None
    exempt: frozenset[str] = frozenset()
    for name, operator, values in scopes:
        if name != "PriorityClass":
            # Other scopes depend on pods that do not exist yet, so such a quota holds no group back.
            classes = frozenset()
        elif operator in ("In", "DoesNotExist"):
            classes = frozenset(values) if classes is None else classes.intersection(values)
        else:
            exempt = exempt.union(values)
    return Quota(
        found.metadata.name, read_amounts(spec.hard), read_amounts(found.status.used), classes, exempt
    )
