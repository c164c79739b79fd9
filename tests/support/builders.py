"""Manifests with valid defaults, so that a test states only what matters."""

from streams.timestamps import format_time, parse_time

DAY = "2026-03-02"
GPU = "nvidia.com/gpu"


def at(clock):
    """Milliseconds for `HH:MM` or `HH:MM:SS` on the tests' day."""
    return parse_time(f"{DAY}T{clock}{':00' * (2 - clock.count(':'))}Z")


def stamp(moment):
    return format_time(at(moment) if isinstance(moment, str) else moment)


def manifest(api_version, kind, name, namespace=None, *, uid=None, labels=None, annotations=None, **fields):
    metadata = {"name": name, "uid": uid or f"{kind.lower()}-{namespace or ''}-{name}"}
    metadata |= {"labels": dict(labels or {}), "annotations": dict(annotations or {})}
    if namespace:
        metadata["namespace"] = namespace
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}


def node(name, gpus=8, *, cpu=64, memory="512Gi", pods=110, resources=None, ready=True, labels=None, **spec):
    amounts = {"cpu": str(cpu), "memory": memory, "pods": str(pods), **({GPU: str(gpus)} if gpus else {})}
    amounts |= resources or {}
    conditions = [{"type": "Ready", "status": str(ready)}]
    status = {"capacity": amounts, "allocatable": dict(amounts), "conditions": conditions}
    labels = {"kubernetes.io/hostname": name, **(labels or {})}
    return manifest("v1", "Node", name, labels=labels, spec=spec, status=status)


def pod(
    name,
    gpus=1,
    *,
    namespace="ml",
    cpu=None,
    memory=None,
    resources=None,
    queue=None,
    uid=None,
    labels=None,
    annotations=None,
    owner=None,
    **spec,
):
    """`owner` is (kind, name); other keywords are fields of the spec."""
    asked = {GPU: gpus, "cpu": cpu, "memory": memory, **(resources or {})}
    requests = {resource: str(amount) for resource, amount in asked.items() if amount}
    containers = [{"name": "main", "resources": {"requests": requests, "limits": requests}}]
    annotations = {**({"slotstream/queue": queue} if queue else {}), **(annotations or {})}
    made = manifest(
        "v1",
        "Pod",
        name,
        namespace,
        uid=uid or f"uid-{name}",
        labels=labels,
        annotations=annotations,
        spec={"schedulerName": "slotstream", "containers": containers, **spec},
        status={"phase": "Pending"},
    )
    if owner:
        reference = {"kind": owner[0], "name": owner[1], "uid": f"uid-{owner[1]}", "controller": True}
        made["metadata"]["ownerReferences"] = [reference]
    return made


def gang(name, members, gpus_each=1, *, size=None, annotations=None, **options):
    """Pods joined by annotations; `size` is the minimum, all of them by default."""
    marks = {"slotstream/gang": name, "slotstream/gang-size": str(size or members), **(annotations or {})}
    return [pod(f"{name}-{index}", gpus_each, annotations=marks, **options) for index in range(members)]


def pod_group(name, min_member, namespace="ml", **spec):
    spec = {"minMember": min_member, **spec}
    return manifest("scheduling.volcano.sh/v1beta1", "PodGroup", name, namespace, spec=spec)


def members(group, count, gpus_each=1, *, role=None, **options):
    """Pods of a Volcano PodGroup."""
    marks = {"scheduling.k8s.io/group-name": group, **({"volcano.sh/task-spec": role} if role else {})}
    stem = f"{group}-{role}" if role else group
    return [pod(f"{stem}-{index}", gpus_each, annotations=marks, **options) for index in range(count)]


def queue(name, **spec):
    return manifest("scheduling.volcano.sh/v1beta1", "Queue", name, spec=spec)


def bound(made, node_name, since=None, phase="Running"):
    """The pod on a node, since a time if one is given."""
    conditions = (
        [{"type": "PodScheduled", "status": "True", "lastTransitionTime": stamp(since)}] if since else []
    )
    return {
        **made,
        "spec": {**made["spec"], "nodeName": node_name},
        "status": {"phase": phase, "conditions": conditions},
    }


def finished(made, when, phase="Succeeded"):
    statuses = [{"name": "main", "state": {"terminated": {"finishedAt": stamp(when)}}}]
    return {**made, "status": {**made["status"], "phase": phase, "containerStatuses": statuses}}


def terminating(made, deadline, grace=None):
    marks = {"deletionTimestamp": stamp(deadline)}
    if grace is not None:
        marks["deletionGracePeriodSeconds"] = grace
    return {**made, "metadata": made["metadata"] | marks}
