"""Runs `preempt` and `reclaim`, in the configured order, for a request that found no room."""

from collections.abc import Iterator, Sequence
from weakref import WeakKeyDictionary

from streams.scheduler.actions import preempt, reclaim
from streams.scheduler.framework.fit_cache import FitCache
from streams.scheduler.framework.queues import Queues
from streams.scheduler.framework.reasons import EVICTION_MAY_HELP, EvictionReason
from streams.scheduler.framework.wakeups import Wakeups
from streams.scheduler.pending.request import PodSetRequest
from streams.scheduler.pending.scheduling_queue import EquivalenceClass
from streams.scheduler.placement.attempt import Attempt
from streams.scheduler.preemption.eligibility import EvictionEligibility
from streams.scheduler.preemption.evaluator import Evaluator, FailedSearches, VictimPolicy


class Evictor:
    def __init__(
        self,
        actions: Sequence[str],
        fits: FitCache,
        queues: Queues,
        eligibility: EvictionEligibility,
        wakeups: Wakeups,
    ) -> None:
        self._actions = [name for name in actions if name in ("preempt", "reclaim")]
        self._fits = fits
        self._queues = queues
        self._eligibility = eligibility
        self._wakeups = wakeups
        self._failed: WeakKeyDictionary[EquivalenceClass, FailedSearches] = WeakKeyDictionary()

    def may_evict(self, equivalents: EquivalenceClass) -> bool:
        if not self._actions or equivalents.reason not in EVICTION_MAY_HELP:
            return False
        return any(True for _ in self._policies(equivalents.sample))

    def make_room(self, attempt: Attempt, equivalents: EquivalenceClass) -> str:
        """Pipeline the request onto its victims' room. Return the reason for evicting them, or "" on failure."""
        respected = attempt.reservations
        for policy in self._policies(attempt.request):
            if policy.reason == EvictionReason.RECLAIMED:
                # A queue that borrows may not reserve what another deserves.
                attempt.reservations = [each for each in respected if not policy.yields(each.job)]
            failed = self._failed.setdefault(equivalents, FailedSearches())
            if Evaluator(attempt, policy, failed, self._eligibility, self._queues, self._wakeups).run():
                return policy.reason.value
            attempt.reservations = respected
        return ""

    def _policies(self, request: PodSetRequest) -> Iterator[VictimPolicy]:
        for action in self._actions if request.may_evict else ():
            if action == "preempt":
                yield from preempt.victim_policies(self._fits, request)
            else:
                yield from reclaim.victim_policies(self._fits, self._queues, request)
