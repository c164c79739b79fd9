"""The actions `preempt` and `reclaim`: one search over both grounds, for a request that found no room."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from streams.model import Resource
from streams.model.resource import GPUS
from streams.scheduler.entitlement.allowance import TOLERANCE
from streams.scheduler.entitlement.entitlement import Entitlement
from streams.scheduler.framework.fit_cache import FitCache
from streams.scheduler.framework.reasons import NoEviction
from streams.scheduler.framework.wakeups import ClusterEvent, Wakeups
from streams.scheduler.pending.request import PodSetRequest
from streams.scheduler.pending.scheduling_queue import EquivalenceClass
from streams.scheduler.placement.attempt import Attempt
from streams.scheduler.placement.place import place
from streams.scheduler.preemption.candidates import Candidates
from streams.scheduler.preemption.claim import Claim, Footprint
from streams.scheduler.preemption.eligibility import EvictionEligibility
from streams.scheduler.preemption.evaluator import Evaluator
from streams.scheduler.preemption.node_options import SearchMemory
from streams.scheduler.preemption.thrashing import Thrashing
from streams.scheduler.preemption.trial import Trial
from streams.scheduler.reservation.reservations import Reservation
from streams.timestamps import MINUTE, SECOND

_FAILED_STEPS_PER_CYCLE = 5000
_LONG_SEARCH = 200
# The job starts only once its victims have gone, and must then still end before any maintenance.
_VICTIMS_LEAVE_WITHIN = 5 * MINUTE


@dataclass(slots=True)
class _Searches:
    """How the searches for one equivalence class have gone."""

    memory: SearchMemory = field(default_factory=SearchMemory)
    failed_at: int = -1
    """The generation at which the last one failed for good."""
    not_before: int = 0
    next_pause: int = 0
    cycle: int = 0
    verdict: NoEviction | None = None


class Evictor:
    def __init__(
        self,
        actions: Sequence[str],
        fits: FitCache,
        queues: Entitlement,
        eligibility: EvictionEligibility,
        thrashing: Thrashing,
        wakeups: Wakeups,
    ) -> None:
        self._preempts = "preempt" in actions
        self._fits = fits
        self._queues = queues
        self._eligibility = eligibility
        self.thrashing = thrashing
        self._wakeups = wakeups
        self._candidates = Candidates(fits, queues)
        self._searches: WeakKeyDictionary[EquivalenceClass, _Searches] = WeakKeyDictionary()
        self._cycle = 0
        self._preemptors: set[str] = set()
        """The jobs for which this cycle has evicted."""
        self._failed_steps = 0.0

    def begin_cycle(self) -> None:
        self._cycle, self._failed_steps = self._cycle + 1, 0
        self._preemptors = set()

    def note_preemptor(self, request: PodSetRequest) -> None:
        """Let no other job take, in this cycle, the room that has been made for a request."""
        self._preemptors.add(request.job.key)

    def may_evict(self, request: PodSetRequest) -> bool:
        """Whether a search could find anything, as far as can be told without one."""
        return self._may_preempt(request) or (
            self._may_reclaim(request) and any(map(_is_owed, self._claims(request)))
        )

    def verdict(self, equivalents: EquivalenceClass) -> NoEviction | None:
        """Return why nobody was evicted for a class, if anyone might have been."""
        if not equivalents.sample.may_evict and (self._preempts or self._queues.reclaims):
            return NoEviction.MAY_NOT
        searches = self._searches.get(equivalents)
        return searches.verdict if searches else None

    def hand_over(self, old: EquivalenceClass, new: EquivalenceClass) -> None:
        """Keep what is known of a request that has moved to a class of its own."""
        if old is not new and old in self._searches:
            self._searches[new] = self._searches.pop(old)

    def make_room(self, attempt: Attempt, equivalents: EquivalenceClass) -> bool:
        """On success the attempt's statement holds the victims as releasing, and the request as pipelined or placed."""
        request, now = attempt.request, self._fits.cluster.now
        at_own_limit = self._queues.over_user_limit(request.job, request.charge(self._fits), future=True)
        if at_own_limit or not (self._may_preempt(request) or self._may_reclaim(request)):
            self._searches.pop(equivalents, None)
            return False
        searches = self._searches.setdefault(equivalents, _Searches())
        if searches.failed_at == self._wakeups.generation:
            return False
        if now < searches.not_before or self._failed_steps > _FAILED_STEPS_PER_CYCLE:
            self._wakeups.post_at(ClusterEvent.RETRY_DUE, max(searches.not_before, now + SECOND))
            return False
        if searches.cycle != self._cycle:
            searches.cycle, searches.memory.harms = self._cycle, {}
        respected, limit = attempt.reservations, attempt.limit
        attempt.closed_rows = request.closed_rows(self._fits, now + _VICTIMS_LEAVE_WITHIN)
        exhausted = len(searches.memory.exhausted)
        evaluators: list[Evaluator] = []
        if self._search(attempt, searches, evaluators):
            searches.memory.exhausted.clear()
            searches.next_pause, searches.verdict = 0, None
            self.note_preemptor(request)
            moved = dict.fromkeys(
                task.job for task in attempt.statement.moved() if task.job != request.job.key
            )
            self.thrashing.note(request.job, map(self._fits.cluster.jobs.__getitem__, moved))
            return True
        if self.thrashing.bars(request.job):
            searches.verdict = NoEviction.THRASHED
        attempt.reservations, attempt.limit = respected, limit
        steps = sum(each.steps_taken for each in evaluators)
        self._failed_steps += steps
        if any(each.ran_out for each in evaluators) and len(searches.memory.exhausted) > exhausted:
            searches.not_before = now + SECOND
            self._wakeups.post_at(ClusterEvent.RETRY_DUE, searches.not_before)
            return False
        searches.failed_at = self._wakeups.generation
        searches.memory.exhausted.clear()
        if steps > _LONG_SEARCH:
            searches.not_before = now + searches.next_pause
            searches.next_pause = min(max(2 * searches.next_pause, SECOND), MINUTE)
        return False

    def _search(self, attempt: Attempt, searches: _Searches, evaluators: list[Evaluator]) -> bool:
        request, candidates = attempt.request, self._candidates
        claims, may_preempt, may_reclaim = (
            self._claims(request),
            self._may_preempt(request),
            self._may_reclaim(request),
        )
        if not may_preempt and not any(map(_is_owed, claims)):
            searches.verdict = NoEviction.NOT_OWED
            return False
        below_priority = request.priority if may_preempt else None
        own = candidates.own(request.job.queue, below_priority)
        for claim in claims if may_reclaim and may_preempt else ():
            gpus, others = candidates.sum_up(own, claim.resources)
            claim.own_freeable = Footprint(sum(gpus), tuple(gpus), tuple(others))
        owed = list(filter(_is_owed, claims)) if may_reclaim else []
        guaranteed = [claim for claim in owed if claim.may_be_guaranteed()]
        if guaranteed and _overrule_reservations(attempt) and place(attempt, future=False):
            return True

        def search(claimed: Sequence[Claim], memory: SearchMemory, *, typed_only: bool = False) -> bool:
            slots = own
            for claim in claimed:
                claim.typed_only = typed_only
                slots = slots | candidates.borrowed(claim, guaranteed=claim in guaranteed)
            trial = Trial(attempt, claims[0], claimed, candidates, self._eligibility)
            trial.below_priority, trial.preemptors = below_priority, self._preemptors
            evaluators.append(Evaluator(trial, self._queues, candidates, candidates.select(slots), memory))
            found = evaluators[-1].run()
            if len(evaluators) == 1 or typed_only:
                searches.verdict = _verdict(
                    evaluators[-1], trial, is_owed=bool(owed), may_reclaim=may_reclaim
                )
            return found

        if search(owed, searches.memory):
            return True
        if any(map(self._is_crowded_out, guaranteed)) and search(owed, SearchMemory(), typed_only=True):
            return True
        # The steps may all have gone on other queues' pods, while the queue's own would do.
        return bool(owed) and may_preempt and evaluators[0].ran_out and search([], SearchMemory())

    def _is_crowded_out(self, claim: Claim) -> bool:
        """Whether guarantees of any type cover so many cards of the claimant's types that its own cannot be met."""
        queues = self._queues
        typed = [
            pools
            for queue in queues.tree.path(claim.queue)
            for pools, _ in queues.guarantee(queue.name).by_type.values()
            if not pools.isdisjoint(claim.reach)
        ]
        return any(
            self._promised_below("", pools) > sum(queues.shares.capacity[pool] for pool in pools) + TOLERANCE
            for pools in typed
        )

    def _promised_below(self, parent: str, pools: frozenset[int]) -> float:
        """Return the cards of some pools that a queue's descendants are guaranteed by type, or hold by any type."""
        queues, promised = self._queues, 0.0
        for queue in queues.tree.children.get(parent, ()):
            guarantee, held = queues.guarantee(queue.name), queues.held_gpus(queue.name)
            beyond_typed, borrowed = guarantee.uncovered(held, typed_only=True), guarantee.uncovered(held)
            by_type = sum(amount for named, amount in guarantee.by_type.values() if named <= pools)
            by_any = sum(beyond_typed[pool] - borrowed[pool] for pool in pools)
            promised += max(by_type + by_any, self._promised_below(queue.name, pools))
        return promised

    def _claims(self, request: PodSetRequest) -> list[Claim]:
        """Return its claim; or two, if it can start with members that ask for GPUs and also without any."""
        fits, shapes = self._fits, request.shapes
        reach, least = self._queues.reach(shapes), request.charge(fits)
        names = dict.fromkeys(name for shape in shapes for name in shape.request.amounts())
        asked = [name for name in names if name not in fits.cluster.gpu_resources]
        charges = [least]
        gpus = [units for shape in shapes if (units := fits.demand(shape).least.get(GPUS))]
        if gpus and not least.get(GPUS):
            charges.append(least.clone().add(Resource(scalars={GPUS: min(gpus)})))
        by_share = not self.thrashing.bars(request.job)
        return [
            Claim(self._queues, request.job, charge, reach, asked, by_share=by_share) for charge in charges
        ]

    def _may_preempt(self, request: PodSetRequest) -> bool:
        if not (self._preempts and request.may_evict):
            return False
        use, priority = self._fits.cluster.queue_use[request.job.queue], request.priority
        return min(use.priorities, default=priority) < priority or not use.pipelined.is_empty()

    def _may_reclaim(self, request: PodSetRequest) -> bool:
        fits, job = self._fits, request.job
        if not (self._queues.reclaims and request.may_evict):
            return False
        if not any(use.has_jobs for name, use in fits.cluster.queue_use.items() if name != job.queue):
            return False
        return fits.policy.preemptive(job, request.charge(fits))


def _overrule_reservations(attempt: Attempt) -> bool:
    """Drop other queues' reservations, which do not hold against a guarantee. Return whether there were any."""
    respected, queue = attempt.reservations, attempt.request.job.queue
    attempt.reservations = [
        each for each in respected if each.job.queue == queue or not isinstance(each, Reservation)
    ]
    return len(attempt.reservations) < len(respected)


def _is_owed(claim: Claim) -> bool:
    return claim.may_be_guaranteed() or claim.may_be_within_share()


def _verdict(evaluator: Evaluator, trial: Trial, *, is_owed: bool, may_reclaim: bool) -> NoEviction:
    if evaluator.ran_out:
        return NoEviction.GAVE_UP
    if trial.met_protection:
        return NoEviction.PROTECTED
    if not is_owed:
        return NoEviction.NOT_OWED if may_reclaim else NoEviction.TOO_FEW_BELOW
    return NoEviction.TOO_LITTLE_BORROWED if evaluator.too_few else NoEviction.WOULD_BE_UNFAIR
