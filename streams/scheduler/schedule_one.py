"""One ask's turn: the actions are tried in order, and the result is published or the ask put to sleep."""

from collections.abc import Callable, Iterator

import numpy as np

from streams.model import TaskInfo
from streams.model.task import ALLOCATED, PENDING, PIPELINED, RELEASING
from streams.scheduler.actions import preempt, reclaim
from streams.scheduler.actions.allocate import allocate, pipeline
from streams.scheduler.actions.backfill import backfill, overrunning
from streams.scheduler.actions.reserve import reserve
from streams.scheduler.binding.assumed import AssumeCache
from streams.scheduler.commit import CycleDecisions, PreemptionPlan
from streams.scheduler.framework.reasons import Reason
from streams.scheduler.framework.session import Session
from streams.scheduler.pending.request import PodSetRequest
from streams.scheduler.pending.scheduling_queue import EquivalenceClass, SchedulingQueue
from streams.scheduler.placement.attempt import Attempt
from streams.scheduler.preemption.evaluator import Evaluator, VictimPolicy
from streams.scheduler.preemption.timeouts import TimeoutEvictor
from streams.scheduler.reservation.planner import ReservationPlanner
from streams.scheduler.reservation.replacements import ReplacementReservation
from streams.scheduler.reservation.reservations import Reservation, Reservations
from streams.scheduler.status.diagnosis import unresolvable_reason

_EVICTING: dict[str, tuple[Callable[[Session, PodSetRequest], Iterator[VictimPolicy]], str]] = {
    "preempt": (preempt.grounds, preempt.REASON),
    "reclaim": (reclaim.grounds, reclaim.REASON),
}
_NOT_ONLY_ROOM = (Reason.PLUGIN_REFUSED, Reason.WAITING_FOR_RELEASE, Reason.QUEUE_LIMIT)


