"""The queues as the scheduler ranks them, and what each deserves."""

from typing import Any

from streams.model import ClusterInfo
from streams.model.resource import GPUS
from streams.scheduler.cache.queue_tree import Amounts, QueueTree
from streams.scheduler.framework.policy import Policy
from streams.scheduler.framework.wakeups import Wakeups


class Queues:
    def __init__(self, cluster: ClusterInfo, policy: Policy, wakeups: Wakeups, *, reclaims: bool) -> None:
        self._cluster = cluster
        self._policy = policy
        self._wakeups = wakeups
        self._reclaims = reclaims
        self._tree: QueueTree | None = None
        self._deserved: tuple[int, dict[str, Amounts]] = (-1, {})

    @property
    def tree(self) -> QueueTree:
        if self._tree is None:
            self._tree = QueueTree(self._cluster)
        return self._tree

    def invalidate(self) -> None:
        self._tree = None

    def sort_key(self, name: str) -> list[Any]:
        """The queue with the lower key is served first."""
        return [self._policy.queue_key(each) for each in self.tree.path(name)]

    def deserved(self) -> dict[str, Amounts]:
        """Each queue's share. It is cached for the generation, so ask before making tentative changes."""
        if self._deserved[0] != self._wakeups.generation:
            self._deserved = (self._wakeups.generation, self.tree.deserved())
        return self._deserved[1]

    def is_reclaimable(self, name: str) -> bool:
        path = self.tree.path(name)
        return self._reclaims and bool(path) and path[-1].reclaimable

    def would_borrow(self, name: str, gpus: int, deserved: dict[str, Amounts] | None = None) -> bool:
        """Whether that many more GPUs would take a queue above its share, where they could be reclaimed at once."""
        if not gpus or not self.is_reclaimable(name):
            return False
        held = self.tree.total(name, "allocated", "pipelined").get(GPUS)
        return held + gpus > (deserved or self.deserved())[name].get(GPUS, 0)
