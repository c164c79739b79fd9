"""What each queue holds and wants, kept up to date task by task."""

from collections import Counter
from dataclasses import dataclass, field
from typing import TypeVar

from streams.model import ClusterInfo, JobInfo, Resource, Shape, TaskInfo
from streams.model.resource import GPUS
from streams.model.task import PENDING, PIPELINED, RELEASING, UNKNOWN
from streams.scheduler.cache.queue_tree import QueueTree
from streams.scheduler.entitlement.pools import Pools

K = TypeVar("K")


@dataclass(slots=True)
class KindOfPod:
    """One queue's GPU pods with one request and one set of selectors."""

    shape: Shape
    pods: int = 0
    placed: int = 0
    """GPUs, in `CARD` parts."""
    pending: int = 0
    """Pods, since what they take depends on their nodes."""


class GpuHoldings:
    """The GPUs of placed and pending pods. Releasing pods count for nothing."""

    def __init__(self) -> None:
        self.kinds: dict[tuple[str, bytes], KindOfPod] = {}
        """By queue and fit key."""
        self.foreign: Counter[str] = Counter()
        """By node, what other schedulers' pods hold."""
        self.by_pool: dict[str, list[int]] = {}
        """By queue, with the queues below it."""
        self.changed: set[str] = set()
        """The queues whose `by_pool` has changed. Its one reader empties it."""
        self._by_node: Counter[tuple[str, str]] = Counter()
        self._layout: tuple[QueueTree, Pools] | None = None

    def arrange(self, tree: QueueTree, pools: Pools) -> None:
        """Sum by these queues and pools from now on."""
        before, self._layout = self._layout, (tree, pools)
        if (
            before
            and before[0] is tree
            and (before[1].count, before[1].of_node) == (pools.count, pools.of_node)
        ):
            return
        self.by_pool = {}
        for (queue, node), gpus in self._by_node.items():
            self._add_to_pool(queue, node, gpus)

    def added(self, task: TaskInfo, job: JobInfo) -> None:
        self._count(task, job, 1)

    def removed(self, task: TaskInfo, job: JobInfo) -> None:
        self._count(task, job, -1)

    def _count(self, task: TaskInfo, job: JobInfo, sign: int) -> None:
        gpus, node = sign * task.resreq.scalars.get(GPUS, 0), task.node_name
        if not task.managed:
            if gpus and node:
                _change(self.foreign, node, gpus)
            return
        if not task.shape.gpu.dialect or task.status is RELEASING or task.status is UNKNOWN:
            return
        key = (job.queue, task.shape.fit_key)
        kind = self.kinds.get(key) or self.kinds.setdefault(key, KindOfPod(task.shape))
        kind.pods += sign
        if not kind.pods:
            del self.kinds[key]
        if not node:
            kind.pending += sign
        elif gpus:
            kind.placed += gpus
            _change(self._by_node, (job.queue, node), gpus)
            self._add_to_pool(job.queue, node, gpus)

    def _add_to_pool(self, queue: str, node: str, gpus: int) -> None:
        if self._layout:
            tree, pools = self._layout
            self.changed.add(queue)
            for each in tree.path(queue):
                held = self.by_pool.get(each.name) or self.by_pool.setdefault(each.name, [0] * pools.count)
                held[pools.of_node.get(node, 0)] += gpus


@dataclass(slots=True)
class BranchUse:
    allocated: Resource = field(default_factory=Resource)
    pipelined: Resource = field(default_factory=Resource)
    releasing: Resource = field(default_factory=Resource)


class BranchHoldings:
    """What the pods below each parent hold, so that a parent with many children costs no more than a leaf."""

    def __init__(self, cluster: ClusterInfo, tree: QueueTree) -> None:
        self._tree = tree
        self.use = {
            name: BranchUse(
                tree.total(name, "allocated"), tree.total(name, "pipelined"), tree.total(name, "releasing")
            )
            for name in tree.children
            if name
        }
        if self.use:
            cluster.sums.append(self)

    def added(self, task: TaskInfo, job: JobInfo) -> None:
        for total in self._totals(task, job):
            total.add(task.resreq)

    def removed(self, task: TaskInfo, job: JobInfo) -> None:
        for total in self._totals(task, job):
            total.sub(task.resreq)

    def _totals(self, task: TaskInfo, job: JobInfo) -> list[Resource]:
        status = task.status
        if not task.managed or not task.node_name or status is PENDING or status is UNKNOWN:
            return []
        uses = (self.use[each.name] for each in self._tree.path(job.queue) if each.name in self.use)
        return [
            use.pipelined if status is PIPELINED else use.releasing if status is RELEASING else use.allocated
            for use in uses
        ]


def _change(counts: Counter[K], key: K, by: int) -> None:
    counts[key] += by
    if not counts[key]:
        del counts[key]
