"""Tells people why jobs wait: an event when the reason changes, and each queue's line on request."""

import heapq
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from weakref import WeakKeyDictionary

from streams.messages.events import Wait, Waiting
from streams.messages.records import Waiter
from streams.model import JobInfo, TaskInfo
from streams.model.resource import CARD, GPUS
from streams.scheduler.entitlement.entitlement import Entitlement
from streams.scheduler.framework.fit_cache import FitCache
from streams.scheduler.framework.reasons import NoEviction, Reason
from streams.scheduler.framework.recorder import EventRecorder
from streams.scheduler.framework.wakeups import Wakeups
from streams.scheduler.pending.request import Blocker, PodSetRequest
from streams.scheduler.pending.scheduling_queue import Entry, EquivalenceClass, SchedulingQueue
from streams.scheduler.placement.attempt import Attempt
from streams.scheduler.reservation.planner import ReservationPlanner
from streams.scheduler.reservation.reservations import Reservations
from streams.scheduler.status.diagnosis import Diagnosis, describe_claim, diagnose
from streams.scheduler.status.start_times import StartTimes
from streams.scheduler.status.updater import StatusUpdater
from streams.timestamps import MINUTE, format_time

LINE_LENGTH = 100
_EXPLAINS_EVICTION = (Reason.NOT_ENOUGH_RESOURCES, Reason.NO_MATCHING_NODES)


@dataclass(slots=True)
class _Diagnosed:
    generation: int
    diagnosis: Diagnosis
    reported_cause: tuple[object, ...]
    reviewed: tuple[int, int]
    """The time and the position in the log of nodes at which its cause was last compared."""


