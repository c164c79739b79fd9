"""The waiting asks, grouped so that a cycle's cost does not grow with their number.

Asks that are alike share a Need. When one of them fails, the Need sleeps with all of them, until
a node has gained enough room for one of its pods.
"""

import heapq
from collections import OrderedDict
from collections.abc import Callable, Hashable
from itertools import count, islice
from typing import Any

import numpy as np
from msgspec import Struct

from streams.model import JobInfo
from streams.scheduler.cache.node_table import Ints
from streams.scheduler.framework.session import Session
from streams.scheduler.pending.request import PodSetRequest, holds_nodes

_RETRIES_PER_CYCLE = 64
_WORTH_SENDING_BACK = 8


class EquivalenceClass(Struct, eq=False):
    key: Hashable
    lines: dict[Hashable, "SubQueue"] = {}
    slot: int | None = None
    """Its row among the sleepers."""
    reason: str = ""
    """Of its last failure."""
    restless: bool = False
    """Something other than free room may end its wait, such as another pod's placement."""
    tried_at: int = -1
    untold: dict[PodSetRequest, None] = {}
    notes: dict[str, Any] = {}
    """What the actions remember from one failure to the next."""

    @property
    def sample(self) -> PodSetRequest:
        return next(iter(self.lines.values())).head

    def asks(self) -> list[PodSetRequest]:
        return [ask for line in self.lines.values() for ask in line.asks()]


class SubQueue(Struct, eq=False):
    """Asks of one Need that every plugin leaves in their order of arrival."""

    need: EquivalenceClass
    key: Hashable
    entries: list[tuple[int, int, int, PodSetRequest]] = []
    size: int = 0

    @property
    def first(self) -> tuple[int, int, int, PodSetRequest]:
        while self.entries[0][3].line is not self:
            heapq.heappop(self.entries)
        return self.entries[0]

    @property
    def head(self) -> PodSetRequest:
        return self.first[3]

    def earliest(self, most: int) -> list[tuple[int, int, int, PodSetRequest]]:
        return heapq.nsmallest(most, (entry for entry in self.entries if entry[3].line is self))

    def asks(self) -> list[PodSetRequest]:
        return [entry[3] for entry in self.entries if entry[3].line is self]


