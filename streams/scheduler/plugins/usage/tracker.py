"""GPU use so far: the warehouse's latest snapshot, plus the ledger's rows since."""

from abc import ABC, abstractmethod
from collections import deque
from functools import lru_cache
from typing import NamedTuple

from streams.messages.frames import UsageSnapshot
from streams.messages.records import Allocation
from streams.model import ClusterInfo
from streams.model.resource import CARD

# Enough for the time between two snapshots; without any, it bounds the memory.
_ENDED_REMEMBERED = 100_000


class Use(NamedTuple):
    """What one pod holds, and who pays for it."""

    queue: str
    user: str
    gpus: int
    """In `CARD` parts."""
    namespace: str = ""
    cpu_milli: int = 0
    memory_bytes: int = 0
    place: tuple[str, ...] = ()
    """The values of `PRICE_SELECTORS`. These four are filled in only where teams or prices matter."""


# One tuple serves all of a user's like pods, to save memory.
_shared_use = lru_cache(maxsize=4096)(Use)


class UsageInterval(NamedTuple):
    use: Use
    pods: int
    """1, or -1 where it takes back an earlier interval."""
    start: int
    end: int | None


class UsageTracker(ABC):
    """Turns snapshots and allocations into steps in what is held. A subclass sums them its own way."""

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
    def restart(self, snapshot: UsageSnapshot) -> None:
        """Replace all sums by the snapshot's."""

    @abstractmethod
    def step(self, use: Use, pods: int, time: int) -> None:
        """From `time`, which is not in the future, that many more such pods run."""

    def use_of(self, record: Allocation) -> Use | None:
        """Return what counts of an allocation, if anything does."""
        gpus = record.gpu_numerator * CARD // record.gpu_denominator
        return _shared_use(record.queue, record.user, gpus) if gpus else None

    def note_snapshot(self, snapshot: UsageSnapshot) -> None:
        # A warehouse that has fallen far behind knows less than has been counted here.
        if snapshot.until < self._until or (self._until and snapshot.until < self._forgotten_until):
            return
        until = self._until = snapshot.until
        self._ended = deque(each for each in self._ended if each.end is not None and each.end > until)
        self.restart(snapshot)
        for interval in (*self._open.values(), *self._ended):
            self._count(interval)

    def note_allocation(self, before: Allocation | None, record: Allocation) -> None:
        old, new = self._interval(before), self._interval(record)
        if old == new:
            return
        if old and new and new.end is not None and old == (*new[:-1], None):
            self._step(new, -1, new.end)
            self._remember(new)
            self._open.pop(record.uid, None)
            return
        if before and old:
            self._open.pop(record.uid, None)
            if before.segment == record.segment:
                self._add(old._replace(pods=-1), remember=old.end is not None)
            else:
                self._step(old, -1, record.start)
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
        self._step(interval, interval.pods, interval.start)
        if interval.end is not None:
            self._step(interval, -interval.pods, interval.end)

    def _step(self, interval: UsageInterval, pods: int, time: int) -> None:
        self.step(interval.use, pods, min(max(time, self._until), self.now))

    def _interval(self, record: Allocation | None) -> UsageInterval | None:
        use = self.use_of(record) if record else None
        return UsageInterval(use, 1, record.start, record.end) if record and use else None
