"""The order in which requests are tried: repairs first, then the best queue's best job."""

import heapq
from collections.abc import Hashable
from itertools import count
from typing import Any

from streams.model.resource import GPUS
from streams.scheduler.cache.queue_tree import Amounts
from streams.scheduler.framework.fit_cache import FitCache
from streams.scheduler.framework.queues import Queues
from streams.scheduler.pending.request import PodSetRequest
from streams.scheduler.pending.scheduling_queue import SchedulingQueue, SubQueue

_REPAIRS = ""

_Peers = list[tuple[int, int, int, SubQueue]]
"""A heap of sub-queues that every plugin leaves in their order of arrival, so that only the first needs a key."""


class FairIterator:
    """Serves one pass. A key only gets worse as its owner is served, so it is renewed when it reaches the top."""

    def __init__(self, pending: SchedulingQueue, queues: Queues, fits: FitCache) -> None:
        self._pending = pending
        self._queues = queues
        self._fits = fits
        self._policy = fits.policy
        self._by_queue: dict[str, list[tuple[list[Any], int, _Peers]]] = {}
        self._peers: dict[Hashable, _Peers] = {}
        self._listed: set[SubQueue] = set()
        self._queue_keys: dict[str, list[Any]] = {}
        self._deserved: dict[str, Amounts] = {}
        self._numbers = count()

    def next(self) -> PodSetRequest | None:
        """Return the best request. It is the same one again until that has been placed or has failed."""
        if self._pending.active:
            self._take_up_active()
        best: tuple[Any, SubQueue] | None = None
        for name in list(self._by_queue):
            sub_queue = self._best_of(name)
            if sub_queue is None:
                del self._by_queue[name]
            elif name == _REPAIRS or len(self._by_queue) == 1:
                return sub_queue.head
            else:
                first = sub_queue.first
                last = (self._policy.goes_last(first[3].job), self._borrows(first[3]))
                key = (last, self._queue_key(name), first[:2])
                if best is None or key < best[0]:
                    best = (key, sub_queue)
        return best[1].head if best else None

    def note_placement(self) -> None:
        self._queue_keys.clear()

    def note_deactivated(self, classes: int) -> None:
        """Drop the inactive sub-queues at once if they are many, which is quicker than meeting them one by one."""
        for heap in self._by_queue.values() if 2 * classes > len(self._listed) else ():
            heap[:] = [entry for entry in heap if self._first_active(entry[2])]
            heapq.heapify(heap)

    def _take_up_active(self) -> None:
        active, self._pending.active = self._pending.active, {}
        with_new_first = {}
        for sub_queue in active:
            if not sub_queue.members or sub_queue in self._listed:
                continue
            self._listed.add(sub_queue)
            created, arrival, _, request = sub_queue.first
            job = request.job
            owner = (
                _REPAIRS if request.is_repair else job.queue,
                sub_queue.key,
                job.priority,
                self._policy.goes_last(job),
                (request.pipelined or request.is_repair) and sub_queue,
            )
            peers = self._peers.setdefault(owner, [])
            heapq.heappush(peers, (created, arrival, next(self._numbers), sub_queue))
            if peers[0][3] is sub_queue:
                with_new_first[owner] = peers
        for (name, *_), peers in with_new_first.items():
            entry = (self._key(peers[0][3]), next(self._numbers), peers)
            heapq.heappush(self._by_queue.setdefault(name, []), entry)
        if _REPAIRS in self._by_queue:
            self._by_queue = {_REPAIRS: self._by_queue[_REPAIRS], **self._by_queue}

    def _best_of(self, name: str) -> SubQueue | None:
        heap = self._by_queue[name]
        while heap:
            stored, number, peers = heap[0]
            sub_queue = self._first_active(peers)
            if sub_queue is None:
                heapq.heappop(heap)
            elif len(heap) == 1 or (key := self._key(sub_queue)) <= stored:
                return sub_queue
            else:
                heapq.heapreplace(heap, (key, number, peers))
        return None

    def _first_active(self, peers: _Peers) -> SubQueue | None:
        while peers:
            created, arrival, number, sub_queue = peers[0]
            if not (sub_queue.members and self._pending.is_active(sub_queue.equivalents)):
                heapq.heappop(peers)
                self._listed.discard(sub_queue)
            elif len(peers) == 1 or (first := sub_queue.first[:2]) <= (created, arrival):
                return sub_queue
            else:
                heapq.heapreplace(peers, (*first, number, sub_queue))
        return None

    def _key(self, sub_queue: SubQueue) -> list[Any]:
        _, arrival, _, request = sub_queue.first
        key = self._policy.job_key(request.job)
        key.append(arrival)
        return key

    def _borrows(self, request: PodSetRequest) -> bool:
        """Whether it would exceed its queue's share. Going first would then only get it reclaimed a moment later."""
        if not self._queues.is_reclaimable(request.job.queue):
            return False
        # Placing a pod leaves its queue's demand as it was, so one answer lasts the pass.
        self._deserved = self._deserved or self._queues.deserved()
        return self._queues.would_borrow(
            request.job.queue, request.charge(self._fits).get(GPUS), self._deserved
        )

    def _queue_key(self, name: str) -> list[Any]:
        key = self._queue_keys.get(name)
        if key is None:
            key = self._queue_keys[name] = self._queues.sort_key(name)
        return key