class SchedulingQueue:
    def __init__(self, session: Session) -> None:
        self._session = session
        self.needs: dict[Hashable, EquivalenceClass] = {}
        self.asks: dict[str, list[PodSetRequest]] = {}
        """By job key."""
        self.fresh: dict[SubQueue, None] = {}
        """Lines of awake needs that the cycle has yet to take up."""
        self.untold: dict[EquivalenceClass, None] = {}
        self._arrivals: dict[str, int] = {}
        self._numbers = count()
        self._sleepers: OrderedDict[EquivalenceClass, None] = OrderedDict()
        self._slots: list[EquivalenceClass | None] = []
        self._free_slots: list[int] = []
        self._roused: set[int] = set()
        """The slots of sleepers that get a turn for as long as `_gained_rows` may have room for them."""
        self._gained_rows: list[int] = []
        self._floors: Ints = np.zeros((0, 0), np.int64)

    def replace(self, job: JobInfo, asks: list[PodSetRequest], *, alone: bool = False) -> None:
        """Set a job's asks. They keep its place, and those that match a sleeping Need sleep too."""
        old = self.asks.pop(job.key, ())
        if asks:
            self.asks[job.key] = asks
            self._arrivals.setdefault(job.key, next(self._numbers))
        else:
            self._arrivals.pop(job.key, None)
        for ask in asks:
            pinned = bool(job.topology) and (holds_nodes(job) or len(ask.optional) > 1)
            self._insert(ask, ask if alone or ask.pipelined or ask.urgent or pinned else ask.likeness())
        for ask in old:
            self._take_out(ask)

    def isolate(self, ask: PodSetRequest) -> EquivalenceClass:
        """Give an ask a Need of its own, because what stops it need not stop its like."""
        assert ask.line
        if ask.line.need.key is not ask:
            self._take_out(ask)
            self._insert(ask, ask)
        return ask.line.need

    def sleep(self, need: EquivalenceClass, reason: str, floor: Ints) -> None:
        """Until a node has at least `floor` free."""
        if need.slot is not None:
            self._vacate(need)
        if reason != need.reason:
            need.reason = reason
            need.untold = dict.fromkeys(need.asks())
        if need.untold:
            self.untold[need] = None
        if self._floors.shape[1] != len(floor):
            self.wake_all()
            self._floors = np.zeros((len(self._slots), len(floor)), np.int64)
        if not self._free_slots:
            more = len(self._slots) + 8
            self._free_slots += range(len(self._slots), len(self._slots) + more)
            self._slots += [None] * more
            self._floors = np.vstack((self._floors, np.zeros((more, len(floor)), np.int64)))
        need.slot = self._free_slots.pop()
        need.tried_at = self._session.version
        self._slots[need.slot], self._floors[need.slot], self._sleepers[need] = need, floor, None

    def wake(self, need: EquivalenceClass) -> None:
        if need.slot is not None:
            self._vacate(need)
            self.fresh.update(dict.fromkeys(need.lines.values()))

    def is_awake(self, need: EquivalenceClass) -> bool:
        return need.slot is None or need.slot in self._roused

    def wake_job(self, key: str) -> None:
        for ask in self.asks.get(key, ()):
            if ask.line:
                self.wake(ask.line.need)

    def wake_all(self, which: Callable[[EquivalenceClass], bool] = bool) -> None:
        for need in list(filter(which, self._sleepers)):
            self.wake(need)

    def wake_for_room(self, rows: list[int]) -> None:
        self._gained_rows = [*self._gained_rows, *rows] if self._roused else rows
        if not self._sleepers:
            return
        most = self._most_room(rows)
        if len(most) != self._floors.shape[1]:
            self.wake_all()
            return
        for slot in np.flatnonzero((self._floors <= most).all(axis=1)).tolist():
            if need := self._slots[slot]:
                self._roused.add(slot)
                for line in need.lines.values():
                    self.fresh[line] = None

    def send_back_to_sleep(self) -> int:
        """After a placement, spare the many needs that woke for room which is now gone their vain attempts."""
        if len(self._roused) < _WORTH_SENDING_BACK:
            return 0
        slots, most = np.array(list(self._roused)), self._most_room(self._gained_rows)
        too_late = slots[(self._floors[slots] > most).any(axis=1)].tolist()
        self._roused.difference_update(too_late)
        return len(too_late)

    def wake_in_turn(self, may_succeed: Callable[[EquivalenceClass], bool]) -> None:
        """Look at a bounded number of the needs that have slept through a change, the longest asleep first."""
        version = self._session.version
        for need in list(islice(self._sleepers, _RETRIES_PER_CYCLE)):
            if need.tried_at != version:
                need.tried_at = version
                self._sleepers.move_to_end(need)
                if need.restless or may_succeed(need):
                    self.wake(need)

    def _most_room(self, rows: list[int]) -> Ints:
        columns = self._session.columns
        columns.sync()
        room = columns.future_room
        most: Ints = np.maximum(room[rows[0]] if len(rows) == 1 else room[rows].max(axis=0), 0)
        return most

    def _insert(self, ask: PodSetRequest, key: Hashable) -> None:
        job = ask.job
        need = self.needs.get(key)
        if need is None:
            need = self.needs[key] = EquivalenceClass(key)
        # A job's place changes as its pods are placed, so one with more to come stands alone.
        plain = self._session.policy.keeps_arrival_order and len(job.tasks) == ask.count
        line_key = (job.namespace, job.user) if plain else job.key
        line = need.lines.get(line_key)
        if line is None:
            line = need.lines[line_key] = SubQueue(need, line_key)
        ask.line = line
        line.size += 1
        heapq.heappush(line.entries, (job.created, self._arrivals[job.key], next(self._numbers), ask))
        need.untold[ask] = None
        if self.is_awake(need):
            self.fresh[line] = None
        if need.slot is not None:
            self.untold[need] = None

    def _take_out(self, ask: PodSetRequest) -> None:
        line, ask.line = ask.line, None
        if line is None:
            return
        need = line.need
        need.untold.pop(ask, None)
        line.size -= 1
        if len(line.entries) > 2 * line.size + 16:
            line.entries = sorted(entry for entry in line.entries if entry[3].line is line)
        if not line.size:
            del need.lines[line.key]
        if not need.lines:
            del self.needs[need.key]
            self.untold.pop(need, None)
            if need.slot is not None:
                self._vacate(need)

    def _vacate(self, need: EquivalenceClass) -> None:
        assert need.slot is not None
        self._slots[need.slot] = None
        self._free_slots.append(need.slot)
        self._roused.discard(need.slot)
        need.slot = None
        del self._sleepers[need]
