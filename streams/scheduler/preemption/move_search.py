"""Finds cheap moves that let a whole request start, and keeps none that it can do without."""

from collections import deque
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from streams.model import Resource, Shape, TaskInfo
from streams.model.resource import GPUS
from streams.model.task import ALLOCATED_STATUSES, PIPELINED, RELEASING
from streams.scheduler.cache.node_table import Ints, Mask
from streams.scheduler.framework.statement import assignment, unplaced
from streams.scheduler.pending.request import PodSetRequest, gang_request, size_of
from streams.scheduler.placement.attempt import Attempt
from streams.scheduler.placement.confinement import ANYWHERE, confinements
from streams.scheduler.placement.place import place
from streams.scheduler.placement.topology import domains_large_enough
from streams.scheduler.preemption.movable import Movables, MoveUnit
from streams.scheduler.reservation.replacements import ReplacementReservation

_STEPS = 2000
_NODES = 128
_UNITS_PER_NODE = 16
_OPTIONS_PER_NODE = 16
_CONFINEMENTS = 8

Destinations = dict[TaskInfo, tuple[str, Resource]]
"""Each moved pod's new node, and what it will hold there."""


class MovePlan(NamedTuple):
    units: list[MoveUnit]
    nodes: dict[TaskInfo, str]
    """Of the request's pods."""
    destinations: Destinations

    @property
    def gpu_hours(self) -> float:
        return sum(unit.gpu_hours for unit in self.units)


class _Option(NamedTuple):
    """Units whose leaving makes room for one pod on a row. The cheaper compares lower."""

    gpu_hours: float
    pods: int
    row: int
    units: list[MoveUnit]