@dataclass(kw_only=True, slots=True)
class PendingReporter:
    fits: FitCache
    queues: Entitlement
    pending: SchedulingQueue
    reservations: Reservations
    planner: ReservationPlanner
    statuses: StatusUpdater
    recorder: EventRecorder
    wakeups: Wakeups
    no_eviction: Callable[[EquivalenceClass], NoEviction | None]
    _reported: dict[str, tuple[str, str]] = field(default_factory=dict)
    """By job key, the run's UID and the reason last published."""
    _diagnosed: WeakKeyDictionary[EquivalenceClass, _Diagnosed] = field(default_factory=WeakKeyDictionary)
    _start_times: tuple[int, StartTimes] | None = None

    @property
    def count(self) -> int:
        return len(self._reported)

    def note_requeued(self, job: JobInfo, blocked: dict[Blocker, list[TaskInfo]]) -> None:
        """Report a job's blocked pods, or forget the job if nothing of it waits."""
        has_requests = job.key in self.pending.requests
        if not blocked and not has_requests:
            self._reported.pop(job.key, None)
            job.job_fit_errors, job.nodes_fit_errors, job.nodes_fit_delta = "", {}, {}
            self.statuses.forget_pods(job)
        for index, (blocker, tasks) in enumerate(blocked.items()):
            self._report(job, tasks, Diagnosis(*blocker), speaks_for_job=not has_requests and not index)

    def report(self) -> None:
        """Report the requests that have failed for a new reason, or for the same one with a new cause."""
        pending = self.pending
        classes, pending.unreported, self._start_times = pending.unreported, {}, None
        for equivalents in classes:
            if equivalents.slot is None:
                continue
            if self._has_new_cause(equivalents):
                for *_, request in heapq.nsmallest(LINE_LENGTH, _first_entries(equivalents)):
                    if self._speaks_for_job(request):
                        self._reported.pop(request.job.key, None)
                    self.statuses.forget_pods(request.job)
                    equivalents.unreported[request] = None
            requests, equivalents.unreported, reason = equivalents.unreported, {}, equivalents.reason
            for request in requests:
                job = request.job
                speaks = self._speaks_for_job(request) and self._reported.get(job.key) != (job.uid, reason)
                if speaks or self.statuses.outdated(job, request.tasks, reason):
                    self._report(job, request.tasks, self._diagnosis(request), speaks_for_job=speaks)

    def lines(self) -> dict[str, list[Waiter]]:
        """Return, by queue, its first jobs in the order in which they are tried, and then its blocked jobs."""
        policy, heads = self.fits.policy, defaultdict[str, list[Entry]](list)
        for equivalents in self.pending.classes.values():
            if equivalents.reason:
                heads[equivalents.sample.job.queue] += _first_entries(equivalents)
        lines = defaultdict[str, dict[str, Waiter]](dict)
        for queue, entries in heads.items():
            for *_, request in heapq.nsmallest(
                LINE_LENGTH,
                entries,
                key=lambda entry: (not entry[3].is_repair, policy.job_key(entry[3].job), entry[1]),
            ):
                if request.job.uid not in lines[queue]:
                    lines[queue][request.job.uid] = _waiter(request.job, self._diagnosis(request))
        for job, blocker in self.pending.blocked.values():
            if len(lines[job.queue]) < LINE_LENGTH and job.uid not in lines[job.queue]:
                lines[job.queue][job.uid] = _waiter(job, Diagnosis(*blocker))
        return {queue: list(waiters.values()) for queue, waiters in lines.items()}

    def _speaks_for_job(self, request: PodSetRequest) -> bool:
        return self.pending.requests[request.job.key][0] is request

    def _has_new_cause(self, equivalents: EquivalenceClass) -> bool:
        """Diagnose a class again, at most once a minute unless it fits nowhere and the nodes have changed."""
        known, now = (
            self._diagnosed.get(equivalents),
            (self.fits.cluster.now, self.fits.table.node_log.position),
        )
        if known is None or known.reported_cause[0] != equivalents.reason:
            return False
        lasting = equivalents.reason in (Reason.TOO_LARGE, Reason.NO_MATCHING_NODES)
        if now[0] < known.reviewed[0] + MINUTE and not (lasting and now[1] != known.reviewed[1]):
            return False
        cause = self._class_diagnosis(equivalents).cause
        is_new, known.reported_cause, known.reviewed = cause != known.reported_cause, cause, now
        return is_new

    def _class_diagnosis(self, equivalents: EquivalenceClass) -> Diagnosis:
        generation, known = self.wakeups.generation, self._diagnosed.get(equivalents)
        no_eviction = self.no_eviction(equivalents) if equivalents.reason in _EXPLAINS_EVICTION else None
        if known and (known.generation, known.diagnosis.reason, known.diagnosis.no_eviction) == (
            generation,
            equivalents.reason,
            no_eviction,
        ):
            return known.diagnosis
        first = min((each.first for each in equivalents.sub_queues.values()), key=lambda entry: entry[:3])[3]
        diagnosis = diagnose(Attempt(self.fits, first, self.reservations.ahead_of(first)), equivalents.reason)
        if no_eviction:
            diagnosis.no_eviction = no_eviction
            diagnosis.message += f"; {describe_claim(self.queues, first, no_eviction)}"
        if known and known.diagnosis.reason == equivalents.reason:
            known.generation, known.diagnosis = generation, diagnosis
        else:
            reviewed = (self.fits.cluster.now, self.fits.table.node_log.position)
            self._diagnosed[equivalents] = _Diagnosed(generation, diagnosis, diagnosis.cause, reviewed)
        return diagnosis

    def _diagnosis(self, request: PodSetRequest) -> Diagnosis:
        """Return the diagnosis of the request's class, with its own expected start."""
        diagnosis, generation = self._class_diagnosis(self.pending.class_of(request)), self.wakeups.generation
        if diagnosis.reason != Reason.NOT_ENOUGH_RESOURCES or not self.planner.has_limits:
            return diagnosis
        if self._start_times is None or self._start_times[0] != generation:
            times = StartTimes(self.fits, self.queues, self.pending, self.reservations, self.planner)
            self._start_times = (generation, times)
        return replace(diagnosis, expected_start=self._start_times[1].of(request))

    def _report(self, job: JobInfo, tasks: list[TaskInfo], why: Diagnosis, *, speaks_for_job: bool) -> None:
        self.statuses.update_pods(job, tasks, why.reason, why.message)
        if not speaks_for_job or self._reported.get(job.key) == (job.uid, why.reason):
            return
        self._reported[job.key] = (job.uid, why.reason)
        job.job_fit_errors, job.nodes_fit_delta = why.message, why.closest
        job.nodes_fit_errors = {tasks[0].uid: why.errors} if tasks and why.usable_nodes else {}
        wait = Wait(
            **self.recorder.about(job),
            reason=str(why.reason),
            message=why.message,
            nodes=why.errors.counts(),
            expected_start=None if why.expected_start is None else format_time(why.expected_start),
            usable_nodes=why.usable_nodes,
            shortfalls=why.shortfalls,
        )
        self.recorder.emit(Waiting, job, wait)
        self.statuses.note_wait(job, why.reason)


def _first_entries(equivalents: EquivalenceClass) -> list[Entry]:
    return [entry for each in equivalents.sub_queues.values() for entry in each.earliest(LINE_LENGTH)]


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
