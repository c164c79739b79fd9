"""Expands a job file's short settings, and the flags that override them, into a KFSpec."""

import math
from collections.abc import Collection, Mapping
from typing import Any

import msgspec
from msgspec.structs import replace

from streams.kube.quantity import parse_quantity
from streams.kube.shapes import GPU_MODEL
from streams.kubetypes.kubeflow import PodTemplate
from streams.training.manifests.device_claims import claim_devices, claimed_devices
from streams.training.manifests.frameworks import PYTORCH, Framework, Manifest, framework_of
from streams.training.manifests.generate import plain_copy, roles_of
from streams.training.manifests.inputs import read_secrets, read_volumes, variable
from streams.training.manifests.jobfile import JobFile
from streams.training.manifests.rules import require
from streams.training.manifests.spec import KFSpec, ReplicaSpec

_GPU_ROLES = ("Master", "Chief", "Worker")


class _Resources(msgspec.Struct):
    claims: list[dict[str, Any]] = []


class _Lists(msgspec.Struct, rename="camel"):
    """The parts of a container that short settings add to."""

    env: list[dict[str, Any]] = []
    env_from: list[dict[str, Any]] = []
    volume_mounts: list[dict[str, Any]] = []
    resources: _Resources | None = None


class _Pod(msgspec.Struct):
    containers: list[_Lists] = []


class _Template(msgspec.Struct):
    spec: _Pod | None = None


def expand(file: JobFile, flags: Mapping[str, Any], scheduler_name: str) -> KFSpec:
    """Build the full spec. The file's short settings fill gaps in the templates, and `flags` override both."""
    merged = {
        field: getattr(file, field) | flags[field] for field in ("env", "annotations") if field in flags
    }
    file = replace(file, **{**flags, **merged})
    framework = framework_of(file.kind)
    overriding = {*flags, *(f"env {name}" for name in flags.get("env", ()))}
    roles = {
        role: replace(
            each, template=_template(framework, role, each.template or file.template, file, overriding)
        )
        for role, each in _roles(framework, file).items()
    }
    require(
        not {"device_class", "gpu_resource"} <= overriding, "give --device-class or --gpu-resource, not both"
    )
    require(
        not file.device_class
        or file.gpus is not None
        or any(claimed_devices(each.template["spec"])[1] for each in roles.values()),
        "a device class needs a number of devices: give --gpus",
    )
    require(
        not file.gpu_model or any(map(_names_a_model, roles.values())),
        "a GPU model needs a number of GPUs: give --gpus",
    )
    in_templates = (each.template["spec"].get("schedulerName") for each in roles.values())
    fields = {field: getattr(file, field) for field in KFSpec.__struct_fields__}
    return replace(
        KFSpec(**fields),
        replica_specs=roles,
        options=_options(framework, file, roles, overriding),
        scheduler_name=file.scheduler_name or next(filter(None, in_templates), scheduler_name),
    )


def _names_a_model(replicas: ReplicaSpec) -> bool:
    return GPU_MODEL in replicas.template.get("metadata", {}).get("annotations", {})


def _is_elastic(file: JobFile) -> bool:
    return file.min_workers is not None or file.max_workers is not None or "elasticPolicy" in file.options


def _roles(framework: Framework, file: JobFile) -> dict[str, ReplicaSpec]:
    roles = roles_of(framework, file.replica_specs)
    if not file.replica_specs:
        roles["Worker"] = ReplicaSpec(file.min_workers or 1)
        if "Launcher" in framework.roles:
            roles["Launcher"] = ReplicaSpec(1)
        elif framework is PYTORCH and not _is_elastic(file):
            # A Master trains too, so alone it is a job of one pod.
            roles = {"Master": ReplicaSpec(1)}
    counts = {"Worker": file.workers, "PS": file.ps, "Chief": file.chief, "Evaluator": file.evaluators}
    for role, count in counts.items():
        if count is not None:
            roles[role] = replace(roles.get(role, ReplicaSpec()), replicas=int(count))
    return roles_of(framework, roles)


def _options(
    framework: Framework, file: JobFile, roles: Mapping[str, ReplicaSpec], overriding: Collection[str]
) -> dict[str, Any]:
    options = dict(file.options)
    if framework.name == "mpi" and file.gpus and ("gpus" in overriding or "slotsPerWorker" not in options):
        options["slotsPerWorker"] = file.gpus
    if file.min_workers is not None or file.max_workers is not None:
        require(framework is PYTORCH, "minWorkers and maxWorkers are for elastic PyTorch jobs")
        workers = roles.get("Worker", ReplicaSpec(0)).replicas
        bounds = {"minReplicas": file.min_workers, "maxReplicas": file.max_workers}
        options["elasticPolicy"] = {
            "rdzvBackend": "c10d",
            **dict.fromkeys(bounds, workers),
            **plain_copy(options.get("elasticPolicy", {}), "elasticPolicy"),
            **{key: bound for key, bound in bounds.items() if bound is not None},
        }
    return options


