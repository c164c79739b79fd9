"""Combines what the cluster and the history know about a job into its status."""

from collections import Counter
from dataclasses import replace

from streams.kube.identity import QUEUE
from streams.kube.kubeflow import canonical_role
from streams.messages.base import Message
from streams.messages.training import JobPhase, RoleSummary, TrainingSummary
from streams.timestamps import format_time
from streams.training.conditions import JobCondition, common_condition_from_mpi
from streams.training.history import JobHistory
from streams.training.live import LiveJob
from streams.training.manifests.generate import USER_ANNOTATION
from streams.training.replicas import Replica, in_display_order
from streams.warehouse import Row

_PHASE_BY_STATE = {"waiting": JobPhase.CREATED, "running": JobPhase.RUNNING}
_PHASE_BY_OUTCOME = {"succeeded": JobPhase.SUCCEEDED, "failed": JobPhase.FAILED}


class RoleStatus(Message):
    role: str
    replicas: int
    gpus: float
    """For each replica."""
    active: int
    """Pods that are on a node and have not ended."""


class PodStatus(Message):
    pod: str
    role: str
    node: str
    gpus: float
    start: str | None
    end: str | None


class JobStatus(Message, kw_only=True):
    namespace: str
    name: str
    kind: str
    phase: str
    """A JobPhase; or Deleted or Preempted, where that is how the history saw it end."""
    reason: str
    user: str
    queue: str
    created: str | None
    roles: list[RoleStatus]
    gpus: float
    held_gpus: float
    holds_gpus_after_finishing: bool
    waiting: str
    """Why the scheduler has not placed it."""
    gpu_hours: float | None
    """Null without a history."""
    cost: float | None = None
    currency: str | None = None
    unpriced_gpu_hours: float | None = None
    conditions: list[JobCondition]
    pods: list[PodStatus]


def known_replicas(live: LiveJob | None, history: JobHistory | None) -> list[Replica]:
    """Merge live and stored replicas.

    The cluster is fresher, but only the history has deleted pods and physical GPUs.
    """
    replicas = {each.uid: each for each in history.replicas} if history else {}
    for each in live.replicas if live else ():
        stored = replicas.get(each.uid)
        replicas[each.uid] = replace(each, gpus=stored.gpus, end=stored.end or each.end) if stored else each
    return in_display_order(replicas.values())


def known_summary(live: LiveJob | None, history: JobHistory | None) -> TrainingSummary | None:
    return live.summary if live else history.summary if history else None


def job_status(namespace: str, name: str, live: LiveJob | None, history: JobHistory | None) -> JobStatus:
    replicas, run = known_replicas(live, history), history.latest if history else {}
    summary = known_summary(live, history) or _summary_of_pods(run, replicas)
    present = {each.uid for each in (live.replicas if live else replicas)}
    active = [each for each in replicas if each.node and each.end is None and each.uid in present]
    active_by_role = Counter(each.role for each in active)
    held = sum(each.gpus for each in active)
    manifest = live.manifest if live else {}
    annotations = manifest.get("metadata", {}).get("annotations", {})
    ended = "" if live or summary.finished else run["outcome"]
    return JobStatus(
        namespace=namespace,
        name=name,
        kind=summary.kind,
        phase=ended.capitalize() or summary.phase.value,
        reason="" if ended else summary.reason,
        user=run.get("user") or annotations.get(USER_ANNOTATION, ""),
        queue=run.get("queue") or annotations.get(QUEUE, ""),
        created=summary.created,
        roles=[
            RoleStatus(each.role, each.replicas, each.gpus, active_by_role[canonical_role(each.role)])
            for each in summary.roles
        ],
        gpus=summary.gpus,
        held_gpus=held,
        holds_gpus_after_finishing=summary.finished and held > 0,
        waiting=run["waiting_message"] if run.get("state") == "waiting" and not active else "",
        gpu_hours=history.gpu_hours if history else None,
        conditions=[
            common_condition_from_mpi(each)
            for each in manifest.get("status", {}).get("conditions", ())
            if "type" in each
        ],
        pods=[
            PodStatus(
                each.pod, each.role, each.node, each.gpus, _time(each.start, each), _time(each.end, each)
            )
            for each in replicas
        ],
    )


def _time(instant: int | None, replica: Replica) -> str | None:
    return format_time(instant) if instant is not None and replica.node else None


def _summary_of_pods(run: Row, replicas: list[Replica]) -> TrainingSummary:
    """Summarize a job from its pods, which is all that the history has of kinds that are not watched."""
    counts = Counter((each.role, each.gpus, each.container) for each in replicas)
    phase = _PHASE_BY_OUTCOME.get(run["outcome"]) or _PHASE_BY_STATE.get(run["state"], JobPhase.RUNNING)
    return TrainingSummary(
        kind=run["kind"],
        phase=phase,
        finished=phase.finished,
        created=format_time(run["submitted_ms"]),
        roles=[
            RoleSummary(role, count, gpus, container) for (role, gpus, container), count in counts.items()
        ],
        gpus=run["gpus"],
    )
