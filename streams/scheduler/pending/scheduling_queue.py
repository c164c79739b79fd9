"""The waiting requests, grouped so that a cycle's cost does not grow with their number.

Requests that are alike form an equivalence class. When one of them fails, the whole class is
unschedulable until an event activates it.
"""

import heapq
from collections import OrderedDict
from collections.abc import Callable, Hashable
from itertools import count, islice

import numpy as np
from msgspec import Struct

from streams.model import JobInfo
from streams.scheduler.cache.node_table import Ints, NodeTable
from streams.scheduler.framework.policy import Policy
from streams.scheduler.framework.wakeups import Wakeups
from streams.scheduler.pending.request import Blocker, PodSetRequest, has_placed_pods

_RETRIES_PER_CYCLE = 64
_WORTH_DEACTIVATING = 8

Entry = tuple[int, int, int, PodSetRequest]
"""When the job was created, its number in the order of arrival, a number that breaks ties, and the request."""


class EquivalenceClass(Struct, eq=False, weakref=True):
    """Requests of which all fail if one fails for lack of room."""

    key: Hashable
    sub_queues: dict[Hashable, "SubQueue"] = {}
    slot: int | None = None
    """Its row among the unschedulable classes, if it is one."""
    reason: str = ""
    """Why it last failed."""
    retry_on_any_change: bool = False
    """Something other than free room may end its wait, such as another pod's placement."""
    tried_at: int = -1
    """The generation at which it last failed."""
    unreported: dict[PodSetRequest, None] = {}
    """The requests whose jobs have not been told `reason`."""

    @property
    def sample(self) -> PodSetRequest:
        return next(iter(self.sub_queues.values())).head


class SubQueue(Struct, eq=False):
    """Requests of one class that every plugin leaves in their order of arrival."""

    equivalents: EquivalenceClass
    key: Hashable
    members: set[PodSetRequest] = set()
    entries: list[Entry] = []
    """A heap. Entries of former members stay until they reach the top."""

    @property
    def first(self) -> Entry:
        while self.entries[0][3] not in self.members:
            heapq.heappop(self.entries)
        return self.entries[0]

    @property
    def head(self) -> PodSetRequest:
        return self.first[3]

    def earliest(self, most: int) -> list[Entry]:
        """Return the first entries in order, by walking only the top of the heap."""
        found: list[Entry] = []
        frontier = [(self.first, 0)]
        while frontier and len(found) < most:
            entry, index = heapq.heappop(frontier)
            if entry[3] in self.members:
                found.append(entry)
            for child in range(2 * index + 1, min(2 * index + 3, len(self.entries))):
                heapq.heappush(frontier, (self.entries[child], child))
        return found

    def current(self) -> list[Entry]:
        return [entry for entry in self.entries if entry[3] in self.members]


