"""Tells people why jobs wait: an event when the reason changes, and each queue's line on request."""

import heapq
from dataclasses import replace
from typing import NamedTuple
from weakref import WeakKeyDictionary

from streams.messages.events import Wait, Waiting
from streams.messages.records import Waiter
from streams.model import JobInfo, TaskInfo
from streams.model.resource import CARD, GPUS
from streams.scheduler.framework.fit_cache import FitCache
from streams.scheduler.framework.recorder import EventRecorder
from streams.scheduler.framework.wakeups import Wakeups
from streams.scheduler.pending.request import Blocker, PodSetRequest
from streams.scheduler.pending.scheduling_queue import EquivalenceClass, SchedulingQueue
from streams.scheduler.placement.attempt import Attempt
from streams.scheduler.reservation.planner import ReservationPlanner
from streams.scheduler.reservation.reservations import Reservations
from streams.scheduler.status.diagnosis import Diagnosis, diagnose
from streams.scheduler.status.updater import StatusUpdater
from streams.timestamps import format_time

LINE_LENGTH = 100


class _Diagnosed(NamedTuple):
    generation: int
    job: JobInfo
    diagnosis: Diagnosis


class PendingReporter:
    def __init__(
        self,
        fits: FitCache,
        pending: SchedulingQueue,
        reservations: Reservations,
        planner: ReservationPlanner,
        statuses: StatusUpdater,
        recorder: EventRecorder,
        wakeups: Wakeups,
    ) -> None:
        self._fits = fits
        self._pending = pending
        self._reservations = reservations
        self._planner = planner
        self._statuses = statuses
        self._recorder = recorder
        self._wakeups = wakeups
        self._reported: dict[str, tuple[str, str]] = {}
        """By job key, the run's UID and the reason last published."""
        self._diagnosed: WeakKeyDictionary[EquivalenceClass, _Diagnosed] = WeakKeyDictionary()

    @property
    def count(self) -> int:
        return len(self._reported)

    def note_requeued(self, job: JobInfo, blocked: dict[Blocker, list[TaskInfo]]) -> None:
        """Report a job's blocked pods, or forget the job if nothing of it waits."""
        has_requests = job.key in self._pending.requests
        if not blocked and not has_requests:
            self._reported.pop(job.key, None)
            job.job_fit_errors, job.nodes_fit_errors, job.nodes_fit_delta = "", {}, {}
            self._statuses.forget_pods(job)
        for index, (blocker, tasks) in enumerate(blocked.items()):
            self._report(job, tasks, Diagnosis(*blocker), speaks_for_job=not has_requests and not index)

    def report(self) -> None:
        """Report the requests that have failed for a new reason."""
        pending = self._pending
        classes, pending.unreported = pending.unreported, {}
        for equivalents in classes:
            if equivalents.slot is None:
                continue
            requests, equivalents.unreported, reason = equivalents.unreported, {}, equivalents.reason
            for request in requests:
                job = request.job
                speaks = pending.requests[job.key][0] is request and self._reported.get(job.key) != (
                    job.uid,
                    reason,
                )
                if speaks or self._statuses.outdated(job, request.tasks, reason):
                    self._report(job, request.tasks, self._diagnosis(request), speaks_for_job=speaks)

    def line(self, queue: str) -> list[Waiter]:
        """Return the first jobs of a queue in the order in which they are tried, then its blocked jobs."""
        policy = self._fits.policy
        heads = [
            entry
            for equivalents in self._pending.classes.values()
            if equivalents.reason and equivalents.sample.job.queue == queue
            for sub_queue in equivalents.sub_queues.values()
            for entry in heapq.nsmallest(LINE_LENGTH, sub_queue.current())
        ]
        waiters: dict[str, Waiter] = {}
        for *_, request in heapq.nsmallest(
            LINE_LENGTH,
            heads,
            key=lambda entry: (not entry[3].is_repair, policy.job_key(entry[3].job), entry[1]),
        ):
            if request.job.uid not in waiters:
                waiters[request.job.uid] = _waiter(request.job, self._diagnosis(request))
        for job, blocker in self._pending.blocked.values():
            if len(waiters) >= LINE_LENGTH:
                break
            if job.queue == queue:
                waiters.setdefault(job.uid, _waiter(job, Diagnosis(*blocker)))
        return list(waiters.values())

    def _diagnosis(self, request: PodSetRequest) -> Diagnosis:
        """Diagnose the request's whole class at once. The expected start holds only for the first of the class."""
        equivalents, generation = self._pending.class_of(request), self._wakeups.generation
        known = self._diagnosed.get(equivalents)
        if known is None or (known.generation, known.diagnosis.reason) != (generation, equivalents.reason):
            first = min(
                (each.first for each in equivalents.sub_queues.values()), key=lambda entry: entry[:3]
            )[3]
            attempt = Attempt(self._fits, first, self._reservations.ahead_of(first))
            diagnosis = diagnose(attempt, equivalents.reason, self._planner)
            known = self._diagnosed[equivalents] = _Diagnosed(generation, first.job, diagnosis)
        if known.job is request.job or known.diagnosis.expected_start is None:
            return known.diagnosis
        return replace(known.diagnosis, expected_start=None)

    def _report(self, job: JobInfo, tasks: list[TaskInfo], why: Diagnosis, *, speaks_for_job: bool) -> None:
        self._statuses.update_pods(job, tasks, why.reason, why.message)
        if not speaks_for_job or self._reported.get(job.key) == (job.uid, why.reason):
            return
        self._reported[job.key] = (job.uid, why.reason)
        job.job_fit_errors, job.nodes_fit_delta = why.message, why.closest
        job.nodes_fit_errors = {tasks[0].uid: why.errors} if tasks and why.usable_nodes else {}
        wait = Wait(
            **self._recorder.about(job),
            reason=str(why.reason),
            message=why.message,
            nodes=why.errors.counts(),
            expected_start=None if why.expected_start is None else format_time(why.expected_start),
            usable_nodes=why.usable_nodes,
            shortfalls=why.shortfalls,
        )
        self._recorder.emit(Waiting, job, wait)
        self._statuses.note_wait(job, why.reason)


def _waiter(job: JobInfo, why: Diagnosis) -> Waiter:
    return Waiter(
        job.uid,
        str(why.reason),
        why.message,
        why.errors.counts(),
        why.usable_nodes,
        why.shortfalls,
        why.expected_start,
        len(job.tasks),
        job.total_request.get(GPUS) / CARD,
    )
