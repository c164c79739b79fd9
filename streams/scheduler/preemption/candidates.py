"""The pods that might be evicted, as NumPy columns, so that a search looks closely at few nodes."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeVar

import numpy as np

from streams.model import TaskInfo
from streams.model.queue import ROOT_QUEUE
from streams.model.resource import CARD, GPUS
from streams.model.task import PIPELINED, RELEASING, UNKNOWN
from streams.scheduler.cache.demand import Demand
from streams.scheduler.cache.node_table import Ints, Mask, NodeTable
from streams.scheduler.cache.queue_tree import QueueTree
from streams.scheduler.entitlement.allowance import TOLERANCE
from streams.scheduler.entitlement.entitlement import Entitlement
from streams.scheduler.entitlement.pools import Reach
from streams.scheduler.entitlement.shares import Shares
from streams.scheduler.framework.fit_cache import FitCache
from streams.scheduler.preemption.claim import Claim
from streams.scheduler.preemption.victims import VictimGroup

_ROW, _QUEUE, _PRIORITY, _STARTED, _JOB_GPUS, _KIND, _AMOUNTS = range(7)
_NOMINATED, _SPARE, _MAYBE_SPARE, _NEEDED = range(4)
"""What a pod is to its job. Of an elastic gang's pod, only a closer look tells."""
_PRIORITIES = 2**33

T = TypeVar("T", int, Ints)


@dataclass
class Selection:
    """The candidates of one search.

    A level is twice a victim's rank, plus one if its gang breaks. A search at a level takes no victim above it.
    """

    table: NodeTable
    tasks: list[TaskInfo | None]
    """Of all candidates, by slot."""
    slots: Ints
    data: Ints
    ranks: Ints
    now: int
    _rooms: dict[int, Ints] = field(default_factory=dict)

    @cached_property
    def lowest_levels(self) -> Ints:
        levels: Ints = 2 * self.ranks + (self.data[:, _KIND] == _NEEDED)
        return levels

    def levels(self) -> list[int]:
        """Return the levels at which something more may go, in order."""
        elastic = 2 * self.ranks[self.data[:, _KIND] == _MAYBE_SPARE] + 1
        levels: list[int] = np.unique(np.concatenate((self.lowest_levels, elastic))).tolist()
        return levels

    def room_at(self, level: int) -> Ints:
        """Return each row's room if all candidates up to a level were gone."""
        if level not in self._rooms:
            self.table.sync()
            data, room = self.data[self.lowest_levels <= level], self.table.future_idle.copy()
            for column in range(room.shape[1]):
                np.add.at(room[:, column], data[:, _ROW], data[:, _AMOUNTS + column])
            self._rooms[level] = room
        return self._rooms[level]

    def held(self, queues: list[int], level: int, column: int) -> int:
        """Return how much the candidates of some queues hold, up to a level."""
        chosen = (self.lowest_levels <= level) & np.isin(self.data[:, _QUEUE], queues)
        return sum(self.data[chosen, _AMOUNTS + column].tolist())

    def of_queues(self, queues: list[int], level: int) -> list[TaskInfo]:
        """Return the candidates of some queues up to a level, roughly the least harmful first."""
        levels = self.lowest_levels
        chosen = np.flatnonzero((levels <= level) & np.isin(self.data[:, _QUEUE], queues))
        order = np.lexsort((self._work()[chosen], levels[chosen]))
        return [task for slot in self.slots[chosen[order]].tolist() if (task := self.tasks[slot])]

    def promising_rows(self, demand: Demand, rows: Mask, level: int, last: Mask) -> list[int]:
        """Order the rows on which eviction could make room for a pod, by a guess at the harm. `last` come later."""
        table, levels = self.table, self.lowest_levels
        chosen = np.flatnonzero((levels <= level) & rows[self.data[:, _ROW]])
        work = self._work()
        chosen = chosen[np.lexsort((work[chosen], levels[chosen], self.data[chosen, _ROW]))]
        on_row, columns = self.data[chosen, _ROW], np.flatnonzero(demand.vector)
        lacking = demand.vector[columns] - table.future_idle[:, columns]
        # Take each row's candidates from the least harmful, and see after which of them the pod fits.
        steps = np.column_stack((self.data[chosen][:, _AMOUNTS + columns], work[chosen])).astype(np.float64)
        sums = np.cumsum(steps, axis=0)
        sums -= (sums - steps)[np.searchsorted(on_row, on_row)]
        enough = np.flatnonzero((sums[:, :-1] >= lacking[on_row] * (1 - 1e-6)).all(axis=1))
        found, first = np.unique(on_row[enough], return_index=True)
        at = enough[first]
        ordered = found[np.lexsort((sums[at, -1], last[found], levels[chosen[at]]))]
        roomy = rows & (lacking <= 0).all(axis=1)
        roomy[found] = False
        return [*ordered.tolist(), *np.flatnonzero(roomy).tolist()]

    def _work(self) -> Ints:
        started = self.data[:, _STARTED]
        seconds = np.where(started > 0, self.now - started, 0) // 1000 + 1
        work: Ints = seconds * (self.data[:, _JOB_GPUS] + 1)
        return work


