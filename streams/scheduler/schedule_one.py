"""Tries the actions for one request, in order, and commits the result or marks the request unschedulable."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

import numpy as np

from streams.model import TaskInfo
from streams.model.task import ALLOCATED, PENDING, PIPELINED, RELEASING
from streams.scheduler.actions.allocate import allocate, pipeline
from streams.scheduler.actions.backfill import backfill, overrunning
from streams.scheduler.actions.defragment import Defragmenter
from streams.scheduler.actions.evict import Evictor
from streams.scheduler.actions.reclaim_idle import IdleReclaimer
from streams.scheduler.actions.reserve import Reserver
from streams.scheduler.binding.backoff import BackOff
from streams.scheduler.commit import CycleDecisions, PreemptionPlan
from streams.scheduler.entitlement.entitlement import Entitlement
from streams.scheduler.filters.pod_affinity import must_follow_another_pod
from streams.scheduler.framework.fit_cache import FitCache
from streams.scheduler.framework.reasons import EVICTION_MAY_HELP, EvictionReason, Reason
from streams.scheduler.framework.wakeups import ClusterEvent, Wakeups
from streams.scheduler.pending.request import PodSetRequest
from streams.scheduler.pending.scheduling_queue import EquivalenceClass, SchedulingQueue
from streams.scheduler.placement.attempt import Attempt
from streams.scheduler.placement.like_pods import LikePods
from streams.scheduler.preemption.timeouts import TimeoutEvictor
from streams.scheduler.reservation.collection import Collections
from streams.scheduler.reservation.heads import HeadFirstGangs
from streams.scheduler.reservation.moves import MoveHolds
from streams.scheduler.reservation.replacements import ReplacementReservation, Replacements
from streams.scheduler.reservation.reservations import Reservation, Reservations
from streams.scheduler.status.diagnosis import unresolvable_reason
from streams.timestamps import MINUTE

_NOT_ONLY_ROOM = (Reason.PLUGIN_REFUSED, Reason.WAITING_FOR_RELEASE, Reason.QUEUE_LIMIT)


@dataclass(kw_only=True, slots=True)
class ScheduleOne:
    fits: FitCache
    queues: Entitlement
    wakeups: Wakeups
    pending: SchedulingQueue
    decisions: CycleDecisions
    back_off: BackOff
    reservations: Reservations
    replacements: Replacements
    heads: HeadFirstGangs
    reserver: Reserver
    moves: MoveHolds
    collections: Collections
    idle_reclaimer: IdleReclaimer
    defragmenter: Defragmenter | None
    evictor: Evictor
    timeouts: TimeoutEvictor
    backfills: bool
    like_pods: LikePods
    periodic_retry: ClusterEvent | None
    """It is posted a minute after each failure."""
    _unresolvable: WeakKeyDictionary[EquivalenceClass, tuple[int, str]] = field(
        default_factory=WeakKeyDictionary
    )
    """Why a class fits on no empty node, if so, with the position in the log of nodes at which that held."""
    _withdrawn: set[str] = field(default_factory=set)
    """The jobs that gave up their nominated nodes in this cycle. Each may once, so that every cycle ends."""

    def begin_cycle(self) -> None:
        self._withdrawn.clear()
        self.evictor.begin_cycle()
        if self.defragmenter:
            self.defragmenter.begin_cycle()

    def may_make_room(self, request: PodSetRequest) -> bool:
        """Whether an eviction or a move might let it start, as far as can be told without a search."""
        return (
            self.evictor.may_evict(request)
            or self.idle_reclaimer.may_help(request)
            or (self.defragmenter is not None and self.defragmenter.may_help(request))
        )

    def run(self, request: PodSetRequest) -> bool:
        """Return whether pods were placed or pipelined."""
        policy = self.fits.policy
        held = self.moves.reservations(against=request)
        attempt = self._attempt(request, held)
        if policy.overused_hooks and any(map(policy.overused, self.queues.tree.path(request.job.queue))):
            self._fail(attempt, Reason.PLUGIN_REFUSED)
            return False
        if request.pipelined:
            return self._promote(attempt, held)
        if self.moves.awaits(request.job) and self._start_where_moved(Attempt(self.fits, request, held)):
            return True
        if self._place_on_free_room(attempt) or pipeline(attempt):
            self._commit(attempt)
            return True
        equivalents = self.pending.class_of(request)
        reason, unplaced = self._reason(attempt, equivalents), attempt.unplaced
        if reason in EVICTION_MAY_HELP and self._make_room(attempt, equivalents):
            return True
        ruled_out = reason == Reason.NOT_ENOUGH_RESOURCES and self._is_ruled_out(attempt, unplaced)
        self._fail(attempt, Reason.NO_MATCHING_NODES if ruled_out else reason)
        return False

    def pipeline_again(self, request: PodSetRequest, nodes: Mapping[TaskInfo, str]) -> None:
        """Give pods back the nodes that an earlier engine had nominated, if those will still do."""
        attempt = Attempt(self.fits, request, ())
        if attempt.put_on(nodes, future=True) and self.fits.policy.job_pipelined(request.job):
            self._commit(attempt)
        else:
            attempt.statement.roll_back()

    def would_start(self, request: PodSetRequest) -> bool:
        """Whether it would be placed on free room. Nothing is left changed."""
        attempt = self._attempt(request, self.moves.reservations(against=request))
        starts = self._place_on_free_room(attempt)
        attempt.statement.roll_back()
        return starts

    def _place_on_free_room(self, attempt: Attempt) -> bool:
        return allocate(attempt) or (self.backfills and backfill(attempt, self.wakeups))

    def _attempt(self, request: PodSetRequest, held: Sequence[ReplacementReservation]) -> Attempt:
        reserved: list[Reservation | ReplacementReservation] = [*held]
        if not request.is_repair:
            if self.reservations.held:
                ahead = self.reservations.ahead_of(request)
                reserved += ahead + self.collections.of(ahead)
            reserved += self.replacements.reservations()
            reserved += self.heads.reservations(ahead_of=request.job)
        return Attempt(self.fits, request, reserved, self.like_pods)

    def unresolvable(self, equivalents: EquivalenceClass) -> str:
        """Return why a class would not fit even an empty cluster, or "" if it may."""
        position, known = self.fits.table.node_log.position, self._unresolvable.get(equivalents)
        if known is None or known[0] != position:
            known = self._unresolvable[equivalents] = (
                position,
                unresolvable_reason(self.fits, equivalents.sample),
            )
        return known[1]

    def _make_room(self, attempt: Attempt, equivalents: EquivalenceClass) -> bool:
        """Try the ways to make room, the least harmful first, and commit the one that works."""
        if self.idle_reclaimer.make_room(attempt):
            self._commit(attempt, EvictionReason.IDLE)
        elif self.defragmenter and not attempt.limit and (plan := self.defragmenter.make_room(attempt)):
            self._commit(
                attempt, EvictionReason.MOVED, {task: to[0] for task, to in plan.destinations.items()}
            )
        elif self.evictor.make_room(attempt, equivalents):
            self._commit(attempt)
        else:
            return False
        return True

    def _start_where_moved(self, attempt: Attempt) -> bool:
        """Start a moved pod's replacement on the node held for it, which no reservation keeps from it."""
        nodes = self.moves.destinations(attempt.request)
        if started := bool(nodes) and self._start_where_nominated(attempt, nodes):
            self._commit(attempt)
        return started

    def _is_ruled_out(self, attempt: Attempt, task: TaskInfo | None) -> bool:
        """Whether filters keep a pod off every node, so that keeping room for it would not help."""
        if task is None or not attempt.pod_specific_failure:
            return False
        follows = attempt.request.count > 1 and must_follow_another_pod(task, self.fits.cluster)
        return not self.fits.feasible(task, future=True, filters=not follows).any()

    def _promote(self, attempt: Attempt, held: Sequence[ReplacementReservation]) -> bool:
        """Start a pipelined request if room is free, on its nodes or elsewhere. Else keep its nodes if they will do."""
        request, statement = attempt.request, attempt.statement
        nominated = attempt.withdraw(request.mandatory)
        mark = statement.mark()
        started = allocate(attempt)
        # Its own nodes are its whoever has reserved them since, but it has no right to other reserved room.
        attempt.reservations = held
        if started or self._start_where_nominated(attempt, nominated):
            self._commit(attempt)
            return True
        if request.job.key in self._withdrawn or attempt.put_on(nominated, future=True):
            statement.roll_back()
            self._fail(attempt, Reason.WAITING_FOR_RELEASE)
            return False
        statement.roll_back(mark)
        self._withdrawn.add(request.job.key)
        self.wakeups.requeue(request.job)
        return True

    def _start_where_nominated(self, attempt: Attempt, nominated: dict[TaskInfo, str]) -> bool:
        """Try the very arrangement for which room was made, which greedy placement can miss."""
        mark = attempt.statement.mark()
        started = attempt.put_on(nominated, future=False)
        if not (started and self.fits.policy.job_ready(attempt.request.job)):
            attempt.statement.roll_back(mark)
            return False
        return True

    def _commit(
        self,
        attempt: Attempt,
        reason: EvictionReason | None = None,
        destinations: Mapping[TaskInfo, str] = {},
    ) -> None:
        request, job = attempt.request, attempt.request.job
        self.wakeups.generation += 1
        moved = attempt.statement.moved()
        placed = [task for task in moved if task.status is ALLOCATED]
        if self.moves.saved.under_way:
            self.moves.note_placed(job, [task for task in moved if task.job == job.key])
        if reason:
            self.evictor.note_preemptor(request)
        if len(moved) > len(placed):
            victims = {task: before.status for task, before in moved.items() if task.status is RELEASING}
            pipelined = [task for task in request.tasks if task in moved and task.status is PIPELINED]
            self.decisions.evict(PreemptionPlan(victims, job, pipelined, reason, dict(destinations)))
            for task in moved:
                if task.status is PENDING:
                    self.wakeups.requeue(self.fits.cluster.jobs[task.job])
        if placed:
            self.decisions.place(job, placed)
        if request.is_gang or len(placed) != 1 or job.topology:
            self.wakeups.requeue(job)
            return
        self.reservations.release(job)
        request.optional.popleft()
        if request.optional:
            return
        if len(job.tasks) == 1 and not job.job_fit_errors:
            # The commonest case: a lone pod that never waited leaves nothing to tidy up.
            self.pending.replace(job, [])
        else:
            self.wakeups.requeue(job)

    def _reason(self, attempt: Attempt, equivalents: EquivalenceClass) -> str:
        if attempt.limit:
            return Reason.QUEUE_LIMIT
        refused = Reason.PLUGIN_REFUSED if attempt.refused_by_plugin else Reason.NOT_ENOUGH_RESOURCES
        return self.unresolvable(equivalents) or refused

    def _fail(self, attempt: Attempt, reason: str) -> None:
        """Reserve nodes for the request if it may have them, and mark it unschedulable."""
        request, fits = attempt.request, self.fits
        reservation = self.reserver.reserve(request) if self._may_reserve(request, reason) else None
        if reservation:
            self.timeouts.evict_overrunning(overrunning(fits, self.wakeups, reservation), request.job)
        elif (request.is_large or request.is_repair) and not self._another_has_reserved(request):
            self.reservations.release(request.job)
        if self.defragmenter and reason == Reason.NOT_ENOUGH_RESOURCES:
            self.defragmenter.note_failure(request)
        if request.is_repair:
            self.timeouts.watch_gang(request.job)
        equivalents = shared = self.pending.class_of(request)
        if reservation or attempt.pod_specific_failure or self.evictor.thrashing.bars(request.job):
            equivalents = self.pending.isolate(request)
            self.evictor.hand_over(shared, equivalents)
        if attempt.pod_specific_failure and not request.is_gang:
            self._tell_apart(request)
        equivalents.retry_on_any_change = attempt.pod_specific_failure or reason in _NOT_ONLY_ROOM
        least_room = np.minimum.reduce([fits.demand(shape).vector for shape in request.shapes])
        if reason == Reason.QUEUE_LIMIT:
            # Any pod that leaves may bring its queue under the limit.
            least_room = np.zeros_like(least_room)
        self.pending.mark_unschedulable(equivalents, reason, least_room)
        if self.periodic_retry:
            self.wakeups.post_at(self.periodic_retry, fits.cluster.now + MINUTE)

    def _another_has_reserved(self, request: PodSetRequest) -> bool:
        """Whether the job's reservation is for other pods of it, which still wait."""
        held = self.reservations.of(request.job)
        return held is not None and held.request is not request and held.request in self.pending

    def _tell_apart(self, request: PodSetRequest) -> None:
        """Have a job's pods tried one by one if their labels differ, since a filter may reject only the first."""
        if request.job.key not in self.pending.split_by_labels and any(
            task.labels != request.first_task.labels for task in request.optional
        ):
            self.pending.split_by_labels.add(request.job.key)
            self.wakeups.requeue(request.job)

    def _may_reserve(self, request: PodSetRequest, reason: str) -> bool:
        return (
            reason == Reason.NOT_ENOUGH_RESOURCES
            and (request.is_large or request.is_repair)
            and (request.is_gang or request.job.min_available == 1)
            and not self.back_off.was_refused(request.job)
        )