class ScheduleOne:
    def __init__(
        self,
        session: Session,
        backlog: SchedulingQueue,
        holds: AssumeCache,
        reservations: Reservations,
        forecast: ReservationPlanner,
        enforcement: TimeoutEvictor,
    ) -> None:
        self._session = session
        self._backlog = backlog
        self._holds = holds
        self._reservations = reservations
        self._forecast = forecast
        self._enforcement = enforcement
        self._actions = session.settings.actions
        self._evicting = [_EVICTING[name] for name in self._actions if name in _EVICTING]
        self.decisions = CycleDecisions(session, holds)

    def take(self, ask: PodSetRequest) -> bool:
        """True if pods were placed or pipelined. The job then needs a fresh look, unless the ask has more."""
        session, job = self._session, ask.job
        assert ask.line
        kept: list[Reservation | ReplacementReservation] = []
        if not (ask.urgent or ask.pipelined):
            kept += self._reservations.ahead_of(ask)
            kept += self._enforcement.vacancies.kept()
        attempt = Attempt(session, ask, kept)
        if session.policy.hooks["overused"] and any(
            map(session.policy.overused, session.queues.path(job.queue))
        ):
            self._sleep(attempt, Reason.PLUGIN_REFUSED)
            return False
        if ask.pipelined:
            return self._promote(attempt)
        if allocate(attempt) or ("backfill" in self._actions and backfill(attempt)) or pipeline(attempt):
            self._commit(attempt, "")
            return True
        reason = self._reason(attempt, ask.line.need)
        if reason in (Reason.NOT_ENOUGH_RESOURCES, Reason.QUEUE_LIMIT) and self._evict(
            attempt, ask.line.need
        ):
            return True
        ruled_out = attempt.filtered and reason == Reason.NOT_ENOUGH_RESOURCES
        self._sleep(attempt, Reason.NO_MATCHING_NODES if ruled_out else reason)
        return False

    def may_evict(self, need: EquivalenceClass) -> bool:
        if not self._evicting or need.reason not in (Reason.NOT_ENOUGH_RESOURCES, Reason.QUEUE_LIMIT):
            return False
        return any(True for _ in self._grounds(need.sample))

    def _grounds(self, ask: PodSetRequest) -> Iterator[tuple[VictimPolicy, str]]:
        for find_grounds, reason in self._evicting if ask.may_evict else ():
            for grounds in find_grounds(self._session, ask):
                yield grounds, reason

    def _promote(self, attempt: Attempt) -> bool:
        """Start a pipelined ask if room is really free, there or elsewhere; else keep its nodes if they will do."""
        ask, transaction = attempt.ask, attempt.transaction
        self._enforcement.give_up_on_stuck_pods(ask)
        nominated = attempt.withdraw_nominations()
        mark = transaction.mark()
        if allocate(attempt) or self._start_where_nominated(attempt, nominated):
            self._commit(attempt, "")
            return True
        if all(attempt.put_on(task, node, future=True) for task, node in nominated.items()):
            transaction.roll_back()
            self._sleep(attempt, Reason.WAITING_FOR_RELEASE)
            return False
        transaction.roll_back(mark)
        self._session.look_again(ask.job)
        return True

    def _start_where_nominated(self, attempt: Attempt, nominated: dict[TaskInfo, str]) -> bool:
        """Greedy placement can miss the very arrangement for which room was made."""
        mark = attempt.transaction.mark()
        started = all(attempt.put_on(task, node, future=False) for task, node in nominated.items())
        if not (started and self._session.policy.job_ready(attempt.ask.job)):
            attempt.transaction.roll_back(mark)
            return False
        return True

    def _evict(self, attempt: Attempt, need: EquivalenceClass) -> bool:
        respected = attempt.reservations
        for grounds, reason in self._grounds(attempt.ask):
            if reason == reclaim.REASON:
                # A queue that borrows may not reserve what another deserves.
                attempt.reservations = [each for each in respected if not grounds.yields(each.job)]
            if Evaluator(attempt, need, self._holds, grounds).run():
                self._commit(attempt, reason)
                return True
            attempt.reservations = respected
        return False

    def _commit(self, attempt: Attempt, reason: str) -> None:
        session, ask, job = self._session, attempt.ask, attempt.ask.job
        session.version += 1
        moved = attempt.transaction.moved()
        placed = [task for task in moved if task.status is ALLOCATED]
        if reason:
            victims = {task: before.status for task, before in moved.items() if task.status is RELEASING}
            pipelined = [task for task in ask.tasks if task in moved and task.status is PIPELINED]
            self.decisions.evict(PreemptionPlan(victims, job, pipelined, reason))
            for task in moved:
                if task.status is PENDING:
                    session.look_again(session.cluster.jobs[task.job])
        if placed:
            self.decisions.place(job, placed)
        if ask.is_gang or len(placed) != 1 or job.topology:
            session.look_again(job)
            return
        self._reservations.release(job)
        ask.optional.popleft()
        if ask.optional:
            return
        if len(job.tasks) == 1 and not job.job_fit_errors:
            # The commonest case: a lone pod that never waited leaves nothing to tidy up.
            self._backlog.replace(job, [])
        else:
            session.look_again(job)

    def _reason(self, attempt: Attempt, need: EquivalenceClass) -> str:
        if attempt.limit:
            return Reason.QUEUE_LIMIT
        nodes = self._session.columns.node_log.position
        if need.notes.get("lasting", (-1,))[0] != nodes:
            need.notes["lasting"] = (nodes, unresolvable_reason(self._session, attempt.ask))
        lasting: str = need.notes["lasting"][1]
        refused = attempt.personal and attempt.unplaced is None
        return lasting or (Reason.PLUGIN_REFUSED if refused else Reason.NOT_ENOUGH_RESOURCES)

    def _sleep(self, attempt: Attempt, reason: str) -> None:
        session, ask = self._session, attempt.ask
        assert ask.line
        reservation = None
        if self._may_reserve(attempt, reason):
            reservation = reserve(session, self._reservations, self._forecast, ask)
        if reservation:
            self._enforcement.evict_overrunning(overrunning(session, reservation), ask.job)
        elif ask.is_large or ask.urgent:
            self._reservations.release(ask.job)
        if ask.urgent:
            self._enforcement.watch_gang(ask.job)
        need = self._backlog.isolate(ask) if reservation or attempt.personal else ask.line.need
        need.restless = attempt.personal or reason in _NOT_ONLY_ROOM
        shapes = [shape for shape, _ in ask.groups] if ask.is_rigid else [task.shape for task in ask.tasks]
        floor = np.minimum.reduce([session.fits.demand(shape).vector for shape in shapes])
        if reason == Reason.QUEUE_LIMIT:
            # Any pod that leaves may bring its queue under the limit.
            floor = np.zeros_like(floor)
        self._backlog.sleep(need, reason, floor)
        session.try_all_again_later()

    def _may_reserve(self, attempt: Attempt, reason: str) -> bool:
        ask = attempt.ask
        return (
            reason == Reason.NOT_ENOUGH_RESOURCES
            and "reserve" in self._actions
            and (ask.is_large or ask.urgent)
            and (ask.is_gang or ask.job.min_available == 1)
            and not self._holds.was_refused(ask.job)
        )
