"""Tells people why jobs wait: an event when the reason changes, and the current line on request."""

import heapq
from dataclasses import replace

from streams.messages.events import Wait, Waiting
from streams.messages.records import Waiter
from streams.model import JobInfo, TaskInfo
from streams.model.resource import CARD, GPUS
from streams.scheduler.framework.session import Session
from streams.scheduler.pending.request import Blocker, PodSetRequest
from streams.scheduler.pending.scheduling_queue import EquivalenceClass, SchedulingQueue
from streams.scheduler.placement.attempt import Attempt
from streams.scheduler.reservation.planner import ReservationPlanner
from streams.scheduler.reservation.reservations import Reservations
from streams.scheduler.status.diagnosis import Diagnosis, explain
from streams.scheduler.status.updater import StatusUpdater
from streams.timestamps import format_time

LINE_LENGTH = 100


class PendingReporter:
    def __init__(
        self,
        session: Session,
        backlog: SchedulingQueue,
        reservations: Reservations,
        forecast: ReservationPlanner,
        write_back: StatusUpdater,
    ) -> None:
        self._session = session
        self._backlog = backlog
        self._reservations = reservations
        self._forecast = forecast
        self._write_back = write_back
        self.held_back: dict[str, tuple[JobInfo, Blocker]] = {}
        """Jobs with pods that wait for something other than room, by key."""
        self._told: dict[str, tuple[str, str]] = {}

    @property
    def count(self) -> int:
        return len(self._told)

    def hold_back(self, job: JobInfo, obstacles: dict[Blocker, list[TaskInfo]]) -> None:
        """Call it whenever a job's asks have been replaced."""
        asking = job.key in self._backlog.asks
        self.held_back.pop(job.key, None)
        if not obstacles and not asking:
            self._told.pop(job.key, None)
            job.job_fit_errors, job.nodes_fit_errors, job.nodes_fit_delta = "", {}, {}
            self._write_back.forget_pods(job)
        for obstacle, tasks in obstacles.items():
            first = self.held_back.setdefault(job.key, (job, obstacle))[1]
            self._tell(job, tasks, Diagnosis(*obstacle), speaks_for_job=not asking and obstacle is first)

    def announce(self) -> None:
        backlog = self._backlog
        needs, backlog.untold = backlog.untold, {}
        for need in needs:
            if need.slot is None:
                continue
            asks, need.untold = need.untold, {}
            for ask in asks:
                job = ask.job
                speaks = backlog.asks[job.key][0] is ask and self._told.get(job.key) != (job.uid, need.reason)
                if speaks or self._write_back.lacks(job, ask.tasks, need.reason):
                    self._tell(job, ask.tasks, self._explanation(need, ask), speaks_for_job=speaks)

    def line(self, queue: str) -> list[Waiter]:
        """The first jobs of a queue in the order in which they are tried, then those that are held back."""
        policy = self._session.policy
        heads = [
            entry
            for need in self._backlog.needs.values()
            if need.reason and need.sample.job.queue == queue
            for line in need.lines.values()
            for entry in line.earliest(LINE_LENGTH)
        ]
        waiters: dict[str, Waiter] = {}
        for *_, ask in heapq.nsmallest(
            LINE_LENGTH,
            heads,
            key=lambda entry: (not entry[3].urgent, policy.job_key(entry[3].job), entry[1]),
        ):
            if ask.line and ask.job.uid not in waiters:
                waiters[ask.job.uid] = _waiter(ask.job, self._explanation(ask.line.need, ask))
        for job, obstacle in self.held_back.values():
            if len(waiters) >= LINE_LENGTH:
                break
            if job.queue == queue:
                waiters.setdefault(job.uid, _waiter(job, Diagnosis(*obstacle)))
        return list(waiters.values())

    def _explanation(self, need: EquivalenceClass, ask: PodSetRequest) -> Diagnosis:
        """One for all the asks of a Need. The expected start holds only for the first of them."""
        session = self._session
        noted = need.notes.get("explanation")
        if noted is None or noted[:2] != (session.version, need.reason):
            first = min((line.first for line in need.lines.values()), key=lambda entry: entry[:3])[3]
            attempt = Attempt(session, first, self._reservations.ahead_of(first))
            explanation = explain(attempt, need.reason, self._forecast)
            noted = need.notes["explanation"] = (session.version, need.reason, first.job, explanation)
        found: Diagnosis = noted[3]
        return (
            found
            if noted[2] is ask.job or found.expected_start is None
            else replace(found, expected_start=None)
        )

    def _tell(self, job: JobInfo, tasks: list[TaskInfo], why: Diagnosis, *, speaks_for_job: bool) -> None:
        outbox = self._session.outbox
        self._write_back.pods(job, tasks, why.reason, why.message)
        if not speaks_for_job or self._told.get(job.key) == (job.uid, why.reason):
            return
        self._told[job.key] = (job.uid, why.reason)
        job.job_fit_errors, job.nodes_fit_delta = why.message, why.closest
        job.nodes_fit_errors = {tasks[0].uid: why.errors} if tasks and why.usable_nodes else {}
        wait = Wait(
            **outbox.about(job),
            reason=str(why.reason),
            message=why.message,
            nodes=why.errors.counts(),
            expected_start=None if why.expected_start is None else format_time(why.expected_start),
            usable_nodes=why.usable_nodes,
            shortfalls=why.shortfalls,
        )
        outbox.announce(Waiting, job, wait)
        self._write_back.note_wait(job, why.reason)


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
