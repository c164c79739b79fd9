"""Publishes a job's lifecycle events: submitted, updated, admitted, started and finished."""

import zlib
from typing import Literal

from msgspec.structs import asdict

from streams.engine.handlers.job_state import JobState
from streams.engine.handlers.pod_requests import describe_requests
from streams.kube.workloads.sizes import pods_at_once
from streams.messages.base import encode
from streams.messages.events import Admitted, Description, Ending, Finished, Started, Submitted, Updated
from streams.model import PodGroupPhase
from streams.model.job_run import Announced
from streams.model.resource import CARD, GPUS
from streams.model.task import FAILED, RELEASING, SUCCEEDED
from streams.scheduler.framework.recorder import EventRecorder
from streams.timestamps import format_time


def announce_changes(state: JobState, recorder: EventRecorder, now: int) -> bool:
    """Publish an event for each change to the run since the last call. Returns True if there was any."""
    job, run, training = state.job, state.job.run, state.training
    if not recorder.reports:
        run.finished = run.finished or _has_finished(state)
        return False
    before = len(recorder.events)
    checksum = zlib.crc32(encode(training.summary)) if training else 0
    _note_size(state)
    # The size of a gang is estimated until its pods are all there. That of other jobs goes out as they start.
    estimated = job.min_available > 1 and not run.started and not training
    gpus = _size(state)[1] if estimated else run.announced.gpus if run.announced else 0.0
    current = Announced(job.queue, run.user, job.min_available, checksum, job.spared_because, gpus)
    if run.announced is None:
        recorder.emit(Submitted, job, _description(state, recorder), "submitted")
    elif run.announced != current and (not run.finished or run.announced.training_checksum != checksum != 0):
        # A finished run is updated only for its Kubeflow object, whose final phase comes after its pods end.
        run.revision += 1
        recorder.emit(Updated, job, _description(state, recorder), f"updated/{run.revision}")
    was_withdrawn = not training and run.announced and run.announced.training_checksum
    if run.failure == "failed" and (
        was_withdrawn or (training and training.summary.get("phase") == "Suspended")
    ):
        run.failure = ""  # Unless its verdict says otherwise, its controller had got over that pod's failure.
    run.announced = current
    verdict, run.verdict = run.verdict, state.verdict or run.verdict
    if training and training.finished:
        run.verdict = "failed" if training.summary.get("phase") == "Failed" else "succeeded"
    if run.finished:
        if run.verdict != verdict and run.announced_outcome not in ("", _outcome(state)):
            _announce_end(state, recorder, now, f"finished/{run.verdict}")
        return len(recorder.events) > before
    if job.admitted and not run.announced_admission:
        run.announced_admission = True
        recorder.emit(Admitted, job, _description(state, recorder), "admitted")
    if run.started and not run.announced_start:
        run.announced_start = True
        recorder.emit(Started, job, _description(state, recorder), "started")
    if _has_finished(state):
        run.finished = True
        _announce_end(state, recorder, now, "finished")
    return len(recorder.events) > before


def _announce_end(state: JobState, recorder: EventRecorder, now: int, key: str) -> None:
    run = state.job.run
    run.announced_outcome = outcome = _outcome(state)
    ending = Ending(
        **asdict(_description(state, recorder)),
        outcome=outcome,
        finished=format_time(run.ended or now),
        gpu_hours=run.gpu_hours,
    )
    recorder.emit(Finished, state.job, ending, key)


def _has_finished(state: JobState) -> bool:
    if state.job.run.had_pods:
        return not (state.job.unfinished_task_num() or state.expects_pods)
    group = state.job.pod_group
    if state.training:
        return state.training.finished
    return group is None or group.phase is PodGroupPhase.COMPLETED


def _outcome(state: JobState) -> Literal["succeeded", "failed", "deleted", "preempted"]:
    """Return the job's own verdict, or else what the count of its pods implies."""
    job, run = state.job, state.job.run
    if run.verdict:
        return "preempted" if (run.verdict, run.failure) == ("failed", "preempted") else run.verdict
    if not run.had_pods and job.pod_group:
        return "succeeded"  # It ended before it was first seen.
    # A bound pod's phase is not its outcome: a kubelet ends a deleted pod as Failed.
    failure = run.failure or ("failed" if any(not task.node_name for task in job.tasks_in(FAILED)) else "")
    if run.successes >= (job.min_available if failure else 1):
        return "succeeded"
    return failure or "deleted"


def _note_size(state: JobState) -> None:
    """Remember the most pods that the run has had at once, and their GPUs."""
    job, run = state.job, state.job.run
    pods = job.unfinished_task_num() - job.count(RELEASING)
    if pods > run.pods or (pods == run.pods and not run.started):
        units = job.total_request.scalars.get(GPUS, 0)
        units -= sum(task.resreq.get(GPUS) for task in job.tasks_in(SUCCEEDED, FAILED, RELEASING))
        run.pods, run.gpus = pods, units / CARD


def _size(state: JobState) -> tuple[int, float]:
    """Return the job's pods and GPUs. Pods yet to be made count as its objects state, or else as the average."""
    job, run = state.job, state.job.run
    if not run.pods:
        if state.stated_gpus and not job.tasks:
            return job.min_available, state.stated_gpus
        return len(job.tasks), job.total_request.scalars.get(GPUS, 0) / CARD
    expected = (
        pods_at_once(state.batch_job.spec) if state.batch_job else job.whole.members if job.whole else 0
    )
    pods = run.pods if run.finished else max(run.pods, job.min_available, expected)
    if pods > run.pods and state.stated_gpus:
        return pods, max(run.gpus, state.stated_gpus)
    return pods, run.gpus * pods / run.pods


def _description(state: JobState, recorder: EventRecorder) -> Description:
    job, run, training = state.job, state.job.run, state.training
    pods, gpus = _size(state)
    return Description(
        **recorder.about(job),
        kind=run.kind,
        workload=run.workload,
        min_members=job.min_available,
        pods=pods,
        gpus=float(training.gpus) if training else gpus,
        priority=job.priority,
        submitted=format_time(run.submitted),
        started=format_time(run.started) if run.started else None,
        training=dict(training.summary) if training else None,
        spared_because=job.spared_because,
        requests=describe_requests(job),
    )
