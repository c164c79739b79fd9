"""The file that `slotstream job` reads: a short spec, or a Kubeflow manifest."""

from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
import yaml

from streams.kube.kubeflow import LOGS_ANNOTATION
from streams.kubetypes.meta import Fields
from streams.training.manifests.frameworks import Manifest, MpiVersion, framework_of
from streams.training.manifests.generate import USER_ANNOTATION, created_together, plain_copy, roles_of
from streams.training.manifests.inputs import ValueSource, plain_variables
from streams.training.manifests.reconcile import OWNED_FIELDS
from streams.training.manifests.rules import check_text, require
from streams.training.manifests.spec import JobLogs, KFSpec
from streams.validation import InvalidKeyError, convert
from streams.yamlfile import parsed, read_bytes

_POLICY_FIELDS = ("backoffLimit", "activeDeadlineSeconds", "cleanPodPolicy", "ttlSecondsAfterFinished")
_BOOKKEEPING = (OWNED_FIELDS, LOGS_ANNOTATION, "kubectl.kubernetes.io/last-applied-configuration")


class JobFile(KFSpec, frozen=True):
    """A KFSpec, its name, and short settings that stand for parts of the pod templates."""

    kind: str = "pytorch"
    scheduler_name: str = ""
    version: Literal[1] = 1
    name: str = ""
    namespace: str = ""
    labels: dict[str, str] = {}
    mpi_version: MpiVersion = "v2beta1"
    """For `render`; `apply` asks the cluster."""
    workers: int | None = None
    min_workers: int | None = None
    max_workers: int | None = None
    ps: int | None = None
    chief: bool | None = None
    evaluators: int | None = None
    image: str = ""
    command: str | list[str] = []
    env: dict[str, str | ValueSource] = {}
    secrets: list[str] = []
    """Each `SECRET`, `SECRET:/PATH` or `VARIABLE=SECRET:KEY`."""
    gpus: Annotated[int, msgspec.Meta(ge=0)] | None = None
    gpu_resource: str = "nvidia.com/gpu"
    gpu_model: str = ""
    device_class: str = ""
    """A DRA DeviceClass. With one, the GPUs are claimed instead of requested as `gpu_resource`."""
    cpu: str | int | float | None = None
    memory: str | None = None
    shared_memory: str | None = None
    volumes: list[str] = []
    """Each `CLAIM:/PATH` or `CLAIM:/PATH:ro`."""
    template: dict[str, Any] = {}
    """The pod template of every role that has none of its own."""


class _Metadata(Fields):
    name: str = ""
    namespace: str = ""
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}


class _RunPolicy(Fields):
    scheduling_policy: dict[str, Any] = {}


class _Spec(Fields):
    run_policy: _RunPolicy | None = None


class _Manifest(Fields):
    api_version: str
    kind: str
    spec: _Spec
    metadata: _Metadata = msgspec.field(default_factory=_Metadata)


def read_job_file(path: Path) -> JobFile:
    content = read_bytes(path)
    with parsed(path, content) as document:
        check_text(convert(document, dict[str, Any]))
        if "apiVersion" in document:
            return from_manifest(document)
        if "env" in document:
            document["env"] = _variables_as_written(document["env"], content)
        return convert(document, JobFile)


def _variables_as_written(env: Any, content: bytes) -> Any:
    """Take a variable's text from the file. YAML would make 8 of `010`, 3.1 of `3.10` and true of `on`."""
    env, written = plain_variables(env), plain_variables(yaml.load(content, yaml.BaseLoader).get("env"))
    if not (isinstance(env, dict) and isinstance(written, dict)):
        return env
    return {
        name: value if isinstance(value, str | dict | list) else written.get(name, value)
        for name, value in env.items()
    }


def from_manifest(manifest: Manifest) -> JobFile:
    """Convert a Kubeflow manifest to the spec that generates it."""
    manifest = plain_copy(manifest, "the manifest", _Manifest)
    head = msgspec.convert(manifest, _Manifest)
    version = head.api_version.removeprefix("kubeflow.org/")
    framework = framework_of(head.kind, version if head.kind == "MPIJob" else "v1")
    require(head.api_version == framework.api_version, f"{framework.kind} is in {framework.api_version}")

    options = manifest["spec"]
    policy = options.pop("runPolicy", {})
    scheduling = policy.pop("schedulingPolicy", {})
    # Older operators had the policy's fields directly under `spec`.
    fields = {key: part.pop(key) for part in (options, policy) for key in _POLICY_FIELDS if key in part}
    fields |= {
        key: scheduling.pop(key) for key in ("queue", "priorityClass", "minAvailable") if key in scheduling
    }
    if rest := policy | ({"schedulingPolicy": scheduling} if scheduling else {}):
        options["runPolicy"] = rest
    annotations = head.metadata.annotations
    file = convert(
        {
            **fields,
            "kind": framework.name,
            "mpiVersion": framework.version,
            "name": head.metadata.name,
            "namespace": head.metadata.namespace,
            "labels": head.metadata.labels,
            "annotations": {key: each for key, each in annotations.items() if key not in _BOOKKEEPING},
            "user": annotations.get(USER_ANNOTATION, ""),
            "logs": _logs_of(annotations.get(LOGS_ANNOTATION, "{}")),
            "replicaSpecs": options.pop(framework.replica_field, {}),
            "options": options,
        },
        JobFile,
    )
    require(file.replica_specs, f"the {framework.kind} has no {framework.replica_field}")
    counts = {role: each.replicas or 0 for role, each in roles_of(framework, file.replica_specs).items()}
    # A minimum that means "all" must go on meaning that when a flag adds workers.
    if (file.min_available or 0) >= created_together(counts, file.options) and "elasticPolicy" not in options:
        return msgspec.structs.replace(file, min_available=None)
    return file


def _logs_of(annotation: str) -> JobLogs:
    path = ("metadata", "annotations", LOGS_ANNOTATION)
    try:
        return convert(msgspec.json.decode(annotation), JobLogs, path)
    except msgspec.DecodeError:
        raise InvalidKeyError(path, " must be JSON") from None
