"""Which waiting jobs each event may help, like kube-scheduler's queueing hints."""

from collections.abc import Callable, Container
from enum import IntEnum, auto
from typing import NamedTuple

from streams.model.task import PIPELINED
from streams.scheduler.cache.node_table import NodeTable
from streams.scheduler.framework.reasons import EVICTION_MAY_HELP, Reason
from streams.scheduler.framework.wakeups import ClusterEvent, Wakeups
from streams.scheduler.pending.request import PodSetRequest
from streams.scheduler.pending.scheduling_queue import EquivalenceClass, SchedulingQueue


class Retry(IntEnum):
    """Which unschedulable requests are tried again."""

    ALL = auto()
    LARGE = auto()
    """Those that may reserve nodes."""
    THAT_FIT = auto()
    """Those of which a pod fits on the event's rows, or is pipelined there."""
    OLDEST = auto()
    """A bounded number of those that may evict or that wait for more than room, the longest untried first."""


class Hint(NamedTuple):
    retry: Retry | None = None
    unblocks: Container[str] = ()
    """Blocked jobs with one of these reasons are requeued."""
    requeues_all: bool = False
    """Every waiting job is requeued, whether it is blocked or not."""
    is_news: bool = True
    """With `Retry.ALL`: a search for victims that has failed may now succeed."""


HINTS = {
    ClusterEvent.NODE_CHANGED: Hint(Retry.ALL),
    ClusterEvent.QUEUE_CHANGED: Hint(Retry.ALL, requeues_all=True),
    ClusterEvent.QUOTA_CHANGED: Hint(unblocks={Reason.RESOURCE_QUOTA, Reason.QUEUE_LIMIT}),
    ClusterEvent.STORAGE_CHANGED: Hint(unblocks={Reason.VOLUME_NOT_READY, Reason.UNSUPPORTED}),
    ClusterEvent.BUDGET_CHANGED: Hint(Retry.ALL, requeues_all=True),
    ClusterEvent.ROOM_GAINED: Hint(Retry.THAT_FIT),
    ClusterEvent.RESERVATION_RELEASED: Hint(Retry.LARGE),
    ClusterEvent.REPLACEMENT_RELEASED: Hint(Retry.ALL),
    ClusterEvent.STATE_CHANGED: Hint(Retry.OLDEST),
    ClusterEvent.PROTECTION_ENDED: Hint(Retry.ALL),
    ClusterEvent.POD_GIVEN_UP: Hint(Retry.ALL),
    ClusterEvent.PLUGINS_MAY_DIFFER: Hint(Retry.ALL),
    ClusterEvent.RETRY_DUE: Hint(Retry.ALL, is_news=False),
    ClusterEvent.TICK: Hint(),
}


class Waker:
    """Applies `HINTS` to the scheduling queue."""

    def __init__(
        self,
        wakeups: Wakeups,
        queue: SchedulingQueue,
        table: NodeTable,
        may_evict: Callable[[PodSetRequest], bool] | None,
    ) -> None:
        """`may_evict` is None under a policy that never makes room."""
        self._wakeups = wakeups
        self._queue = queue
        self._table = table
        self._may_evict = may_evict
        self.due: dict[Retry, list[int]] = {}
        """The retries that `activate` has yet to make, each with its rows."""

    def requeue(self) -> None:
        """Take the posted events: requeue the jobs that they concern, and note the retries that they call for."""
        wakeups, queue = self._wakeups, self._queue
        events, wakeups.events = wakeups.events, {}
        for event, rows in events.items():
            hint = HINTS[event]
            if hint.retry is Retry.ALL and hint.is_news:
                wakeups.generation += 1
            if hint.retry:
                self.due.setdefault(hint.retry, []).extend(rows)
            for job, blocker in queue.blocked.values() if hint.unblocks or hint.requeues_all else ():
                if hint.requeues_all or blocker.reason in hint.unblocks:
                    wakeups.requeue(job)
            for requests in queue.requests.values() if hint.requeues_all else ():
                wakeups.requeue(requests[0].job)

    def activate(self) -> None:
        """Make the retries that the events so far call for."""
        if self._wakeups.events:
            self.requeue()
        due, self.due, queue = self.due, {}, self._queue
        if not queue.unschedulable:
            return
        if Retry.ALL in due:
            queue.activate_all()
        if rows := due.get(Retry.THAT_FIT):
            self._activate_pipelined(rows)
            queue.activate_for_room(rows)
        if Retry.LARGE in due:
            queue.activate_all(_may_reserve)
        if Retry.OLDEST in due:
            queue.activate_oldest(self._eviction_may_help if self._may_evict else None)

    def _eviction_may_help(self, equivalents: EquivalenceClass) -> bool:
        assert self._may_evict
        return equivalents.reason in EVICTION_MAY_HELP and self._may_evict(equivalents.sample)

    def _activate_pipelined(self, rows: list[int]) -> None:
        for node in map(self._table.nodes.__getitem__, rows):
            for task in node.tasks.values() if node and node.pipelined_tasks else ():
                if task.status is PIPELINED:
                    self._queue.activate_job(task.job)


def _may_reserve(equivalents: EquivalenceClass) -> bool:
    return equivalents.reason == Reason.NOT_ENOUGH_RESOURCES and equivalents.sample.is_large