class Candidates:
    """It is brought up to date for the nodes that have changed, and only when a search asks."""

    def __init__(self, fits: FitCache, queues: Entitlement) -> None:
        self._cluster = fits.cluster
        self._table = fits.table
        self._queues = queues
        self._basis: tuple[int, QueueTree] | None = None
        self._position = -1
        self._data: Ints = np.zeros((0, 0), np.int64)
        self._tasks: list[TaskInfo | None] = []
        self._slots_of_row: dict[int, list[int]] = {}
        self._free_slots: list[int] = []
        self.numbers: dict[str, int] = {}
        """Each queue's number."""
        self._names: list[str] = []
        self._queue_ranks: Ints = np.zeros(0, np.int64)
        self._reclaimable: Mask = np.zeros(0, np.bool_)
        self._nested: Mask = np.zeros(0, np.bool_)
        self._lenders_under: Shares | None = None
        self._borrows: Mask = np.zeros((0, 0), np.bool_)
        """By queue and pool."""
        self._above_share: dict[Reach, Mask] = {}
        """By queue."""

    def rank(self, group: VictimGroup) -> int:
        """Order victims by their queue's priority, then their job's. A nomination is lowest, as nothing is lost."""
        job = group.job
        return 0 if group.nominated else _rank(self._queue_ranks.item(self.numbers[job.queue]), job.priority)

    def own(self, queue: str, below_priority: int | None) -> Mask:
        """Return the slots of a queue's jobs of lower priority."""
        self._refresh()
        data = self._data
        if below_priority is None:
            return np.zeros(len(data), np.bool_)
        own: Mask = (
            (data[:, _ROW] >= 0)
            & (data[:, _QUEUE] == self.numbers[queue])
            & (data[:, _PRIORITY] < below_priority)
        )
        return own

    def sum_up(self, slots: Mask, resources: list[str]) -> tuple[list[float], list[float]]:
        """Return what some slots hold: GPUs by pool, and each of these resources."""
        data, table, pools = self._data[slots], self._table, self._queues.terms.pools
        gpus = np.bincount(pools.of_row[data[:, _ROW]], data[:, _AMOUNTS + table.column(GPUS)], pools.count)
        return gpus.tolist(), [
            float(data[:, _AMOUNTS + table.column(name)].sum(dtype=np.float64)) for name in resources
        ]

    def borrowed(self, claim: Claim, *, guaranteed: bool) -> Mask:
        """Return the slots of other queues that the claim may have a ground to take."""
        self._refresh_lenders()
        data, pools = self._data, self._queues.terms.pools
        queue = data[:, _QUEUE]
        others: Mask = (data[:, _ROW] >= 0) & (queue != self.numbers[claim.queue]) & self._reclaimable[queue]
        lends: Mask = np.ones_like(self._borrows) if claim.typed_only else self._borrows.copy()
        if claim.asks_for_gpus and not guaranteed:
            lends &= self._queues_above_share(claim.reach)[:, None]
        has_gpus: Mask = data[:, _AMOUNTS + self._table.column(GPUS)] > 0
        # A gang goes whole for what it borrows anywhere, and that may free a pool in which its queue borrows nothing.
        lent = np.where(
            data[:, _KIND] >= _MAYBE_SPARE,
            lends.sum(axis=1)[queue] > 0,
            lends[queue, pools.of_row[data[:, _ROW]]],
        )
        lent &= has_gpus | (data[:, _KIND] != _SPARE)
        borrowed: Mask = others & (lent | ~has_gpus)
        for_others = borrowed & ~lent if claim.asks_for_gpus else borrowed
        if not (guaranteed and (claim.asks_for_gpus or not has_gpus[for_others].any())):
            within = [
                each
                for each in np.unique(queue[for_others]).tolist()
                if not claim.is_above_share_of_others(self._names[each])
            ]
            borrowed &= ~(for_others & np.isin(queue, within) & (has_gpus | (not guaranteed)))
        nested = np.unique(queue[borrowed & (self._nested[queue] | self._nested[self.numbers[claim.queue]])])
        return borrowed & ~np.isin(
            queue, [each for each in nested.tolist() if not claim.may_take_from(self._names[each])]
        )

    def select(self, slots: Mask) -> Selection:
        chosen = np.flatnonzero(slots)
        data = self._data[chosen]
        ranks = _rank(self._queue_ranks[data[:, _QUEUE]], data[:, _PRIORITY]) * (data[:, _KIND] != _NOMINATED)
        return Selection(self._table, self._tasks, chosen, data, ranks, self._cluster.now)

    def _refresh(self) -> None:
        table, tree = self._table, self._queues.tree
        table.sync()
        changed = table.load_log.since(self._position)
        if changed is None or self._basis != (table.layout, tree):
            self._start_over(tree)
            changed = list(table.row_of.values())
        self._position = table.load_log.position
        slots, entries, vectors = [], [], dict[int, list[int]]()
        for row in dict.fromkeys(changed):
            for slot in self._slots_of_row.pop(row, ()):
                self._data[slot, _ROW], self._tasks[slot] = -1, None
                self._free_slots.append(slot)
            node = table.nodes[row]
            for task in node.tasks.values() if node else ():
                if entry := self._entry(task, row, vectors):
                    slots.append(self._take_slot(task, row))
                    entries.append(entry)
        if slots:
            self._data[slots] = entries

    def _entry(self, task: TaskInfo, row: int, vectors: dict[int, list[int]]) -> list[int] | None:
        job, status = self._cluster.jobs[task.job], task.status
        if not task.managed or status is RELEASING or status is UNKNOWN or job.queue not in self.numbers:
            return None
        if status is PIPELINED:
            kind = _NOMINATED
        elif not task.shape.preemptable:
            return None
        elif job.min_available > 1 and len(job.tasks) <= job.min_available:
            kind = _NEEDED
        else:
            tied = job.min_available > 1 or job.evicts_whole or task.is_leader
            kind = _MAYBE_SPARE if tied else _SPARE
        if id(task.resreq) not in vectors:
            vectors[id(task.resreq)] = self._table.vector(task.resreq.amounts()).tolist()
        gpus = (job.allocated if kind == _NEEDED else task.resreq).get(GPUS) * 1000 // CARD
        return [
            row,
            self.numbers[job.queue],
            job.priority,
            task.started,
            gpus,
            kind,
            *vectors[id(task.resreq)],
        ]

    def _take_slot(self, task: TaskInfo, row: int) -> int:
        if not self._free_slots:
            more = len(self._tasks) + 16
            self._free_slots += reversed(range(len(self._tasks), len(self._tasks) + more))
            self._tasks += [None] * more
            self._data = np.vstack((self._data, np.zeros((more, self._data.shape[1]), np.int64)))
            self._data[-more:, _ROW] = -1
        slot = self._free_slots.pop()
        self._tasks[slot] = task
        self._slots_of_row.setdefault(row, []).append(slot)
        return slot

    def _start_over(self, tree: QueueTree) -> None:
        self._basis = (self._table.layout, tree)
        self._data = np.zeros((0, _AMOUNTS + len(self._table.names)), np.int64)
        self._tasks, self._slots_of_row, self._free_slots, self._lenders_under = [], {}, [], None
        self._names = [queue.name for queue in tree.bottom_up]
        self.numbers = {name: number for number, name in enumerate(self._names)}
        paths = [tree.path(name) for name in self._names]
        depth = max(map(len, paths), default=0)
        priorities = [(*(each.priority for each in path), *[0] * (depth - len(path))) for path in paths]
        order = {each: rank for rank, each in enumerate(sorted(set(priorities)))}
        self._queue_ranks = np.array([order[each] for each in priorities], np.int64)
        self._reclaimable = np.array([path[-1].reclaimable for path in paths], np.bool_)
        self._nested = np.array([len(path) > 1 + (path[0].name == ROOT_QUEUE) for path in paths], np.bool_)

    def _refresh_lenders(self) -> None:
        queues, shares = self._queues, self._queues.shares
        changed, queues.holdings.changed = queues.holdings.changed, set()
        if self._lenders_under is not shares:
            self._lenders_under, changed = shares, set(queues.holdings.by_pool)
            self._borrows, self._above_share = (
                np.zeros((len(self._names), len(shares.capacity)), np.bool_),
                {},
            )
        for name in changed & self.numbers.keys():
            uncovered = queues.guarantee(name).uncovered(queues.held_gpus(name))
            # A parent's own pods may stand on its children's guarantees.
            is_parent = name in queues.tree.children
            self._borrows[self.numbers[name]] = [is_parent or gpus > TOLERANCE for gpus in uncovered]
            for reach, above in self._above_share.items():
                above[self.numbers[name]] = queues.is_above_share(name, reach)

    def _queues_above_share(self, reach: Reach) -> Mask:
        if reach not in self._above_share:
            self._above_share[reach] = np.array(
                [self._queues.is_above_share(name, reach) for name in self._names]
            )
        return self._above_share[reach]


def _rank(queue_rank: T, priority: T) -> T:
    rank: T = queue_rank * _PRIORITIES + priority + _PRIORITIES // 2
    return rank
