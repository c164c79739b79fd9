"""Finds the least harmful victims that let a whole request start, and takes none that it can do without."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice
from typing import NamedTuple

from streams.model import TaskInfo
from streams.model.resource import units_per_whole
from streams.model.task import PIPELINED
from streams.scheduler.cache.node_table import Ints
from streams.scheduler.entitlement.entitlement import Entitlement
from streams.scheduler.entitlement.limits import limiting_queue
from streams.scheduler.placement.bounds import may_fit, may_pass_filters
from streams.scheduler.placement.confinement import ANYWHERE, Confinement, confinements
from streams.scheduler.placement.place import place
from streams.scheduler.placement.search import Steps
from streams.scheduler.placement.topology import domains_large_enough
from streams.scheduler.preemption.candidates import Candidates, Selection
from streams.scheduler.preemption.node_options import SearchMemory
from streams.scheduler.preemption.trial import Trial
from streams.scheduler.preemption.victim_search import VictimSearch
from streams.scheduler.preemption.victims import Harm, VictimGroup

_STEPS, _STEPS_PER_POD = 600, 24
_CONFINEMENTS_COMPARED = 8
_IMPROVEMENTS = 4


class _Plan(NamedTuple):
    harm: Harm
    level: int
    victims: list[VictimGroup]
    nodes: dict[TaskInfo, str]


class Evaluator:
    def __init__(
        self,
        trial: Trial,
        queues: Entitlement,
        candidates: Candidates,
        selection: Selection,
        memory: SearchMemory,
    ) -> None:
        self._trial = trial
        self._attempt = trial.attempt
        self._fits = trial.attempt.fits
        self._queues = queues
        self._candidates = candidates
        self._selection = selection
        self._memory = memory
        self.steps_taken = 0.0
        self.ran_out = False
        """A search ended for want of steps, and not of choices."""
        self.too_few = False
        """The request would not fit even if every candidate went."""

    def run(self) -> bool:
        """On success the attempt's statement holds the victims as releasing and the request as pipelined."""
        mark, plan = self._trial.mark(), self._best_plan()
        if plan and self._apply(self._with_gangs_spared(plan)):
            return True
        self._trial.roll_back(mark)
        self._attempt.confinement = ANYWHERE
        return False

    def _best_plan(self) -> _Plan | None:
        """Search at the lowest level that has the room. If that fails, search at the highest and work down."""
        levels = self._selection.levels()
        if not levels or not self._may_suffice(levels[-1]):
            self.too_few = True
            return None
        lowest = bisect_left(levels, True, hi=len(levels) - 1, key=self._may_suffice)
        if lowest == len(levels) - 1:
            return self._search(levels[-1], _STEPS)
        if plan := self._search(levels[lowest], _STEPS / 2):
            return plan
        plan = self._search(levels[-1], _STEPS)
        for _ in range(_IMPROVEMENTS):
            lower = [level for level in levels[lowest + 1 :] if plan and level < plan.level]
            better = self._search(lower[-1], _STEPS) if lower else None
            if better is None:
                break
            plan = better
        return plan

    def _may_suffice(self, level: int) -> bool:
        fits, request = self._fits, self._attempt.request
        limit = fits.policy.limit(request.job, request.charge(fits), future=True)
        if limit and limit.resource in fits.table.names:
            below = self._queues.tree.subtree(limiting_queue(self._queues, request.job, limit))
            held = self._selection.held(
                [self._candidates.numbers[each] for each in below], level, fits.table.column(limit.resource)
            )
            if held < round((limit.needed - limit.available) * units_per_whole(limit.resource) * (1 - 1e-9)):
                return False
        return any(True for _ in self._confinements(self._selection.room_at(level)))

    def _confinements(self, room: Ints) -> Iterator[Confinement]:
        fits, request = self._fits, self._attempt.request
        possible = confinements(fits, request, domains_large_enough(fits, request, room))
        return (
            each
            for each in possible
            if may_fit(fits, request, each, room) and may_pass_filters(fits, request, each, room)
        )

    def _search(self, level: int, budget: float) -> _Plan | None:
        steps, self._trial.level = Steps(budget, _STEPS_PER_POD), level
        plans = (
            self._search_in(each, steps)
            for each in self._confinements(self._selection.room_at(level))
            if steps.left > 0
        )
        best = min(
            islice(filter(None, plans), _CONFINEMENTS_COMPARED), key=lambda plan: plan.harm, default=None
        )
        self.steps_taken += steps.taken
        self.ran_out |= steps.left <= 0
        return best

    def _search_in(self, confinement: Confinement, steps: Steps) -> _Plan | None:
        trial, mark, plan = self._trial, self._trial.mark(), None
        self._attempt.confinement = confinement
        if VictimSearch(trial, self._queues, self._candidates, self._selection, steps, self._memory).run():
            victims, nodes = trial.victims, {task: task.node_name for task in trial.state.placed}
            trial.roll_back(mark)
            plan = _Plan(trial.harm(victims), max(map(trial.level_of, victims), default=0), victims, nodes)
        trial.roll_back(mark)
        self._attempt.confinement = ANYWHERE
        return plan

    def _with_gangs_spared(self, plan: _Plan) -> _Plan:
        """Where an elastic gang goes whole, see whether its surplus and the other victims would do."""
        trial = self._trial
        elastic = [
            each.job for each in plan.victims if each.breaks_gang and len(each.tasks) > each.job.min_available
        ]
        for trial.unbroken in elastic[:_IMPROVEMENTS]:
            trial.only = frozenset(task for group in plan.victims for task in group.tasks)
            plan = self._search(plan.level, _STEPS / 4) or plan
        trial.only = trial.unbroken = None
        return plan

    def _apply(self, plan: _Plan) -> bool:
        """Carry a plan out, but give back each victim without which the request still fits."""
        trial, nodes = self._trial, plan.nodes
        trial.take(plan.victims)
        may_be_needless = len(plan.victims) > 1
        while may_be_needless:
            before = len(trial.victims)
            for group in sorted(trial.victims, key=lambda each: trial.harm([each]), reverse=True):
                mark = trial.mark()
                trial.give_back(group)
                if found := self._placement(nodes):
                    nodes = found
                else:
                    trial.roll_back(mark)
            # One victim may have been needed only for the grounds to take another.
            may_be_needless = 1 < len(trial.victims) < before
        return self._put_on(nodes)

    def _placement(self, nodes: dict[TaskInfo, str]) -> dict[TaskInfo, str] | None:
        """Return where the request would go beside the present victims: on these nodes, or else on any."""
        trial, attempt, table = self._trial, self._attempt, self._fits.table
        table.sync()
        if not may_fit(self._fits, attempt.request, ANYWHERE, table.future_idle):
            return None
        mark = trial.mark()
        for put in (partial(self._put_on, nodes), self._put_anywhere):
            found = {task: task.node_name for task in trial.state.placed} if put() else None
            trial.roll_back(mark)
            attempt.confinement = ANYWHERE
            if found:
                return found
        return None

    def _put_on(self, nodes: dict[TaskInfo, str]) -> bool:
        return self._attempt.put_on(nodes, future=True) and self._has_grounds(list(nodes))

    def _put_anywhere(self) -> bool:
        trial, attempt, mark = self._trial, self._attempt, self._trial.mark()
        if not place(attempt, future=True):
            return False
        if self._has_grounds([task for task in attempt.statement.moved(mark[0]) if task.status is PIPELINED]):
            return True
        trial.roll_back(mark)
        return attempt.request.is_gang and self._put_other_members()

    def _put_other_members(self) -> bool:
        """Seek, with no further victim, members or nodes that take less of the queue's share."""
        trial, steps = self._trial, Steps(_STEPS / 10, _STEPS_PER_POD)
        trial.only, found = frozenset(), False
        self._fits.table.sync()
        for confinement in self._confinements(self._fits.table.future_idle.copy()):
            self._attempt.confinement, mark = confinement, trial.mark()
            search = VictimSearch(
                trial, self._queues, self._candidates, self._selection, steps, SearchMemory()
            )
            if (found := search.run()) or steps.left <= 0:
                break
            trial.roll_back(mark)
        trial.only = None
        return found

    def _has_grounds(self, placed: Sequence[TaskInfo]) -> bool:
        self._trial.note_placed(placed)
        return self._trial.has_grounds()