class MoveSearch:
    def __init__(self, attempt: Attempt, movables: Movables, most_pods: int, *, dry: bool = False) -> None:
        """A `dry` search asks what would do if there were destinations, and seeks none."""
        self._attempt = attempt
        self._fits = attempt.fits
        self._movables = movables
        self._most_pods = most_pods
        self._dry = dry
        self._options: dict[tuple[bytes, int], list[_Option]] = {}
        self._room: dict[bytes, Mask] = {}
        self.steps = 0

    def run(self) -> MovePlan | None:
        """Return the cheapest plan found. The attempt is left as it was."""
        attempt, fits, plans = self._attempt, self._fits, []
        possible = confinements(fits, attempt.request, domains_large_enough(fits, attempt.request))
        for attempt.confinement in islice(possible, _CONFINEMENTS):
            mark, self._options = attempt.statement.mark(), {}
            if plan := self._make_room():
                plans.append(plan)
            attempt.statement.roll_back(mark)
        attempt.confinement = ANYWHERE
        best = min(plans, key=lambda plan: plan.gpu_hours, default=None)
        return best if best is None or self._dry else self._without_needless(best)

    def apply(self, plan: MovePlan) -> bool:
        """Leave the moved pods releasing, and the request pipelined, in the attempt's statement."""
        mark = self._attempt.statement.mark()
        self._evict(plan.units)
        if not (applied := self._attempt.put_on(plan.nodes, future=True)):
            self._attempt.statement.roll_back(mark)
        return applied

    def _make_room(self) -> MovePlan | None:
        attempt, units = self._attempt, list[MoveUnit]()
        tasks = attempt.request.first_choice
        for task in tasks:
            if not (attempt.put(task, future=True) or self._clear_a_node(task, units)):
                return None
            self._forget_options([task])
        if not (units and self._fits.policy.job_pipelined(attempt.request.job)):
            return None
        found = self._destinations(units)
        return None if found is None else MovePlan(units, {task: task.node_name for task in tasks}, found)

    def _clear_a_node(self, task: TaskInfo, units: list[MoveUnit]) -> bool:
        """Place a pod by the cheapest option that leaves every moved pod a destination, and add its units."""
        attempt, budgets = self._attempt, self._movables.budgets
        for option in sorted(self._options_for(task), key=lambda each: each[:3]):
            if self.steps > _STEPS:
                break
            pods = [each for unit in (*units, *option.units) for each in unit.tasks]
            if len(pods) > self._most_pods or not budgets.allow(budgets.tally(pods)):
                continue
            mark, self.steps = attempt.statement.mark(), self.steps + 1
            self._evict(option.units)
            if attempt.admits(task, option.row, True):
                attempt.occupy(task, option.row, True)
                if self._destinations([*units, *option.units]) is not None:
                    units += option.units
                    self._forget_options([each for unit in option.units for each in unit.tasks])
                    return True
            attempt.statement.roll_back(mark)
        return False

    def _forget_options(self, changed: Sequence[TaskInfo]) -> None:
        for task in changed:
            for key in self._attempt.request.kinds:
                self._options.pop((key, self._fits.table.row_of.get(task.node_name, -1)), None)

    def _options_for(self, task: TaskInfo) -> Iterator[_Option]:
        """Yield the options on the nodes that have the most GPUs free."""
        fits, table = self._fits, self._fits.table
        table.sync()
        usable, allowed = fits.large_enough(task.shape), self._attempt.allowed_rows(task)
        rows = np.flatnonzero(usable if allowed is None else usable & allowed)
        rows = rows[np.argsort(-table.future_idle[rows, table.column(GPUS)], kind="stable")]
        with_options = (options for row in rows.tolist() if (options := self._options_on(task.shape, row)))
        for options in islice(with_options, _NODES):
            yield from options

    def _options_on(self, shape: Shape, row: int) -> list[_Option]:
        if (shape.fit_key, row) in self._options:
            return self._options[shape.fit_key, row]
        table, freed = self._fits.table, dict[MoveUnit, Ints]()
        for task in table.node_at(row).tasks.values():
            unit = self._movables.unit_of(task) if task.status in ALLOCATED_STATUSES else None
            if unit and self._could_leave(task, row, shape):
                freed[unit] = table.vector(task.resreq.amounts()) + freed.get(unit, 0)
        lacking = self._fits.demand(shape).vector - table.future_idle[row]
        useful = [unit for unit, amounts in freed.items() if amounts[lacking > 0].any()]
        cheapest = sorted(useful, key=lambda unit: unit.gpu_hours)[:_UNITS_PER_NODE]
        options = self._options[shape.fit_key, row] = [
            _Option(sum(unit.gpu_hours for unit in units), sum(len(unit.tasks) for unit in units), row, units)
            for units in islice(
                _covers([(unit, freed[unit]) for unit in cheapest], lacking), _OPTIONS_PER_NODE
            )
        ]
        return options

    def _could_leave(self, task: TaskInfo, row: int, claimant: Shape) -> bool:
        """Whether another node has room for a pod, as far as sums tell. It spares most trials."""
        fits, key = self._fits, task.shape.fit_key
        if key not in self._room:
            room = fits.table.allocatable if self._dry else fits.table.idle
            self._room[key] = fits.usable(task.shape) & (fits.demand(task.shape).slots(room) > 0)
        if self._dry and task.resreq.get(GPUS) >= fits.demand(claimant).least.get(GPUS):
            # A gap that took this pod would take the claimant's.
            return False
        return int(np.count_nonzero(self._room[key])) > int(self._room[key][row])

    def _evict(self, units: Sequence[MoveUnit]) -> None:
        for unit in units:
            for task in unit.tasks:
                self._attempt.statement.move(task, assignment(task)._replace(status=RELEASING))

    def _destinations(self, units: Sequence[MoveUnit]) -> Destinations | None:
        """Place each unit as its replacement would be placed: on room that is free now, or a gang's own."""
        fits, statement, table = self._fits, self._attempt.statement, self._fits.table
        mark, found, vacated = statement.mark(), Destinations(), set[int]()
        for unit in () if self._dry else sorted(units, key=_largest_pod, reverse=True):
            self.steps += len(unit.tasks)
            sources = {table.row_of[each.node_name] for each in unit.tasks if each.node_name in table.row_of}
            closed = np.array(sorted(vacated | sources if len(unit.tasks) == 1 else vacated), np.int64)
            vacated |= sources
            for task in unit.tasks:
                statement.move(task, unplaced(task))
            barrier = ReplacementReservation(
                unit.job, closed, frozenset(closed.tolist()), table.allocatable[closed]
            )
            trial = Attempt(fits, self._replacement(unit), [*self._attempt.reservations, barrier])
            trial.statement = statement
            if not place(trial, future=False):
                statement.roll_back(mark)
                return None
            found |= {task: (task.node_name, task.resreq) for task in unit.tasks}
        statement.roll_back(mark)
        return found

    def _replacement(self, unit: MoveUnit) -> PodSetRequest:
        if len(unit.tasks) == 1:
            return PodSetRequest(unit.job, [], deque(unit.tasks), 1)
        tasks = sorted(unit.tasks, key=size_of, reverse=True)
        return gang_request(self._fits.cluster, unit.job, tasks, [], len(tasks))

    def _without_needless(self, plan: MovePlan) -> MovePlan:
        """Leave each unit where it is, the dearest first, if the request can then still start somewhere."""
        attempt = self._attempt
        for unit in sorted(plan.units, key=lambda each: each.gpu_hours, reverse=True):
            mark, rest = attempt.statement.mark(), [each for each in plan.units if each is not unit]
            self._evict(rest)
            if rest and place(attempt, future=True) and (found := self._destinations(rest)) is not None:
                placed = [task for task in attempt.statement.moved(mark) if task.status is PIPELINED]
                plan = MovePlan(rest, {task: task.node_name for task in placed}, found)
            attempt.statement.roll_back(mark)
            attempt.confinement = ANYWHERE
        return plan


def _largest_pod(unit: MoveUnit) -> tuple[int, int, int]:
    return max(map(size_of, unit.tasks))


def _covers(offers: Sequence[tuple[MoveUnit, Ints]], lacking: Ints) -> Iterator[list[MoveUnit]]:
    """Yield sets of units that free what is lacking, those of the earlier offers first."""
    if not (lacking > 0).any():
        yield []
        return
    left, seen = sum((freed for _, freed in offers), np.zeros_like(lacking)), set()
    for index, (unit, freed) in enumerate(offers):
        if (left < lacking).any():
            return
        left = left - freed
        # Of two that are alike, the dearer is taken only along with the cheaper.
        alike = (freed.tobytes(), unit.tasks[0].shape, len(unit.tasks))
        if alike not in seen and freed[lacking > 0].any():
            seen.add(alike)
            yield from ([unit, *rest] for rest in _covers(offers[index + 1 :], lacking - freed))
