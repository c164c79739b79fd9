"""The tree of queues."""

from collections import defaultdict
from dataclasses import replace
from typing import Literal

from streams.model import ClusterInfo, QueueInfo, Resource
from streams.model.queue import ROOT_QUEUE
from streams.scheduler.cache.borrow_limits import borrowing_capabilities

Part = Literal["pending", "pipelined", "allocated", "releasing"]


class QueueTree:
    """The hierarchy as it was when this was made. Volcano's `root`, if there is one, is above all others.

    Running pods must stay open to reclaim whatever becomes of their queue. So a queue that has lost its parent moves to
    the top, and one that holds room without existing gets a stand-in there.
    """

    def __init__(self, cluster: ClusterInfo) -> None:
        self._cluster = cluster
        self.missing = {name for name in cluster.queue_use if self._needs_stand_in(name)}
        self.queues = {name: QueueInfo(name, open=False) for name in sorted(self.missing)} | cluster.queues
        self.detached = {name for name, queue in self.queues.items() if not self._climb(queue)}
        """The queues with an ancestor that does not exist, or below a ring."""
        self.queues |= {name: replace(self.queues[name], parent="") for name in self.detached}
        if root := cluster.queues.get(ROOT_QUEUE):
            self.queues = {
                name: replace(each, parent=each.parent or ROOT_QUEUE) for name, each in self.queues.items()
            }
            # Volcano's scheduler fills in the root's other amounts with what the cluster once had.
            self.queues[ROOT_QUEUE] = replace(
                root, weight=1, parent="", priority=0, guarantee={}, deserved={}, reclaimable=True, problem=""
            )
        self._rates = None
        if any(queue.borrow_limit for queue in self.queues.values()):
            self._rates = dict(cluster.gpu_resources)
            bottom_up = sorted(self.queues.values(), key=lambda queue: -len(self._climb(queue)))
            for name, capability in borrowing_capabilities(bottom_up, self._rates).items():
                self.queues[name] = replace(self.queues[name], capability=capability)
        self.limits_users = any(queue.limits_users for queue in self.queues.values())
        self.has_guarantees = any(queue.guarantee for queue in self.queues.values())
        self._paths = {name: self._climb(queue) for name, queue in self.queues.items()}
        self.children: dict[str, list[QueueInfo]] = {}
        """By parent. The top queues are under the empty name."""
        self._subtrees: defaultdict[str, list[str]] = defaultdict(list)
        for name, path in self._paths.items():
            self.children.setdefault(path[-1].parent, []).append(path[-1])
            for ancestor in path:
                self._subtrees[ancestor.name].append(name)
        self.bottom_up = [path[-1] for path in sorted(self._paths.values(), key=len, reverse=True)]
        """Every queue, each before its parent."""

    @property
    def is_outdated(self) -> bool:
        """Whether a node has since brought a resource that counts as GPUs in a `borrowLimit`."""
        return self._rates is not None and self._rates != self._cluster.gpu_resources

    def max_times(self) -> dict[str, int]:
        """Return, for each queue under one, the shortest `maxTime` on its path."""
        limits = (
            (name, [each.max_time for each in path if each.max_time]) for name, path in self._paths.items()
        )
        return {name: min(some) for name, some in limits if some}

    def lacks(self, name: str) -> bool:
        """Whether a queue has come to need a stand-in since this was made."""
        return name not in self.queues and self._needs_stand_in(name)

    def _needs_stand_in(self, name: str) -> bool:
        use = self._cluster.queue_use.get(name)
        return name not in self._cluster.queues and use is not None and not use.allocated.is_empty()

    def _climb(self, queue: QueueInfo) -> list[QueueInfo]:
        path = [queue]
        while path[0].parent:
            parent = self.queues.get(path[0].parent)
            if parent is None or parent.name in self.missing or len(path) > len(self.queues):
                return []
            path.insert(0, parent)
        return path

    def path(self, name: str) -> list[QueueInfo]:
        """From the top down to the queue. Empty if the queue neither exists nor holds anything."""
        return self._paths.get(name, [])

    def subtree(self, name: str) -> list[str]:
        return self._subtrees.get(name) or [name]

    def total(self, name: str, *parts: Part) -> Resource:
        total = Resource()
        for member in self.subtree(name):
            use = self._cluster.queue_use[member]
            for part in parts:
                total.add(getattr(use, part))
        return total
