"""GPU use so far: the warehouse's latest snapshot, plus the ledger's rows since."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterable
from typing import NamedTuple

from streams.messages.frames import PastUse, UsageSnapshot
from streams.messages.records import Allocation
from streams.model import ClusterInfo
from streams.model.resource import CARD

# Enough for the time between two snapshots; without any, it bounds the memory.
_ENDED_REMEMBERED = 100_000


class UsageInterval(NamedTuple):
    queue: str
    user: str
    gpus: int
    """In `CARD` parts. Negative where it takes back an earlier interval."""
    start: int
    end: int | None


class UsageTracker(ABC):
    """Turns snapshots and allocations into steps in the number of GPUs held. A subclass sums them its own way."""

    def __init__(self, cluster: ClusterInfo) -> None:
        self._cluster = cluster
        self._until = 0
        self._open: dict[str, UsageInterval] = {}
        self._ended: deque[UsageInterval] = deque()
        self._forgotten_until = 0

    @property
    def now(self) -> int:
        """A snapshot can reach a new engine before its first frame."""
        return max(self._cluster.now, self._until)

    @abstractmethod
    def restart(self, until: int, uses: Iterable[PastUse]) -> None:
        """Replace all sums by these."""

    @abstractmethod
    def step(self, queue: str, user: str, gpus: int, time: int) -> None:
        """From `time`, which is not in the future, that many more `CARD` parts are held."""

    def note_snapshot(self, snapshot: UsageSnapshot) -> None:
        # A warehouse that has fallen far behind knows less than has been counted here.
        if snapshot.until < self._until or (self._until and snapshot.until < self._forgotten_until):
            return
        until = self._until = snapshot.until
        self._ended = deque(each for each in self._ended if each.end is not None and each.end > until)
        self.restart(until, snapshot.uses)
        for interval in (*self._open.values(), *self._ended):
            self._count(interval)

    def note_allocation(self, before: Allocation | None, record: Allocation) -> None:
        old, new = _interval(before), _interval(record)
        if old == new:
            return
        if old and new and new.end is not None and old == (*new[:-1], None):
            self._step(new, -new.gpus, new.end)
            self._remember(new)
            self._open.pop(record.uid, None)
            return
        if before and old:
            self._open.pop(record.uid, None)
            if before.segment == record.segment:
                self._add(old._replace(gpus=-old.gpus), remember=old.end is not None)
            else:
                self._step(old, -old.gpus, record.start)
                self._remember(old._replace(end=record.start))
        if new:
            self._add(new, remember=new.end is not None)
            if new.end is None:
                self._open[record.uid] = new

    def _add(self, interval: UsageInterval, *, remember: bool) -> None:
        self._count(interval)
        if remember:
            self._remember(interval)

    def _remember(self, interval: UsageInterval) -> None:
        self._ended.append(interval)
        if len(self._ended) > _ENDED_REMEMBERED:
            self._forgotten_until = max(self._forgotten_until, self._ended.popleft().end or 0)

    def _count(self, interval: UsageInterval) -> None:
        self._step(interval, interval.gpus, interval.start)
        if interval.end is not None:
            self._step(interval, -interval.gpus, interval.end)

    def _step(self, interval: UsageInterval, gpus: int, time: int) -> None:
        self.step(interval.queue, interval.user, gpus, min(max(time, self._until), self.now))


def _interval(record: Allocation | None) -> UsageInterval | None:
    if record is None or not record.gpu_numerator:
        return None
    gpus = record.gpu_numerator * CARD // record.gpu_denominator
    return UsageInterval(record.queue, record.user, gpus, record.start, record.end)
