"""The action `defragment`: moves pods that have opted in, so that a waiting request fits."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from streams.model import JobInfo
from streams.model.resource import CARD, GPUS
from streams.scheduler.entitlement.entitlement import Entitlement
from streams.scheduler.framework.fit_cache import FitCache
from streams.scheduler.framework.wakeups import ClusterEvent, Wakeups
from streams.scheduler.pending.request import PodSetRequest
from streams.scheduler.pending.scheduling_queue import SchedulingQueue
from streams.scheduler.placement.attempt import Attempt
from streams.scheduler.preemption.eligibility import EvictionEligibility
from streams.scheduler.preemption.movable import Movables
from streams.scheduler.preemption.move_search import MovePlan, MoveSearch
from streams.scheduler.reservation.collection import Collections
from streams.scheduler.reservation.crowding import Crowding
from streams.scheduler.reservation.expected_wait import expected_wait, waiting_since
from streams.scheduler.reservation.moves import MoveHolds
from streams.scheduler.reservation.planner import ReservationPlanner
from streams.scheduler.reservation.replacements import ReplacementReservation
from streams.scheduler.reservation.reservations import Reservation, Reservations
from streams.settings.evictions import DefragmentSettings
from streams.settings.section import Duration
from streams.timestamps import HOUR, MINUTE, SECOND

_PAUSE = MINUTE
_COLLECTS_FOR = 10 * MINUTE
_SEARCHES_PER_CYCLE = 4


@dataclass(kw_only=True, slots=True)
class Defragmenter:
    settings: DefragmentSettings
    fits: FitCache
    queues: Entitlement
    wakeups: Wakeups
    pending: SchedulingQueue
    eligibility: EvictionEligibility
    reservations: Reservations
    planner: ReservationPlanner
    holds: MoveHolds
    collections: Collections
    crowding: Crowding
    would_restart: Callable[[JobInfo], bool]
    _paused: dict[str, int] = field(default_factory=dict)
    """By job key, until when no search is made again."""
    _surveyed: dict[str, int] = field(default_factory=dict)
    """By job key, until when it stands whether the job collects."""
    _searches: int = 0

    def begin_cycle(self) -> None:
        now, self._searches = self.fits.cluster.now, 0
        self._paused = {key: until for key, until in self._paused.items() if until > now}
        self._surveyed = {key: until for key, until in self._surveyed.items() if until > now}
        self.crowding.survey(self.pending)

    def review_collections(self) -> None:
        """Settle which reserving jobs keep free GPUs: those for which moves would pay, given destinations."""
        after, now, collectors = self.settings.collect_after, self.fits.cluster.now, set()
        for each in self.reservations.held if after else ():
            request, key = each.request, each.job.key
            if not (after and each.multi_node and self._may_ask(request)):
                continue
            due = self._surveyed.get(key) or self._earliest(request, after)
            collects = key in self.collections.collectors
            # A job that has just been requeued is surveyed once its reservation has been renewed.
            if due <= now and request in self.pending:
                self._surveyed[key] = now + _COLLECTS_FOR
                attempt = Attempt(self.fits, request, self.reservations.ahead_of(request))
                plan = self._search(attempt, dry=True).run()
                collects = plan is not None and self._pays(plan, request)
            if collects:
                collectors.add(key)
        if self.collections.collectors - collectors:
            self.wakeups.post(ClusterEvent.REPLACEMENT_RELEASED)
        self.collections.collectors = collectors

    def watch_reservations(self) -> None:
        """Have a cycle run when a reserving job is next to be surveyed."""
        after, now = self.settings.collect_after, self.fits.cluster.now
        for each in self.reservations.held:
            if after and each.multi_node and self._may_ask(each.request) and each.request in self.pending:
                due = self._surveyed.get(each.job.key) or self._earliest(each.request, after)
                # Where moves would not do, only a change to the cluster is reason to look again.
                if each.job.key in self.collections.collectors or each.job.key not in self._surveyed:
                    self.wakeups.post_at(ClusterEvent.TICK, max(due, now + SECOND))

    def may_help(self, request: PodSetRequest) -> bool:
        """Whether a search could find anything, as far as can be told without one."""
        if not self._is_due(request):
            return False
        reserves = self.reservations.of(request.job)
        return self._fits_in_sum(
            request, self.reservations.ahead_of(request) if reserves else self.reservations.held
        )

    def make_room(self, attempt: Attempt) -> MovePlan | None:
        """On success the attempt's statement holds the moved pods as releasing, and the request as pipelined."""
        request, now = attempt.request, self.fits.cluster.now
        if not (self._is_due(request) and self._fits_in_sum(request, attempt.reservations)):
            return None
        self._searches += 1
        self._paused[request.job.key] = now + _PAUSE
        # A trial's failures say nothing of why the request waits.
        trial = Attempt(self.fits, request, attempt.reservations)
        trial.statement = attempt.statement
        search = self._search(trial)
        plan = search.run()
        if plan is None:
            return None
        if not self._pays(plan, request):
            # The wait to be saved is taken to grow with the wait so far.
            self.wakeups.requeue_at(request.job.key, now + max(_PAUSE, (now - waiting_since(request)) // 4))
            return None
        if not search.apply(plan):
            return None
        self.holds.begin(plan.destinations, plan.gpu_hours)
        return plan

    def note_failure(self, request: PodSetRequest) -> None:
        """Have a request tried again when its turn comes, which depends on whether it has just got a reservation."""
        if self._may_ask(request):
            is_new, due = self.crowding.note_failure(request), self.crowding.holds_back_until(request)
            if is_new or due > self.fits.cluster.now:
                self.wakeups.requeue_at(request.job.key, due)

    def _may_ask(self, request: PodSetRequest) -> bool:
        return request.may_evict and not (request.is_repair or request.pipelined)

    def _earliest(self, request: PodSetRequest, wait: Duration) -> int:
        return max(waiting_since(request) + wait.ms, self.crowding.holds_back_until(request))

    def _is_due(self, request: PodSetRequest) -> bool:
        if not self._may_ask(request):
            return False
        now, key = self.fits.cluster.now, request.job.key
        due = max(self._earliest(request, self.settings.after), self._paused.get(key, 0))
        if self._searches >= _SEARCHES_PER_CYCLE:
            due = max(due, now + _PAUSE)
        if due > now:
            self.wakeups.requeue_at(key, due)
        return due <= now

    def _fits_in_sum(
        self, request: PodSetRequest, reserved: Sequence[Reservation | ReplacementReservation]
    ) -> bool:
        """Moves free nothing, so the GPUs that the request may use must add up to its need already."""
        table = self.fits.table
        table.sync()
        column = table.column(GPUS)
        free = table.future_idle[:, column].copy()
        for each in reserved:
            free[each.rows] -= each.claims[:, column]
        return 0 < request.charge(self.fits).get(GPUS) <= int(np.maximum(free, 0).sum())

    def _search(self, attempt: Attempt, *, dry: bool = False) -> MoveSearch:
        movables = Movables(
            fits=self.fits,
            queues=self.queues,
            eligibility=self.eligibility,
            budgets=self.eligibility.budgets(),
            holds=self.holds,
            would_restart=self.would_restart,
            restart_time=self.settings.restart_time.ms,
            request=attempt.request,
        )
        return MoveSearch(
            attempt, movables, self.settings.max_pods - len(self.holds.saved.under_way), dry=dry
        )

    def _pays(self, plan: MovePlan, request: PodSetRequest) -> bool:
        """Whether the wait saved outweighs the work lost, and the day's allowance covers that."""
        settings, allowance = self.settings, self.settings.max_gpu_hours_per_day
        if allowance is not None and self.holds.cost_of_last_day() + plan.gpu_hours > allowance:
            return False
        saved = expected_wait(self.fits, self.planner, request)
        gain = request.charge(self.fits).get(GPUS) / CARD * saved / HOUR
        return saved >= max(settings.after.ms, settings.restart_time.ms) and gain > plan.gpu_hours
