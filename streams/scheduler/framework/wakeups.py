"""Collects what has happened that may let a waiting job start. `pending/hints.py` says whom each event wakes."""

import heapq
from collections.abc import Iterable
from enum import IntEnum, auto

from streams.model import ClusterInfo, JobInfo


class ClusterEvent(IntEnum):
    NODE_CHANGED = auto()
    QUEUE_CHANGED = auto()
    QUOTA_CHANGED = auto()
    STORAGE_CHANGED = auto()
    BUDGET_CHANGED = auto()
    """A budget has been spent, or has renewed."""
    ROOM_GAINED = auto()
    """Some rows have more free room, or are no longer reserved."""
    RESERVATION_RELEASED = auto()
    REPLACEMENT_RELEASED = auto()
    """The room of a gang's lost member is no longer kept."""
    STATE_CHANGED = auto()
    """Anything at all has changed."""
    PROTECTION_ENDED = auto()
    """A pod may now be evicted, as after `minRunTime`."""
    POD_GIVEN_UP = auto()
    """A terminating pod is taken to be stuck."""
    PLUGINS_MAY_DIFFER = auto()
    """It is time to ask other packages' plugins again, which may change their minds without an event."""
    RETRY_DUE = auto()
    """Only time has passed, as in a pause or until a reservation may begin or must end."""
    TICK = auto()
    """A plugin wants a cycle to run."""


class Wakeups:
    """Events and jobs for the next cycle, and timers for later ones. Times are the stream's."""

    def __init__(self, cluster: ClusterInfo) -> None:
        self._cluster = cluster
        self.generation = 0
        """Rises with every lasting change to the cluster. An answer cached at one generation holds for all of it."""
        self.events: dict[ClusterEvent, list[int]] = {}
        """Each with the rows of the node table that it concerns, if any."""
        self.jobs: dict[str, JobInfo] = {}
        """By key, the jobs whose requests must be worked out again."""
        self._heap: list[tuple[int, str]] = []
        self._deadlines: dict[str, int] = {}

    @property
    def next_deadline(self) -> int | None:
        return self._heap[0][0] if self._heap else None

    def post(self, event: ClusterEvent, rows: Iterable[int] = ()) -> None:
        self.events.setdefault(event, []).extend(rows)

    def post_at(self, event: ClusterEvent, time: int) -> None:
        self._set_timer(event.name, time)

    def requeue(self, job: JobInfo) -> None:
        self.jobs[job.key] = self._cluster.jobs.get(job.key, job)

    def requeue_at(self, job_key: str, time: int) -> None:
        self._set_timer(job_key, time)

    def fire_timers(self) -> None:
        while self._heap and self._heap[0][0] <= self._cluster.now:
            deadline, key = heapq.heappop(self._heap)
            if self._deadlines.get(key) != deadline:
                continue
            del self._deadlines[key]
            if key in self._cluster.jobs:
                self.requeue(self._cluster.jobs[key])
            elif key in ClusterEvent.__members__:
                self.post(ClusterEvent[key])

    def _set_timer(self, key: str, deadline: int) -> None:
        """Keep only a key's earliest deadline. Whoever still needs a later one sets it again when it fires."""
        if key not in self._deadlines or deadline < self._deadlines[key]:
            self._deadlines[key] = deadline
            heapq.heappush(self._heap, (deadline, key))
