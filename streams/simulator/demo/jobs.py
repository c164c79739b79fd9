"""Creates each planned job's objects, as its controller or operator would."""

from collections.abc import Iterator
from functools import partial

import msgspec

from streams.kube.kubeflow import CONTAINER_NAMES
from streams.kube.shapes import TIME_LIMIT
from streams.kubetypes.devices import DeviceClaim, DeviceRequest, ExactRequest, ResourceClaimSpec
from streams.kubetypes.pod import Pod
from streams.simulator.demo.cluster import DEVICE_CLASS, GPU, PRIORITIES
from streams.simulator.demo.workload import Plan
from streams.simulator.virtual_cluster import VirtualCluster, VirtualPod
from streams.timestamps import HOUR, MINUTE, format_time
from streams.training.manifests.frameworks import Manifest, framework_of
from streams.training.replicas import replica_name

_OPERATOR = "training.kubeflow.org/"
_TEMPLATE_HASH = "7d9c6f5b8"
_OWNERS = {
    "Job": ("batch/v1", "Job"),
    "Notebook": ("apps/v1", "StatefulSet"),
    "Deployment": ("apps/v1", "ReplicaSet"),
}


def submit(cluster: VirtualCluster, plan: Plan) -> None:
    if plan.profile.kind in _OWNERS:
        cluster.submit(
            [
                _pod(plan, f"{plan.name}-{index}", plan.units, _plain_labels(plan))
                for index in range(plan.pods)
            ]
        )
    else:
        _submit_training(cluster, plan)


def _plain_labels(plan: Plan) -> dict[str, str]:
    labels = {"Notebook": {"notebook-name": plan.name}, "Deployment": {"pod-template-hash": _TEMPLATE_HASH}}
    return labels.get(plan.profile.kind, {})


def _submit_training(cluster: VirtualCluster, plan: Plan) -> None:
    kind, framework = plan.profile.kind, framework_of(plan.profile.kind, "v1")
    roles = list(_roles(plan))
    replicas = {
        role: {"replicas": count, "template": {"spec": _pod_spec(plan, units)}}
        for role, count, units in roles
    }
    job = {
        "apiVersion": framework.api_version,
        "kind": kind,
        "metadata": _metadata(plan, plan.name) | {"creationTimestamp": format_time(cluster.now)},
        "spec": {framework.replica_field: replicas},
    }

    def report(phase: str) -> None:
        cluster.put(job | {"status": {"conditions": [{"type": phase, "status": "True"}]}})

    def finish() -> None:
        report("Succeeded" if plan.succeeds else "Failed")
        if not plan.leaves_workers:
            cluster.at(cluster.now + MINUTE, partial(cluster.delete, job))

    pods = []
    for role, count, units in roles:
        for index in range(count):
            keys = {
                "job-name": plan.name,
                "operator-name": f"{kind.lower()}-controller",
                "replica-type": role.lower(),
            }
            name = replica_name(plan.name, role, index)
            pods.append(_pod(plan, name, units, {_OPERATOR + key: value for key, value in keys.items()}))
    leader, *others = pods
    leader.on_start, leader.on_end = partial(report, "Running"), finish
    for pod in others if plan.leaves_workers else ():
        pod.duration = None
    report("Created")
    cluster.submit(pods)


def _roles(plan: Plan) -> Iterator[tuple[str, int, int]]:
    """Yield each role with its replicas and the GPUs of one replica."""
    if plan.profile.kind == "MPIJob":
        yield from (("Launcher", 1, 0), ("Worker", plan.pods, plan.units))
    else:
        yield "Master" if plan.profile.kind == "PyTorchJob" else "Chief", 1, plan.units
        yield "Worker", plan.pods - 1, plan.units


def _pod(plan: Plan, name: str, units: int, labels: dict[str, str]) -> VirtualPod:
    api_version, kind = _OWNERS.get(plan.profile.kind, ("kubeflow.org/v1", plan.profile.kind))
    owner_name = f"{plan.name}-{_TEMPLATE_HASH}" if kind == "ReplicaSet" else plan.name
    owner = {
        "apiVersion": api_version,
        "kind": kind,
        "name": owner_name,
        "uid": plan.name,
        "controller": True,
    }
    metadata = _metadata(plan, name)
    metadata["labels"] |= labels
    metadata["ownerReferences"] = [owner]
    if plan.profile.resource == GPU and not plan.leaves_workers:
        metadata["annotations"] = {TIME_LIMIT: f"{plan.duration // HOUR + 1}h"}
    template = msgspec.convert({"metadata": metadata, "spec": _pod_spec(plan, units)}, Pod)
    request = DeviceRequest("gpu", ExactRequest(device_class_name=DEVICE_CLASS, count=units))
    claims = {each.name: ResourceClaimSpec(DeviceClaim([request])) for each in template.spec.resource_claims}
    return VirtualPod(template, plan.duration, plan.succeeds, keeps_progress=True, claim_templates=claims)


def _metadata(plan: Plan, name: str) -> Manifest:
    labels = {"slotstream/user": plan.user, "activity": plan.profile.name}
    project = {"project": plan.project} if plan.project else {}
    return {"name": name, "namespace": plan.namespace, "uid": name, "labels": labels | project}


def _pod_spec(plan: Plan, units: int) -> Manifest:
    profile, claims = plan.profile, plan.profile.resource == DEVICE_CLASS
    cpus = 12 * units if profile.resource == GPU and units else 2
    amounts = {"cpu": str(cpus), "memory": f"{cpus * 6}Gi"} | (
        {profile.resource: str(units)} if units and not claims else {}
    )
    container = {
        "name": CONTAINER_NAMES.get(profile.kind, "main"),
        "resources": {"requests": amounts, "limits": amounts},
    }
    return {
        "schedulerName": "slotstream",
        "priority": PRIORITIES[profile.priority],
        "nodeSelector": {"slotstream/pool": profile.pool},
        "containers": [container],
        **({"resourceClaims": [{"name": "gpus", "resourceClaimTemplateName": plan.name}]} if claims else {}),
    }
