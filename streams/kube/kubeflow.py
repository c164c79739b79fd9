"""What the engine needs to know of a watched Kubeflow job."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any

import msgspec

from streams.kube.gpu import GpuCatalog
from streams.kube.identity import QUEUE
from streams.kube.requests import effective_request
from streams.kubetypes.kubeflow import KubeflowJob, PodTemplate
from streams.kubetypes.meta import Condition, Metadata
from streams.kubetypes.pod import Pod
from streams.messages.training import JobPhase, RoleSummary, TrainingSummary

ROLES = ("Master", "Launcher", "Worker", "PS", "Chief", "Evaluator")
"""In the order in which they are shown."""
CONTAINER_NAMES = {"PyTorchJob": "pytorch", "TFJob": "tensorflow", "MPIJob": "mpi"}
LOGS_ANNOTATION = "slotstream/logs"
MAX_LOGS_ANNOTATION = 8 * 1024

_ROLE_BY_LOWER_CASE = {role.lower(): role for role in ROLES}
_SUCCESS_IN_OTHER_KINDS = {"Complete": "Succeeded", "Completed": "Succeeded"}


@dataclass(frozen=True, slots=True)
class TrainingJob:
    min_members: int = 1
    """Its `minAvailable`, else the replicas that are created together."""
    late_members: int = 0
    """Pods made only once the others run, such as a waiting MPI launcher. No PodGroup may wait for them."""
    queue: str = ""
    priority_class: str = ""
    gpus: Fraction = Fraction(0)
    finished: bool = False
    summary: Mapping[str, Any] = field(default_factory=dict)
    """JSON for events and history: roles, phase and what log links need."""
    survives_eviction: bool = False
    """Its operator replaces an evicted pod, where others fail the job."""


def canonical_role(role: str) -> str:
    """Return a role's usual spelling. The operators accept any letter case."""
    return _ROLE_BY_LOWER_CASE.get(role.lower(), role)


def role_order(role: str) -> tuple[int, str]:
    role = canonical_role(role)
    return (ROLES.index(role) if role in ROLES else len(ROLES), role)


def default_replicas(kind: str, role: str) -> int:
    return 0 if (kind, role) == ("MPIJob", "Worker") else 1


def job_phase(conditions: Iterable[Condition], *, suspend: bool = False) -> tuple[JobPhase, str]:
    """Return the phase and its reason.

    The order of the conditions is ignored, because after a resume the last one is Suspended=False.
    """
    reasons = {
        _SUCCESS_IN_OTHER_KINDS.get(each.type, each.type): each.reason
        for each in conditions
        if each.status == "True"
    }
    if suspend:
        reasons.setdefault(JobPhase.SUSPENDED, "")
    return next(((phase, reasons[phase]) for phase in JobPhase if phase in reasons), (JobPhase.CREATED, ""))


def template_gpus(template: PodTemplate, gpus: GpuCatalog) -> Fraction:
    """Return the GPUs that one pod made from the template requests."""
    metadata = Metadata("", labels=template.metadata.labels, annotations=template.metadata.annotations)
    return gpus.request(Pod(metadata, template.spec), effective_request(template.spec)).nominal


def main_container(names: Iterable[str], preferred: str) -> str:
    names = list(names)
    return names[0] if names and preferred not in names else preferred


def read_training_job(kind: str, job: KubeflowJob, gpus: GpuCatalog) -> TrainingJob:
    """Read a Kubeflow job."""
    spec, policy = job.spec, job.spec.run_policy.scheduling_policy
    roles, templates, total_gpus = [], [], Fraction(0)
    for role, count, template in _roles(kind, job):
        each = template_gpus(template, gpus)
        names = (container.name for container in template.spec.containers)
        container = main_container(names, spec.main_container or CONTAINER_NAMES.get(kind, ""))
        roles.append(RoleSummary(role, count, float(each), container))
        templates.append(template)
        total_gpus += each * count

    replicas = sum(role.replicas for role in roles)
    launchers = sum(role.replicas for role in roles if role.role == "Launcher")
    waits = spec.launcher_creation_policy == "WaitForWorkersReady" and launchers < replicas
    late = launchers if waits else 0
    phase, reason = job_phase(job.status.conditions, suspend=spec.run_policy.suspend)
    logs = job.metadata.annotations.get(LOGS_ANNOTATION, "")
    summary = TrainingSummary(
        kind=kind,
        phase=phase,
        reason=reason,
        finished=phase.finished,
        created=job.metadata.creation_timestamp,
        completed=job.status.completion_time,
        roles=roles,
        gpus=float(total_gpus),
        # Only v2beta1 has these fields, and its CRD gives them defaults.
        launcher_is_job=bool(spec.launcher_creation_policy or spec.mpi_implementation),
        logs=logs[: MAX_LOGS_ANNOTATION + 1],
    )
    marks = [job.metadata.annotations, job.metadata.labels]
    marks += [keys for each in templates for keys in (each.metadata.annotations, each.metadata.labels)]
    queues = (keys.get(QUEUE, "") for keys in marks)
    classes = (template.spec.priority_class_name for template in templates)
    return TrainingJob(
        min_members=max(1, min(policy.min_available or replicas, replicas - late)),
        late_members=late,
        queue=policy.queue or next(filter(None, queues), ""),
        priority_class=policy.priority_class or next(filter(None, classes), ""),
        gpus=total_gpus,
        finished=phase.finished,
        summary=msgspec.to_builtins(summary),
        survives_eviction=summary.launcher_is_job
        or (
            kind == "PyTorchJob"
            and all(each.restart_policy != "Never" for each in spec.replica_specs.values())
        ),
    )


def _roles(kind: str, job: KubeflowJob) -> Iterable[tuple[str, int, PodTemplate]]:
    specs = job.spec.replica_specs
    for written in sorted(specs, key=role_order):
        role, spec = canonical_role(written), specs[written]
        count = default_replicas(kind, role) if spec.replicas is None else spec.replicas
        if count:
            yield role, count, spec.template