class SchedulingQueue:
    def __init__(self, table: NodeTable, policy: Policy, wakeups: Wakeups) -> None:
        self._table = table
        self._policy = policy
        self._wakeups = wakeups
        self.classes: dict[Hashable, EquivalenceClass] = {}
        self.requests: dict[str, list[PodSetRequest]] = {}
        """By job key."""
        self.blocked: dict[str, tuple[JobInfo, Blocker]] = {}
        """By key, the jobs with pods that wait for something other than room."""
        self.active: dict[SubQueue, None] = {}
        """The sub-queues that the cycle has yet to take up."""
        self.unreported: dict[EquivalenceClass, None] = {}
        self.split_by_labels: set[str] = set()
        """The jobs whose pods a filter has told apart although they have one shape."""
        self.bumped: set[str] = set()
        """The keys of the bumped jobs that have requests."""
        self._sub_queue_of: dict[PodSetRequest, SubQueue] = {}
        self._arrivals: dict[str, int] = {}
        self._numbers = count()
        self.unschedulable: OrderedDict[EquivalenceClass, None] = OrderedDict()
        self._slots: list[EquivalenceClass | None] = []
        self._free_slots: list[int] = []
        self._least_room: Ints = np.zeros((0, 0), np.int64)
        """By slot, what a node must have free for the class to be worth trying."""
        self._gained_rows: list[int] = []
        self._may_fit: set[int] = set()
        """The slots of classes that count as active for as long as `_gained_rows` may have room for them."""

    def __contains__(self, request: object) -> bool:
        return request in self._sub_queue_of

    def class_of(self, request: PodSetRequest) -> EquivalenceClass:
        return self._sub_queue_of[request].equivalents

    def replace(self, job: JobInfo, requests: list[PodSetRequest], *, alone: bool = False) -> None:
        """Set a job's requests. They keep its place, and those that join an unschedulable class wait with it."""
        old = self.requests.pop(job.key, ())
        (self.bumped.add if requests and job.bumped else self.bumped.discard)(job.key)
        if requests:
            self.requests[job.key] = requests
            self._arrivals.setdefault(job.key, next(self._numbers))
        else:
            self._arrivals.pop(job.key, None)
            self.split_by_labels.discard(job.key)
        for request in requests:
            pinned = bool(job.topology) and (has_placed_pods(job) or len(request.optional) > 1)
            unique = alone or request.pipelined or request.is_repair or pinned
            self._insert(request, request if unique else request.equivalence_key())
        for request in old:
            self._remove(request)

    def isolate(self, request: PodSetRequest) -> EquivalenceClass:
        """Give a request a class of its own, because what stops it need not stop those like it."""
        if self.class_of(request).key is not request:
            self._remove(request)
            self._insert(request, request)
        return self.class_of(request)

    def mark_unschedulable(self, equivalents: EquivalenceClass, reason: str, least_room: Ints) -> None:
        """Set a class aside until a node has `least_room` free, or another event activates it."""
        if equivalents.slot is not None:
            self._free_slot(equivalents)
        if reason != equivalents.reason:
            equivalents.reason = reason
            equivalents.unreported = {
                entry[3]: None for each in equivalents.sub_queues.values() for entry in each.current()
            }
        self.unreported[equivalents] = None
        if self._least_room.shape[1] != len(least_room):
            self.activate_all()
            self._least_room = np.zeros((len(self._slots), len(least_room)), np.int64)
        if not self._free_slots:
            more = len(self._slots) + 8
            self._free_slots += range(len(self._slots), len(self._slots) + more)
            self._slots += [None] * more
            self._least_room = np.vstack((self._least_room, np.zeros((more, len(least_room)), np.int64)))
        slot = equivalents.slot = self._free_slots.pop()
        equivalents.tried_at = self._wakeups.generation
        self._slots[slot], self._least_room[slot] = equivalents, least_room
        self.unschedulable[equivalents] = None

    def is_active(self, equivalents: EquivalenceClass) -> bool:
        return equivalents.slot is None or equivalents.slot in self._may_fit

    def activate(self, equivalents: EquivalenceClass) -> None:
        if equivalents.slot is not None:
            self._free_slot(equivalents)
            self.active.update(dict.fromkeys(equivalents.sub_queues.values()))

    def activate_job(self, key: str) -> None:
        for request in self.requests.get(key, ()):
            self.activate(self.class_of(request))

    def activate_all(self, which: Callable[[EquivalenceClass], bool] = bool) -> None:
        for equivalents in list(filter(which, self.unschedulable)):
            self.activate(equivalents)

    def activate_for_room(self, rows: list[int]) -> None:
        """Activate the classes of which a pod may fit on one of these rows."""
        self._gained_rows = [*self._gained_rows, *rows] if self._may_fit else rows
        most = self._most_room(rows)
        if len(most) != self._least_room.shape[1]:
            self.activate_all()
            return
        for slot in np.flatnonzero((self._least_room <= most).all(axis=1)).tolist():
            if equivalents := self._slots[slot]:
                self._may_fit.add(slot)
                for sub_queue in equivalents.sub_queues.values():
                    self.active[sub_queue] = None

    def deactivate_without_room(self) -> int:
        """After a placement, set aside the classes that were activated for room which is now gone, and count them."""
        if len(self._may_fit) < _WORTH_DEACTIVATING:
            return 0
        slots, most = np.array(list(self._may_fit)), self._most_room(self._gained_rows)
        too_late = slots[(self._least_room[slots] > most).any(axis=1)].tolist()
        self._may_fit.difference_update(too_late)
        return len(too_late)

    def activate_oldest(self, may_succeed: Callable[[EquivalenceClass], bool] | None) -> None:
        """Look at a bounded number of the classes that failed before the last change, the oldest first."""
        generation = self._wakeups.generation
        for equivalents in list(islice(self.unschedulable, _RETRIES_PER_CYCLE)):
            if equivalents.tried_at != generation:
                equivalents.tried_at = generation
                self.unschedulable.move_to_end(equivalents)
                if equivalents.retry_on_any_change or (may_succeed and may_succeed(equivalents)):
                    self.activate(equivalents)

    def _most_room(self, rows: list[int]) -> Ints:
        self._table.sync()
        room = self._table.future_idle
        most: Ints = np.maximum(room[rows[0]] if len(rows) == 1 else room[rows].max(axis=0), 0)
        return most

    def _insert(self, request: PodSetRequest, key: Hashable) -> None:
        job = request.job
        equivalents = self.classes.get(key)
        if equivalents is None:
            equivalents = self.classes[key] = EquivalenceClass(key)
        # A job's place changes as its pods are placed, so one with more to come has its own sub-queue.
        plain = self._policy.keeps_arrival_order and len(job.tasks) == request.count
        owner = (job.run.namespace, job.run.user) if plain else job.key
        sub_queue = equivalents.sub_queues.get(owner)
        if sub_queue is None:
            sub_queue = equivalents.sub_queues[owner] = SubQueue(equivalents, owner)
        self._sub_queue_of[request] = sub_queue
        sub_queue.members.add(request)
        heapq.heappush(
            sub_queue.entries, (job.created, self._arrivals[job.key], next(self._numbers), request)
        )
        equivalents.unreported[request] = None
        if self.is_active(equivalents):
            self.active[sub_queue] = None
        if equivalents.slot is not None:
            self.unreported[equivalents] = None

    def _remove(self, request: PodSetRequest) -> None:
        sub_queue = self._sub_queue_of.pop(request)
        equivalents = sub_queue.equivalents
        equivalents.unreported.pop(request, None)
        sub_queue.members.remove(request)
        if len(sub_queue.entries) > 2 * len(sub_queue.members) + 16:
            sub_queue.entries = sorted(sub_queue.current())
        if not sub_queue.members:
            del equivalents.sub_queues[sub_queue.key]
        if not equivalents.sub_queues:
            del self.classes[equivalents.key]
            self.unreported.pop(equivalents, None)
            if equivalents.slot is not None:
                self._free_slot(equivalents)

    def _free_slot(self, equivalents: EquivalenceClass) -> None:
        assert equivalents.slot is not None
        self._slots[equivalents.slot] = None
        self._free_slots.append(equivalents.slot)
        self._may_fit.discard(equivalents.slot)
        equivalents.slot = None
        del self.unschedulable[equivalents]
