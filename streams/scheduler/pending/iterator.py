"""The order in which requests are tried: repairs first, then bumped jobs, then the best queue's best job."""

import heapq
from collections.abc import Hashable
from itertools import count, pairwise
from typing import Any

from streams.model.resource import GPUS
from streams.scheduler.entitlement.entitlement import Entitlement
from streams.scheduler.framework.fit_cache import FitCache
from streams.scheduler.pending.request import PodSetRequest
from streams.scheduler.pending.scheduling_queue import SchedulingQueue, SubQueue

_TOP = ""
_REPAIRS = "(repairs)"
_UNKNOWN_KEY = ()

_Peers = list[tuple[int, int, int, SubQueue]]
"""A heap of sub-queues that every plugin leaves in their order of arrival, so that only the first needs a key."""


class FairIterator:
    """Serves one pass. A key only gets worse as its owner is served, so it is renewed when it reaches the top."""

    def __init__(self, pending: SchedulingQueue, queues: Entitlement, fits: FitCache) -> None:
        self._pending = pending
        self._queues = queues
        self._fits = fits
        self._policy = fits.policy
        self._by_queue: dict[str, list[tuple[list[Any], int, _Peers]]] = {}
        self._peers: dict[Hashable, _Peers] = {}
        self._listed: set[SubQueue] = set()
        self._children: dict[str, list[tuple[tuple[Any, ...], int, str]]] = {}
        """By parent, a heap of the child queues that have something active."""
        self._current: dict[str, int] = {}
        """The number of each queue's latest entry there."""
        self._numbers = count()
        self._maybe_owed: dict[str, list[SubQueue]] = {}
        """By queue, the sub-queues not yet found to borrow. The best is last, unless the queue is in `_unsorted`."""
        self._unsorted: set[str] = set()

    def next(self) -> PodSetRequest | None:
        """Return the best request. It is the same one again until that has been placed or has failed."""
        if self._pending.active:
            self._take_up_active()
        best = (_REPAIRS in self._by_queue and self._best_of(_REPAIRS)) or self._best_below(_TOP)
        return best.head if best else None

    def claimant_against(self, request: PodSetRequest) -> PodSetRequest | None:
        """Return an untried request of another queue that could reclaim what this one is about to borrow.

        It may wait behind a job of its own queue that would borrow too, which is why it has not gone first.
        """
        job, maybe_owed = request.job, self._maybe_owed
        is_alone = all(name == job.queue for name in maybe_owed)
        if is_alone or request.is_repair or request.pipelined or job.bumped or not self._borrows(request):
            return None
        for name in [each for each in maybe_owed if each != job.queue]:
            if name in self._unsorted:
                self._unsorted.remove(name)
                maybe_owed[name] = sorted(
                    filter(self._is_active, maybe_owed[name]), key=self._key, reverse=True
                )
            line = maybe_owed[name]
            while line:
                if self._is_active(line[-1]) and line[-1].head.may_evict and self._is_owed(line[-1].head):
                    return line[-1].head
                line.pop()
            del maybe_owed[name]
        return None

    def _is_active(self, sub_queue: SubQueue) -> bool:
        return bool(sub_queue.members) and self._pending.is_active(sub_queue.equivalents)

    def _is_owed(self, request: PodSetRequest) -> bool:
        return bool(request.charge(self._fits).get(GPUS)) and not self._borrows(request)

    def _borrows(self, request: PodSetRequest) -> bool:
        return self._queues.would_borrow(
            request.job.queue, request.shapes, request.charge(self._fits).get(GPUS)
        )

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
            self._maybe_owed.setdefault(job.queue, []).append(sub_queue)
            self._unsorted.add(job.queue)
            owner = (
                _REPAIRS if request.is_repair else job.queue,
                sub_queue.key,
                job.priority,
                job.bumped,
                self._policy.goes_last(job),
                (request.pipelined or request.is_repair) and sub_queue,
            )
            peers = self._peers.setdefault(owner, [])
            heapq.heappush(peers, (created, arrival, next(self._numbers), sub_queue))
            if peers[0][3] is sub_queue:
                with_new_first[owner] = peers
        for (name, *_), peers in with_new_first.items():
            heap = self._by_queue.setdefault(name, [])
            # The first needs its key only once it has a rival, and is then at the top.
            heapq.heappush(heap, (self._key(peers[0][3]) if heap else [], next(self._numbers), peers))
        for name in dict.fromkeys(owner[0] for owner in with_new_first):
            # A job's queue may have gone since it was queued. It is tried all the same, as a top queue.
            path = [each.name for each in self._queues.tree.path(name)] or [name]
            for parent, child in pairwise((_TOP, *path)) if name != _REPAIRS else ():
                self._current[child] = next(self._numbers)
                heapq.heappush(
                    self._children.setdefault(parent, []), (_UNKNOWN_KEY, self._current[child], child)
                )

    def _best_below(self, parent: str) -> SubQueue | None:
        heap = self._children.get(parent)
        while heap:
            stored, number, name = heap[0]
            is_current = number == self._current[name]
            best = is_current and (self._best_below(name) if name in self._children else self._best_of(name))
            if not best:
                heapq.heappop(heap)
            elif len(heap) == 1:
                return best
            else:
                key = self._queue_key(name, best)
                heapq.heapreplace(heap, (key, number, name))
                if key <= stored or heap[0][1] == number:
                    return best
        return None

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
            if not self._is_active(sub_queue):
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

    def _queue_key(self, name: str, best: SubQueue) -> tuple[Any, ...]:
        created, arrival, _, request = best.first
        job, queue = request.job, self._queues.tree.queues.get(name)
        # Going first with more than its queue is owed would only get it reclaimed a moment later.
        borrows = self._borrows(request)
        # For the same reason a bumped job does not pass one that may evict it.
        owed = bool(self._pending.bumped) and self._queues.is_below_guarantee(name)
        return (
            not owed,
            -job.bumped,
            self._policy.goes_last(job),
            borrows,
            self._policy.queue_key(queue) if queue else [],
            created,
            arrival,
        )
