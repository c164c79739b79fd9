"""Offers a search the nodes on which eviction makes room for a task, the least harmful first."""

import heapq
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import NamedTuple

import numpy as np

from streams.model import Shape, TaskInfo
from streams.model.resource import GPUS
from streams.model.task import PIPELINED, RELEASING
from streams.scheduler.cache.node_table import Mask
from streams.scheduler.framework.statement import assignment, unplaced
from streams.scheduler.placement.search import Steps
from streams.scheduler.preemption.candidates import Selection
from streams.scheduler.preemption.node_victims import DeviceDryRun, NodeDryRun, NodeVictims
from streams.scheduler.preemption.trial import Trial
from streams.scheduler.preemption.victims import Harm, VictimGroup
from streams.scheduler.reservation.replacements import ReplacementReservation

_NODES_COMPARED = 8


class _Option(NamedTuple):
    harm: Harm
    groups: list[VictimGroup]


@dataclass(slots=True)
class SearchMemory:
    """What the searches for one equivalence class pass on to the next."""

    harms: dict[tuple[Shape, int, int], tuple[int, Harm]] = field(default_factory=dict)
    """By shape, level and row: the row's version and the harm of making room there. It only orders the rows."""
    exhausted: set[tuple[Shape, int, int]] = field(default_factory=set)
    """The same keys for rows that offer nothing. A search that ran out of steps goes on without them."""


