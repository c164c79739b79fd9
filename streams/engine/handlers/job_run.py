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
    fact: StoredObject
    run: JobRun
    hints: PodDeclaredSpec = field(default_factory=PodDeclaredSpec)
    training: TrainingJob | None = None
    labels: dict[str, str] | None = None
    member: Membership | None = None
    """These two are of its latest pod."""
    counted_until: Stamp = (0, 0, 0)
    """A recovered run already includes what its pods did up to here."""


def announce_changes(entry: JobState, outbox: EventRecorder, now: int) -> bool:
    """Publish what has happened to the run since the last call. True if anything has."""
    job, run, training = entry.job, entry.run, entry.training
    before = len(outbox.events)
    described = (
        job.queue,
        job.user,
        job.min_available,
        zlib.crc32(encode(training.summary)) if training else 0,
    )
    if run.described is None:
        outbox.announce(Submitted, job, _description(entry, outbox), "submitted")
    elif run.described != described and (not run.finished or run.described[3] != described[3] != 0):
        run.revision += 1
        outbox.announce(Updated, job, _description(entry, outbox), f"updated/{run.revision}")
    run.described = described
    if run.finished:
        return len(outbox.events) > before
    if job.admitted and not run.admitted:
        run.admitted = True
        outbox.announce(Admitted, job, _description(entry, outbox), "admitted")
    if run.started and not run.announced_start:
        run.announced_start = True
        outbox.announce(Started, job, _description(entry, outbox), "started")
    if _is_over(entry):
        run.finished = job.finished = True
        ending = Ending(
            **asdict(_description(entry, outbox)),
            outcome=_outcome(entry),
            finished=format_time(run.ended or now),
            gpu_hours=run.gpu_hours,
        )
        outbox.announce(Finished, job, ending, "finished")
    return len(outbox.events) > before


def _is_over(entry: JobState) -> bool:
    if entry.run.had_pods:
        return not entry.job.unfinished_task_num()
    group = entry.job.pod_group
    if entry.training:
        return entry.training.finished
    return group is None or group.phase is PodGroupPhase.COMPLETED


def _outcome(entry: JobState) -> Literal["succeeded", "failed", "deleted", "preempted"]:
    job, run = entry.job, entry.run
    if not run.had_pods and (entry.training or job.pod_group):
        # It ended before it was first seen.
        return "failed" if entry.training and entry.training.summary.get("phase") == "Failed" else "succeeded"
    trouble = run.trouble or ("failed" if job.count(FAILED) else "")
    if run.successes >= (job.min_available if trouble else 1):
        return "succeeded"
    return trouble or "deleted"


def _description(entry: JobState, outbox: EventRecorder) -> Description:
    job, run, training = entry.job, entry.run, entry.training
    return Description(
        **outbox.about(job),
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
