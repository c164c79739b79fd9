"""From one spec to a PyTorchJob, TFJob or MPIJob whose pods form one gang."""

from collections.abc import Mapping
from typing import Any

import msgspec

from streams.errors import InvalidInputError
from streams.kube.identity import GANG, GANG_SIZE, QUEUE, TOPOLOGY
from streams.kube.kubeflow import LOGS_ANNOTATION, canonical_role, default_replicas
from streams.kube.shapes import TIME_LIMIT
from streams.kubetypes.kubeflow import PodTemplate, RunPolicy
from streams.training.manifests import rules
from streams.training.manifests.frameworks import (
    PYTORCH,
    TENSORFLOW,
    Framework,
    Manifest,
    MpiVersion,
    framework_of,
)
from streams.training.manifests.reconcile import record_owned_fields
from streams.training.manifests.spec import JobLogs, KFSpec, ReplicaSpec
from streams.validation import InvalidKeyError, convert

USER_ANNOTATION = "slotstream/user"


def generate_pytorch_job(name: str, namespace: str, labels: Mapping[str, str], spec: KFSpec) -> Manifest:
    return _generate(PYTORCH, name, namespace, labels, spec)


def generate_tf_job(name: str, namespace: str, labels: Mapping[str, str], spec: KFSpec) -> Manifest:
    return _generate(TENSORFLOW, name, namespace, labels, spec)


def generate_mpi_job(
    name: str, namespace: str, labels: Mapping[str, str], spec: KFSpec, version: MpiVersion = "v2beta1"
) -> Manifest:
    return _generate(framework_of("mpi", version), name, namespace, labels, spec)


def generate_job(
    name: str, namespace: str, labels: Mapping[str, str], spec: KFSpec, mpi_version: MpiVersion = "v2beta1"
) -> Manifest:
    """Generate the job of the spec's kind. Raises InvalidInputError with the rule that the spec breaks."""
    match framework_of(spec.kind).name:
        case "pytorch":
            return generate_pytorch_job(name, namespace, labels, spec)
        case "tensorflow":
            return generate_tf_job(name, namespace, labels, spec)
        case _:
            return generate_mpi_job(name, namespace, labels, spec, mpi_version)


def _generate(
    framework: Framework, name: str, namespace: str, labels: Mapping[str, str], spec: KFSpec
) -> Manifest:
    rules.require(
        framework_of(spec.kind).kind == framework.kind, f"a {spec.kind} spec cannot make a {framework.kind}"
    )
    roles = roles_of(framework, spec.replica_specs)
    counts = {role: each.replicas for role, each in roles.items() if each.replicas}
    rules.check_counts(framework, counts, spec)
    rules.check_name(name, counts)
    rules.check_namespace(namespace)
    rules.check_policy(framework, spec)

    gang_size = _gang_size(counts, spec)
    annotations = spec.annotations | _present(
        {
            USER_ANNOTATION: spec.user,
            QUEUE: spec.queue,
            TOPOLOGY: spec.topology,
            # Lets the job run on nodes reserved for a larger one, as it will be gone in time.
            TIME_LIMIT: f"{spec.active_deadline_seconds}s" if spec.active_deadline_seconds else "",
        }
    )
    # An operator with gang scheduling off makes no PodGroup, so the pods' annotations declare the gang.
    gang = {GANG: name, GANG_SIZE: str(gang_size)}
    replicas = {role: _replicas(role, roles[role], labels, annotations | gang, spec) for role in counts}
    for role, each in replicas.items():
        rules.check_replicas(framework, role, each, spec)

    if spec.logs != JobLogs():
        annotations[LOGS_ANNOTATION] = msgspec.json.encode(spec.logs).decode()
    options = plain_copy(spec.options, "options")
    run_policy = _run_policy(options.pop("runPolicy", {}), spec, gang_size)
    job = {
        "apiVersion": framework.api_version,
        "kind": framework.kind,
        "metadata": {
            "name": name,
            "namespace": namespace,
            "labels": dict(labels),
            "annotations": annotations,
        },
        "spec": {**options, "runPolicy": run_policy, framework.replica_field: replicas},
    }
    record_owned_fields(job)
    return job