class NodeOptions:
    """For one search at one level. Make it before anything is moved."""

    def __init__(self, trial: Trial, selection: Selection, steps: Steps, memory: SearchMemory) -> None:
        self._trial = trial
        self._attempt = trial.attempt
        self._fits = fits = trial.attempt.fits
        self._steps = steps
        self._memory = memory
        self._hopeless: dict[tuple[Shape, int], int] = {}
        """The row's version when it was found too full."""
        self._rankings: dict[bytes, list[int]] = {}
        self._rejected_at_first: dict[TaskInfo, Mask] = {}
        request, open_rows = self._attempt.request, fits.table.present.copy()
        for reservation in self._attempt.reservations:
            held = reservation.rows
            if isinstance(reservation, ReplacementReservation):
                # A little CPU that is held must not shield a node's GPUs. Placing still keeps clear of it.
                held = held[reservation.claims[:, fits.table.column(GPUS)] > 0]
            open_rows[held] = False
        for task in request.tasks if request.is_gang else [request.first_task]:
            self._rejected_at_first[task] = self._rejected(task)
        for key, kind in request.kinds.items():
            shape = kind.task.shape
            rows, confined = (
                fits.usable(shape) & open_rows,
                self._attempt.confinement.rows_for(request, shape),
            )
            self._rankings[key] = selection.promising_rows(
                fits.demand(shape),
                rows if confined is None else rows & confined,
                trial.level,
                self._rejected_at_first[kind.task],
            )

    def for_task(self, task: TaskInfo) -> Iterator[tuple[int, list[VictimGroup]]]:
        """Yield each row with its best victims, and after them all its other sets. Undo each before asking for more."""
        rejected, allowed = self._rejected(task), self._attempt.allowed_rows(task)
        # A filter that the gang's own members have brought about is not lifted by evicting others.
        closed = (
            rejected & ~self._rejected_at_first[task] if self._trial.state.placed else np.zeros_like(rejected)
        )
        ranking = np.array(self._rankings[task.shape.fit_key], np.int64)
        rows = iter(ranking[~(closed if allowed is None else closed | ~allowed)[ranking]].tolist())
        heap: list[tuple[Harm, int, int]] = []
        fresh: dict[int, _Option] = {}
        offered: list[tuple[int, list[VictimGroup]]] = []
        for number, row in enumerate(chain(rows, [-1])):
            if row >= 0 and (harm := self._known_harm(task, row, bool(rejected[row]), fresh)):
                heapq.heappush(heap, (harm, number, row))
            while heap and (row < 0 or len(heap) >= _NODES_COMPARED or self._steps.left <= 0):
                _, place, best = heapq.heappop(heap)
                option = fresh.get(best) or self._evaluate(task, best, bool(rejected[best]))
                if option and heap and best not in fresh and option.harm > heap[0][0]:
                    fresh[best] = option
                    heapq.heappush(heap, (option.harm, place, best))
                elif option:
                    offered.append((best, option.groups))
                    yield offered[-1]
            if self._steps.left <= 0:
                return
        for row, first in offered:
            victims, taken = self._victims(task, row, bool(rejected[row])), _task_set(first)
            others = (
                [each for each in victims.every(self._steps) if _task_set(each) != taken] if victims else []
            )
            yield from ((row, each) for each in sorted(others, key=self._trial.harm))

    def _known_harm(self, task: TaskInfo, row: int, rejected: bool, fresh: dict[int, _Option]) -> Harm | None:
        table, key = self._fits.table, (task.shape, self._trial.level, row)
        table.sync()
        version, known = table.version.item(row), self._memory.harms.get(key)
        if self._hopeless.get((task.shape, row)) == version or key in self._memory.exhausted:
            return None
        if known and known[0] == version:
            return known[1]
        option = self._evaluate(task, row, rejected)
        if option:
            fresh[row] = option
        return option.harm if option else None

    def _evaluate(self, task: TaskInfo, row: int, rejected: bool) -> _Option | None:
        trial, table = self._trial, self._fits.table
        self._steps.spend()
        victims, key = self._victims(task, row, rejected), (task.shape, trial.level, row)
        groups = victims and (victims.best() or min(victims.every(self._steps), key=trial.harm, default=None))
        table.sync()
        if not groups:
            if not victims and not rejected:
                self._hopeless[task.shape, row] = table.version.item(row)
            if self._attempt.request.count == 1 and trial.only is None:
                self._memory.exhausted.add(key)
            return None
        wanted = max(1, self._attempt.request.count - len(trial.state.placed))
        gained = min(wanted, self._dry_run(task, row).pods_without(_task_set(groups))) if wanted > 1 else 1
        option = _Option(trial.harm(groups, max(1, gained)), groups)
        self._memory.harms[key] = (table.version.item(row), option.harm)
        return option

    def _victims(self, task: TaskInfo, row: int, rejected: bool) -> NodeVictims | None:
        """Return the choices on a node, or None if no eviction there would let the task on."""
        trial, node = self._trial, self._fits.table.node_at(row)
        here, dry_run = trial.evictable(node.tasks.values()), self._dry_run(task, row)
        if not dry_run.fits_without(here):
            return None
        rejected = rejected or self._fits.refusal(task, row) is not None
        required = self._in_the_way(task, row, here) if rejected else []
        if required is None:
            return None
        trial.next_pod = trial.claim.footprint(
            [(self._fits.demand(task.shape).charge_at(row).charge, node.name)]
        )
        victims = NodeVictims(dry_run, trial, here, required)
        return None if victims.is_hopeless() else victims

    def _in_the_way(self, task: TaskInfo, row: int, here: Sequence[TaskInfo]) -> list[TaskInfo] | None:
        """Return the pods that must go to lift the filters, or None if no eviction would."""
        fits, trial, statement = self._fits, self._trial, self._attempt.statement
        node = fits.table.node_at(row)
        required = list(
            dict.fromkeys(each for hook in fits.policy.conflicts_hooks for each in hook(task, node))
        )
        if len(trial.evictable(required)) < len(required):
            return None

        def passes_without(tasks: Sequence[TaskInfo]) -> bool:
            self._steps.spend()
            mark = statement.mark()
            for each in tasks:
                statement.move(
                    each,
                    unplaced(each)
                    if each.status is PIPELINED
                    else assignment(each)._replace(status=RELEASING),
                )
            passes = not self._rejected(task)[row] and fits.refusal(task, row) is None
            statement.roll_back(mark)
            return passes

        if required and passes_without(required):
            return required
        # As kube-scheduler does: take them all, and then put back as many as possible, the most important first.
        harms = {
            each: trial.harm(groups)
            for each in here
            if each not in required and (groups := trial.groups([each]))
        }
        others = sorted(harms, key=harms.__getitem__, reverse=True)
        if not others or not passes_without([*required, *others]):
            return None
        for each in list(others):
            rest = [other for other in others if other is not each]
            if passes_without([*required, *rest]):
                others = rest
        return [*required, *others]

    def _dry_run(self, task: TaskInfo, row: int) -> NodeDryRun:
        fits = self._fits
        node, on_node = fits.table.node_at(row), fits.demand(task.shape).charge_at(row)
        if task.shape.devices:
            return DeviceDryRun(
                node, on_node, fits.devices.dry_run(task, row), fits.devices.tracker.usage.holds_any
            )
        return NodeDryRun(node, on_node)

    def _rejected(self, task: TaskInfo) -> Mask:
        rejected = np.zeros(len(self._fits.table.nodes), np.bool_)
        for _, rows in self._fits.rejections(task, future=True):
            self._attempt.pod_specific_failure = True
            rejected |= rows
        return rejected


def _task_set(groups: Sequence[VictimGroup]) -> set[TaskInfo]:
    return {task for group in groups for task in group.tasks}
