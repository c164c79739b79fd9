"""Whose turn it is: repairs first, then the best queue's best job."""

import heapq
from collections.abc import Hashable
from itertools import count
from typing import Any

from streams.model.resource import GPUS
from streams.scheduler.cache.queue_tree import Amounts
from streams.scheduler.framework.session import Session
from streams.scheduler.pending.request import PodSetRequest
from streams.scheduler.pending.scheduling_queue import SchedulingQueue, SubQueue

_REPAIRS = ""

_Kin = list[tuple[int, int, int, SubQueue]]
"""A heap of lines that every plugin leaves in their order of arrival, so that only the first needs a key."""


class FairIterator:
    """Within a cycle a key only worsens, as its owner is served, so it is renewed when it reaches the top."""

    def __init__(self, session: Session, backlog: SchedulingQueue) -> None:
        self._session = session
        self._backlog = backlog
        self._lines: dict[str, list[tuple[list[Any], int, _Kin]]] = {}
        self._kin: dict[Hashable, _Kin] = {}
        self._listed: set[SubQueue] = set()
        self._queue_keys: dict[str, list[Any]] = {}
        self._deserved: dict[str, Amounts] = {}
        self._numbers = count()

    def next(self) -> PodSetRequest | None:
        """The same ask again, unless it has since been placed or put to sleep."""
        if self._backlog.fresh:
            self._take_up_fresh_lines()
        best: tuple[Any, SubQueue] | None = None
        for name in list(self._lines):
            line = self._best_line(name)
            if line is None:
                del self._lines[name]
            elif name == _REPAIRS or len(self._lines) == 1:
                return line.head
            else:
                first = line.first
                last = (self._session.policy.goes_last(first[3].job), self._borrows(first[3]))
                key = (last, self._queue_key(name), first[:2])
                if best is None or key < best[0]:
                    best = (key, line)
        return best[1].head if best else None

    def note_placement(self) -> None:
        self._queue_keys.clear()

    def note_sleepers(self, needs: int) -> None:
        """If most have gone back to sleep, sweeping them out is quicker than meeting them one by one."""
        for heap in self._lines.values() if 2 * needs > len(self._listed) else ():
            heap[:] = [entry for entry in heap if self._first_awake(entry[2])]
            heapq.heapify(heap)

    def _take_up_fresh_lines(self) -> None:
        fresh, self._backlog.fresh = self._backlog.fresh, {}
        policy, led = self._session.policy, {}
        for line in fresh:
            if not line.size or line in self._listed:
                continue
            self._listed.add(line)
            created, arrival, _, ask = line.first
            job = ask.job
            name = _REPAIRS if ask.urgent else job.queue
            owner = (
                name,
                line.key,
                job.priority,
                policy.goes_last(job),
                (ask.pipelined or ask.urgent) and line,
            )
            kin = self._kin.setdefault(owner, [])
            heapq.heappush(kin, (created, arrival, next(self._numbers), line))
            if kin[0][3] is line:
                led[owner] = kin
        for (name, *_), kin in led.items():
            entry = (self._key(kin[0][3]), next(self._numbers), kin)
            heapq.heappush(self._lines.setdefault(name, []), entry)
        if _REPAIRS in self._lines:
            self._lines = {_REPAIRS: self._lines[_REPAIRS], **self._lines}

    def _best_line(self, name: str) -> SubQueue | None:
        heap = self._lines[name]
        while heap:
            stored, number, kin = heap[0]
            line = self._first_awake(kin)
            if line is None:
                heapq.heappop(heap)
            elif len(heap) == 1 or (key := self._key(line)) <= stored:
                return line
            else:
                heapq.heapreplace(heap, (key, number, kin))
        return None

    def _first_awake(self, kin: _Kin) -> SubQueue | None:
        while kin:
            created, arrival, number, line = kin[0]
            if not (line.size and self._backlog.is_awake(line.need)):
                heapq.heappop(kin)
                self._listed.discard(line)
            elif len(kin) == 1 or (first := line.first[:2]) <= (created, arrival):
                return line
            else:
                heapq.heapreplace(kin, (*first, number, line))
        return None

    def _key(self, line: SubQueue) -> list[Any]:
        _, arrival, _, ask = line.first
        key = self._session.policy.job_key(ask.job)
        key.append(arrival)
        return key

    def _borrows(self, ask: PodSetRequest) -> bool:
        """Going first with more than its queue deserves would only get it reclaimed a moment later."""
        session, queue = self._session, ask.job.queue
        if "reclaim" not in session.settings.actions or not session.queues.queues[queue].reclaimable:
            return False
        # Placing a pod leaves its queue's demand as it was, so one answer lasts the pass.
        self._deserved = self._deserved or session.deserved()
        wanted = ask.charge(session).get(GPUS)
        held = session.queues.total(queue, "allocated", "pipelined").get(GPUS)
        return wanted > 0 and held + wanted > self._deserved[queue].get(GPUS, 0)

    def _queue_key(self, name: str) -> list[Any]:
        key = self._queue_keys.get(name)
        if key is None:
            key = self._queue_keys[name] = self._session.queue_key(name)
        return key