def roles_of(framework: Framework, replica_specs: Mapping[str, ReplicaSpec]) -> dict[str, ReplicaSpec]:
    """The roles under the operator's names and in its order, each with its replica count filled in."""
    roles: dict[str, ReplicaSpec] = {}
    for written, each in replica_specs.items():
        role = canonical_role(written)
        count = default_replicas(framework.kind, role) if each.replicas is None else each.replicas
        if not count and role not in framework.roles:
            continue
        rules.check_role(framework, role, count)
        rules.require(role not in roles, f"the role {role} is given twice")
        roles[role] = msgspec.structs.replace(each, replicas=count)
    return {role: roles[role] for role in framework.roles if role in roles}


def plain_copy(document: Mapping[str, Any], where: str, shape: type = dict) -> Manifest:
    """Copy a document as plain JSON, and check it against `shape`.

    Parts that YAML aliases share are copied apart, and nulls are dropped as the API server would drop them.
    """
    try:
        copy: Manifest = _without_nulls(msgspec.to_builtins(document, str_keys=True))
        convert(copy, shape)
    except (InvalidKeyError, TypeError) as error:
        raise InvalidInputError(f"{where}: {error}") from None
    return copy


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nulls(each) for key, each in value.items() if each is not None}
    return [_without_nulls(each) for each in value] if isinstance(value, list | tuple) else value


def created_together(counts: Mapping[str, int], options: Mapping[str, Any]) -> int:
    """Count the pods that the operator creates at once.

    A launcher that waits for ready workers is not counted, or the gang would never be complete.
    """
    waits = options.get("launcherCreationPolicy") == "WaitForWorkersReady" and counts.get("Worker")
    return sum(counts.values()) - (1 if waits else 0)


def _gang_size(counts: Mapping[str, int], spec: KFSpec) -> int:
    together = created_together(counts, spec.options)
    if spec.min_available is not None:
        rules.require(
            1 <= spec.min_available <= together,
            f"minAvailable must be 1 to {together}, the number of pods that are created together",
        )
        return spec.min_available
    if "elasticPolicy" in spec.options:
        return rules.elastic_range(spec, counts["Worker"])[0] + counts.get("Master", 0)
    return together


def _replicas(
    role: str, replicas: ReplicaSpec, labels: Mapping[str, str], annotations: dict[str, str], spec: KFSpec
) -> Manifest:
    template = plain_copy(replicas.template, f"the template of {role}", PodTemplate)
    metadata, pod = template.pop("metadata", {}), template.pop("spec", {})
    rules.require(not template, f"the template of {role} has metadata and spec, not {', '.join(template)}")
    metadata["labels"] = {**metadata.get("labels", {}), **labels}
    metadata["annotations"] = {**metadata.get("annotations", {}), **annotations}
    rules.check_metadata(metadata["labels"], metadata["annotations"])
    labelled = metadata["labels"].get(USER_ANNOTATION, spec.user)
    rules.require(not spec.user or labelled == spec.user, f"the user is both {spec.user!r} and {labelled!r}")
    pod |= _present({"schedulerName": spec.scheduler_name, "priorityClassName": spec.priority_class})
    return _present(
        {
            "replicas": replicas.replicas,
            "restartPolicy": replicas.restart_policy,
            "template": {"metadata": _present(metadata), "spec": pod},
        }
    )


def _run_policy(given: Any, spec: KFSpec, gang_size: int) -> Manifest:
    policy = plain_copy(given, "runPolicy", RunPolicy)
    scheduling = {"minAvailable": gang_size, "queue": spec.queue, "priorityClass": spec.priority_class}
    return policy | _present(
        {
            "backoffLimit": spec.backoff_limit,
            "activeDeadlineSeconds": spec.active_deadline_seconds,
            "cleanPodPolicy": spec.clean_pod_policy,
            "ttlSecondsAfterFinished": spec.ttl_seconds_after_finished,
            "schedulingPolicy": policy.get("schedulingPolicy", {}) | _present(scheduling),
        }
    )


def _present(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Drop the fields that are None or empty. Zero is kept."""
    return {key: value for key, value in fields.items() if value not in (None, "", {})}
