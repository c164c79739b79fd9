"""Kind, roles, GPUs and phase of a job's manifest, whichever operator it is for."""

from typing import Any

import msgspec

from streams.errors import InvalidInputError
from streams.kube.gpu import GpuCatalog
from streams.kube.kubeflow import CONTAINER_NAMES, job_phase, main_container, read_training_job, template_gpus
from streams.kubetypes.kubeflow import KubeflowJob, PodTemplate
from streams.kubetypes.meta import Condition, Fields, KubeObject
from streams.kubetypes.pod import Container, Resources
from streams.messages.training import JobPhase, RoleSummary, TrainingSummary
from streams.training.manifests.frameworks import Manifest

_TRAINER = "node"
"""The name of a TrainJob's training role, and of its container."""
_VOLCANO_PHASES = {
    **dict.fromkeys(("Running", "Completing", "Terminating", "Aborting"), JobPhase.RUNNING),
    **dict.fromkeys(("Failed", "Terminated"), JobPhase.FAILED),
    "Completed": JobPhase.SUCCEEDED,
    "Restarting": JobPhase.RESTARTING,
    # Volcano's word for a job that was suspended and can be resumed.
    "Aborted": JobPhase.SUSPENDED,
}


class _Task(Fields):
    name: str = ""
    replicas: int = 0
    template: PodTemplate = msgspec.field(default_factory=PodTemplate)


class _BatchSpec(Fields):
    parallelism: int = 1
    template: PodTemplate = msgspec.field(default_factory=PodTemplate)


class _Batch(Fields):
    spec: _BatchSpec = msgspec.field(default_factory=_BatchSpec)


class _ReplicatedJob(Fields):
    name: str = ""
    replicas: int = 1
    template: _Batch = msgspec.field(default_factory=_Batch)


class _Trainer(Fields):
    num_nodes: int | None = None
    resources_per_node: Resources | None = None


class _Spec(Fields):
    """Volcano Job, JobSet and TrainJob share no field but `suspend`, so one shape reads them all."""

    suspend: bool = False
    tasks: list[_Task] = []
    replicated_jobs: list[_ReplicatedJob] = []
    trainer: _Trainer = msgspec.field(default_factory=_Trainer)


class _Activity(Fields):
    active: int = 0


class _State(Fields):
    phase: str = ""
    reason: str = ""


class _Status(Fields):
    conditions: list[Condition] = []
    jobs_status: list[_Activity] = []
    replicated_jobs_status: list[_Activity] = []
    state: _State | None = None


class _Job(KubeObject):
    spec: _Spec = msgspec.field(default_factory=_Spec)
    status: _Status = msgspec.field(default_factory=_Status)


class _JobSetTemplate(Fields):
    spec: _Spec = msgspec.field(default_factory=_Spec)


class _RuntimeSpec(Fields):
    ml_policy: _Trainer = msgspec.field(default_factory=_Trainer)
    template: _JobSetTemplate = msgspec.field(default_factory=_JobSetTemplate)


def summarize(manifest: Manifest, gpus: GpuCatalog, runtime: Manifest | None = None) -> TrainingSummary:
    """Summarize a job's manifest. `runtime` supplies the defaults of a TrainJob."""
    kind = manifest["kind"]
    try:
        if kind in CONTAINER_NAMES:
            watched = read_training_job(kind, msgspec.convert(manifest, KubeflowJob), gpus)
            return msgspec.convert(watched.summary, TrainingSummary)
        job = msgspec.convert(manifest, _Job)
        tasks = _train_job_tasks(job.spec.trainer, runtime) if kind == "TrainJob" else _tasks(job.spec)
    except msgspec.ValidationError as error:
        raise InvalidInputError(f"invalid {kind}: {error}") from None
    roles = [
        RoleSummary(
            task.name,
            task.replicas,
            float(template_gpus(task.template, gpus)),
            main_container((each.name for each in task.template.spec.containers), task.name),
        )
        for task in tasks
        if task.replicas
    ]
    phase, reason = _phase(job)
    return TrainingSummary(
        kind=kind,
        phase=phase,
        reason=reason,
        finished=phase.finished,
        created=job.metadata.creation_timestamp,
        roles=roles,
        gpus=sum(role.gpus * role.replicas for role in roles),
    )


def _tasks(spec: _Spec) -> list[_Task]:
    return spec.tasks or [
        _Task(each.name, each.replicas * each.template.spec.parallelism, each.template.spec.template)
        for each in spec.replicated_jobs
    ]


def _train_job_tasks(trainer: _Trainer, runtime: dict[str, Any] | None) -> list[_Task]:
    defaults = msgspec.convert((runtime or {}).get("spec", {}), _RuntimeSpec)
    tasks = _tasks(defaults.template.spec) or [_Task(_TRAINER)]
    for task in tasks:
        if task.name == _TRAINER:
            task.replicas = trainer.num_nodes or defaults.ml_policy.num_nodes or 1
            if trainer.resources_per_node:
                sidecars = [each for each in task.template.spec.containers if each.name != _TRAINER]
                task.template.spec.containers = [Container(_TRAINER, trainer.resources_per_node), *sidecars]
    return tasks


def _phase(job: _Job) -> tuple[JobPhase, str]:
    status = job.status
    if status.state:
        return _VOLCANO_PHASES.get(status.state.phase, JobPhase.CREATED), status.state.reason
    # These kinds have no Running condition.
    active = any(each.active for each in (*status.jobs_status, *status.replicated_jobs_status))
    running = [Condition("Running", "True")] if active else []
    return job_phase([*running, *status.conditions], suspend=job.spec.suspend)