def _template(
    framework: Framework, role: str, given: Manifest, file: JobFile, overriding: Collection[str]
) -> Manifest:
    where = f"the template of {role}"
    template = plain_copy(plain_copy(given, where, PodTemplate), where, _Template)
    pod = template.setdefault("spec", {})
    containers = pod["containers"] = pod.get("containers") or [{"name": framework.container}]
    main = file.options.get("mainContainer", framework.container)
    container = next((each for each in containers if each.get("name") == main), containers[0])
    container.setdefault("name", framework.container)

    if file.image and ("image" in overriding or "image" not in container):
        container["image"] = file.image
    # MPI workers only wait for the launcher's command to reach them.
    runs_command = framework.name != "mpi" or role == "Launcher"
    if (
        file.command
        and runs_command
        and ("command" in overriding or not {"command", "args"} & set(container))
    ):
        container["command"] = ["sh", "-c", file.command] if isinstance(file.command, str) else file.command
        container.pop("args", None)
    _set_inputs(pod, container, file, overriding)
    if role != "Launcher":
        _set_resource(container, "cpu", file.cpu, "cpu" in overriding)
        _set_resource(container, "memory", file.memory, "memory" in overriding)
    if role in _GPU_ROLES:
        _set_gpus(pod, container, file, overriding)
    if file.gpu_model and _asks_for_gpus(template):
        annotations = template.setdefault("metadata", {}).setdefault("annotations", {})
        if "gpu_model" in overriding or GPU_MODEL not in annotations:
            annotations[GPU_MODEL] = file.gpu_model
    return template


def _asks_for_gpus(template: Manifest) -> bool:
    return bool(template["spec"].get("resourceClaims")) or any(
        "/" in name
        for each in template["spec"]["containers"]
        for name in each.get("resources", {}).get("limits", ())
    )


def _set_inputs(pod: Manifest, container: Manifest, file: JobFile, overriding: Collection[str]) -> None:
    secrets = read_secrets(file.secrets)
    for name, value in file.env.items():
        _put(container, "env", variable(name, value), "name", f"env {name}" in overriding)
    for name, source in secrets.variables.items():
        _put(container, "env", variable(name, source), "name", f"env {name}" not in overriding)
    for name in secrets.whole:
        _put(container, "envFrom", {"secretRef": {"name": name}}, "secretRef", False)
    for volume, mount in (*read_volumes(file.volumes, file.shared_memory), *secrets.mounts):
        _put(pod, "volumes", volume, "name", True)
        _put(container, "volumeMounts", mount, "mountPath", True)


def _set_gpus(pod: Manifest, container: Manifest, file: JobFile, overriding: Collection[str]) -> None:
    device_class, claimed = claimed_devices(pod)
    if "device_class" in overriding or not device_class:
        device_class = file.device_class
    if "gpu_resource" in overriding and claimed:
        claim_devices(pod, container, device_class, 0)
    if "gpu_resource" in overriding or not device_class:
        _set_resource(container, file.gpu_resource, _count(file, claimed, overriding), "gpus" in overriding)
        return
    limit = container.get("resources", {}).get("limits", {}).get(file.gpu_resource, 0)
    count = _count(file, claimed or math.ceil(parse_quantity(limit)), overriding)
    _set_resource(container, file.gpu_resource, 0, override=True)
    claim_devices(pod, container, device_class, count or 0)


def _count(file: JobFile, in_template: int, overriding: Collection[str]) -> int | None:
    return in_template if in_template and "gpus" not in overriding else file.gpus


def _put(parent: Manifest, field: str, item: Manifest, key: str, override: bool) -> None:
    items = parent.setdefault(field, [])
    place = next((index for index, each in enumerate(items) if each.get(key) == item[key]), None)
    if place is None:
        items.append(item)
    elif override:
        items[place] = item


def _set_resource(container: Manifest, resource: str, amount: str | float | None, override: bool) -> None:
    parts = container.get("resources", {})
    given = any(resource in parts.get(part, {}) for part in ("requests", "limits"))
    if amount is None or (given and not override):
        return
    for part in ("requests", "limits"):
        if amount:
            container.setdefault("resources", {}).setdefault(part, {})[resource] = str(amount)
        else:
            parts.get(part, {}).pop(resource, None)
