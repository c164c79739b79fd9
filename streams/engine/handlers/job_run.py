"""A run of a job, from its submission to its end, and the events that tell of it."""

import zlib
from typing import Literal

from msgspec import Struct, field
from msgspec.structs import asdict

from streams.engine.handlers.job_spec import PodDeclaredSpec
from streams.engine.store import Stamp, StoredObject
from streams.kube.identity import Membership
from streams.kube.kubeflow import TrainingJob
from streams.messages.base import Message, encode
from streams.messages.events import Admitted, Description, Ending, Finished, Started, Submitted, Updated
from streams.model import JobInfo, PodGroupPhase
from streams.model.resource import CARD, GPUS
from streams.model.task import FAILED
from streams.scheduler.framework.recorder import EventRecorder
from streams.timestamps import format_time


class JobRun(Message):
    """What cannot be told from the pods that are left. Stored as a fact."""

    uid: str
    namespace: str
    name: str
    submitted: int
    user: str
    kind: str
    workload: str
    owner_uid: str = ""
    started: int = 0
    ended: int = 0
    had_pods: bool = False
    gpu_hours: float = 0
    successes: int = 0
    departed_successes: dict[str, int] = {}
    lost_member: bool = False
    trouble: Literal["", "failed", "preempted"] = ""
    described: tuple[str, str, int, int] | None = None
    """Queue, user, minimum and a checksum of the training summary, as last announced."""
    revision: int = 0
    admitted: bool = False
    announced_start: bool = False
    finished: bool = False


class JobState(Struct, eq=False):
    job: JobInfo
    stored: StoredObject
    run: JobRun
    declared: PodDeclaredSpec = field(default_factory=PodDeclaredSpec)
    training: TrainingJob | None = None
    labels: dict[str, str] | None = None
    member: Membership | None = None
    """These two are of its latest pod."""
    recovered_until: Stamp = (0, 0, 0)
    """A recovered run already includes what its pods did up to here."""


def announce_changes(state: JobState, recorder: EventRecorder, now: int) -> bool:
    """Publish what has happened to the run since the last call. True if anything has."""
    job, run, training = state.job, state.run, state.training
    before = len(recorder.events)
    described = (
        job.queue,
        job.user,
        job.min_available,
        zlib.crc32(encode(training.summary)) if training else 0,
    )
    if run.described is None:
        recorder.announce(Submitted, job, _description(state, recorder), "submitted")
    elif run.described != described and (not run.finished or run.described[3] != described[3] != 0):
        run.revision += 1
        recorder.announce(Updated, job, _description(state, recorder), f"updated/{run.revision}")
    run.described = described
    if run.finished:
        return len(recorder.events) > before
    if job.admitted and not run.admitted:
        run.admitted = True
        recorder.announce(Admitted, job, _description(state, recorder), "admitted")
    if run.started and not run.announced_start:
        run.announced_start = True
        recorder.announce(Started, job, _description(state, recorder), "started")
    if _is_over(state):
        run.finished = job.finished = True
        ending = Ending(
            **asdict(_description(state, recorder)),
            outcome=_outcome(state),
            finished=format_time(run.ended or now),
            gpu_hours=run.gpu_hours,
        )
        recorder.announce(Finished, job, ending, "finished")
    return len(recorder.events) > before


def _is_over(state: JobState) -> bool:
    if state.run.had_pods:
        return not state.job.unfinished_task_num()
    group = state.job.pod_group
    if state.training:
        return state.training.finished
    return group is None or group.phase is PodGroupPhase.COMPLETED


def _outcome(state: JobState) -> Literal["succeeded", "failed", "deleted", "preempted"]:
    job, run = state.job, state.run
    if not run.had_pods and (state.training or job.pod_group):
        # It ended before it was first seen.
        return "failed" if state.training and state.training.summary.get("phase") == "Failed" else "succeeded"
    trouble = run.trouble or ("failed" if job.count(FAILED) else "")
    if run.successes >= (job.min_available if trouble else 1):
        return "succeeded"
    return trouble or "deleted"


def _description(state: JobState, recorder: EventRecorder) -> Description:
    job, run, training = state.job, state.run, state.training
    return Description(
        **recorder.about(job),
        kind=run.kind,
        workload=run.workload,
        min_members=job.min_available,
        pods=len(job.tasks),
        gpus=float(training.gpus) if training else job.total_request.scalars.get(GPUS, 0) / CARD,
        priority=job.priority,
        submitted=format_time(run.submitted),
        started=format_time(run.started) if run.started else None,
        training=dict(training.summary) if training else None,
    )
