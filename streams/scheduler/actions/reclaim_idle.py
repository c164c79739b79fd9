"""Evicts holders that have stayed idle after a warning, if a waiting request then starts."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

from streams.model import TaskInfo
from streams.model.resource import GPUS
from streams.model.task import ALLOCATED_STATUSES, PIPELINED, RELEASING
from streams.scheduler.framework.fit_cache import FitCache
from streams.scheduler.framework.statement import assignment
from streams.scheduler.framework.wakeups import Wakeups
from streams.scheduler.pending.request import PodSetRequest
from streams.scheduler.placement.attempt import Attempt
from streams.scheduler.placement.place import place
from streams.scheduler.preemption.eligibility import DisruptionBudgets, EvictionEligibility
from streams.scheduler.preemption.idleness import IdleHolders
from streams.scheduler.preemption.victims import can_spare, unvetoed
from streams.timestamps import SECOND

_CANDIDATES = 128
_PAUSE = 10 * SECOND

Unit = list[TaskInfo]
"""The pods that go together: a whole gang, or one pod of any other job."""


@dataclass(slots=True)
class IdleReclaimer:
    fits: FitCache
    holders: IdleHolders
    eligibility: EvictionEligibility
    wakeups: Wakeups
    _failed: set[Hashable] = field(default_factory=set)
    """The equivalence classes that have failed, and are not tried again before `_paused_until`."""
    _paused_until: int = 0

    def may_help(self, request: PodSetRequest) -> bool:
        return request.may_evict and self.holders.has_overdue and request.charge(self.fits).get(GPUS) > 0

    def make_room(self, attempt: Attempt) -> bool:
        """On success the attempt's statement holds the victims as releasing, and the request as pipelined."""
        if not self.may_help(attempt.request):
            return False
        now, key = self.fits.cluster.now, attempt.request.equivalence_key()
        if now >= self._paused_until:
            self._failed, self._paused_until = set(), now + _PAUSE
        if key in self._failed:
            self.wakeups.requeue_at(attempt.request.job.key, self._paused_until)
            return False
        if not (found := self._search(attempt)):
            self._failed.add(key)
        return found

    def _search(self, attempt: Attempt) -> bool:
        budgets = self.eligibility.budgets()
        units = self._candidates(attempt, budgets)
        nodes = self._nodes_without(attempt, units)
        if nodes is None:
            return False
        # The most recently idle are spared first.
        for unit in units[::-1]:
            rest = [each for each in units if each is not unit]
            if (found := self._nodes_without(attempt, rest)) is not None:
                units, nodes = rest, found
        victims, mark = [task for unit in units for task in unit], attempt.statement.mark()
        _evict(attempt, units)
        if not (budgets.allow(budgets.tally(victims)) and attempt.put_on(nodes, future=True)):
            attempt.statement.roll_back(mark)
            return False
        self.holders.note_evicted(victims)
        return True

    def _candidates(self, attempt: Attempt, budgets: DisruptionBudgets) -> list[Unit]:
        """Return the idle units that nothing protects. A gang is idle only if each of its pods with GPUs is."""
        fits, request, overdue = self.fits, attempt.request, dict.fromkeys(self.holders.overdue())
        usable = [fits.usable(shape) for shape in request.shapes]
        units, seen = list[Unit](), set[TaskInfo]()
        for task in overdue:
            job, row = fits.cluster.jobs[task.job], fits.table.row_of.get(task.node_name)
            in_the_way = attempt.limit or (row is not None and any(rows[row] for rows in usable))
            if task in seen or job is request.job or not in_the_way:
                continue
            whole = job.min_available > 1 or not can_spare(job, list(job.tasks.values()))
            unit = job.tasks_in(*sorted(ALLOCATED_STATUSES)) if whole else [task]
            seen.update(unit)
            if (
                all(each in overdue or not each.resreq.get(GPUS) for each in unit)
                and all(self.eligibility.is_preemptable(each, budgets) for each in unit)
                and budgets.allow(budgets.tally(unit))
                and unvetoed(fits, request, job, unit)
            ):
                units.append(unit)
            if len(units) == _CANDIDATES:
                break
        return units

    def _nodes_without(self, attempt: Attempt, units: Sequence[Unit]) -> dict[TaskInfo, str] | None:
        """Return where the request would go once these have left, or None if it would not start."""
        trial = Attempt(self.fits, attempt.request, attempt.reservations)
        _evict(trial, units)
        fits = bool(units) and place(trial, future=True)
        nodes = {task: task.node_name for task in trial.statement.moved() if task.status is PIPELINED}
        trial.statement.roll_back()
        return nodes if fits else None


def _evict(attempt: Attempt, units: Sequence[Unit]) -> None:
    for unit in units:
        for task in unit:
            attempt.statement.move(task, assignment(task)._replace(status=RELEASING))
