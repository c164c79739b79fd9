"""The whole cluster. Add and remove tasks through it, so that node, job and queue sums stay in step."""

from collections import defaultdict
from collections.abc import Mapping
from fractions import Fraction
from typing import Any, Protocol

from streams.kubetypes.meta import KubeObject
from streams.model.job import JobInfo
from streams.model.namespace import NamespaceCollection, NamespaceInfo
from streams.model.node import NodeInfo
from streams.model.protection import is_critical
from streams.model.queue import QueueInfo, QueueUse
from streams.model.resource import Resource
from streams.model.task import (
    ALLOCATED_STATUSES,
    FINISHED_STATUSES,
    PENDING,
    PIPELINED,
    RELEASING,
    UNKNOWN,
    TaskInfo,
)


class TaskWatcher(Protocol):
    """Told when an unfinished task is added or removed, even tentatively. An update is both."""

    def added(self, task: TaskInfo, job: JobInfo) -> None: ...

    def removed(self, task: TaskInfo, job: JobInfo) -> None: ...


class ClusterInfo:
    def __init__(self, node_selector: Mapping[str, str] | None = None) -> None:
        self.now = 0
        """The event stream's time, in milliseconds since the Unix epoch."""
        self.jobs: dict[str, JobInfo] = {}
        self.nodes: dict[str, NodeInfo] = {}
        """Also holds a placeholder for each unknown node that has pods."""
        self.queues: dict[str, QueueInfo] = {}
        self.queue_use: defaultdict[str, QueueUse] = defaultdict(QueueUse)
        self._max_times: Mapping[str, int] = {}
        self.namespaces: dict[str, NamespaceCollection] = {}
        """Only the namespaces that have quotas."""
        self.namespace_info: dict[str, NamespaceInfo] = {}
        self.objects: defaultdict[str, dict[tuple[str, str], KubeObject]] = defaultdict(dict)
        """Every watched object but pods: by kind name, then by namespace and name."""
        self.unavailable: Mapping[str, str] = {}
        """The kinds that cannot be read at present, each with the cause. Their objects may be out of date."""
        self.node_selector: Mapping[str, str] = node_selector or {}
        """The labels of the nodes that this scheduler may use."""
        self.capacity = Resource()
        """The allocatable resources of the selected nodes that are ready and not cordoned."""
        self._capacities: dict[str, Resource] = {}
        self.gpu_resources: dict[str, Fraction] = {}
        """The resources that count GPUs, each with the most GPUs that one unit of it means on any node."""
        self.foreign = Resource()
        """The part of `capacity` that other schedulers' pods hold."""
        self.watchers: list[TaskWatcher] = []
        self.node_watchers: list[TaskWatcher] = []
        """Watchers that are told only of the tasks that have a node."""
        self.sums: list[TaskWatcher] = []
        """Watchers that only add up what tasks hold, and so are not told of an update that changes none of it."""
        self.changed_nodes: dict[str, None] = {}
        self.changed_jobs: dict[str, JobInfo] = {}
        """These two are what the next checkpoint writes to the `nodes` and `jobs` tables."""

    def node(self, name: str) -> NodeInfo:
        """Return the node of that name, adding a placeholder if it is unknown."""
        node = self.nodes.get(name)
        if node is None:
            node = self.nodes[name] = NodeInfo(name)
        return node

    def counts_node(self, name: str) -> bool:
        """Whether a node is part of `capacity`."""
        return name in self._capacities

    def placed_tasks(self, job: JobInfo) -> list[TaskInfo]:
        """Return a job's tasks that are charged to a node at this moment."""
        nodes = self.nodes
        return [
            each
            for each in job.tasks.values()
            if each.node_name in nodes and each.uid in nodes[each.node_name].tasks
        ]

    def start_watching(self, watcher: TaskWatcher, *, only_sums: bool = False) -> None:
        """Add a watcher and tell it of every task. Starting on first need spares the clusters that have none."""
        for job in self.jobs.values():
            for task in job.tasks.values():
                if task.status not in FINISHED_STATUSES:
                    watcher.added(task, job)
        (self.sums if only_sums else self.watchers).append(watcher)

    def add_task(self, task: TaskInfo) -> None:
        """Add a task that is new or has been uncharged. Its job must exist."""
        job = self.changed_jobs[task.job] = self.jobs[task.job]
        job.add_task_info(task)
        if task.status in FINISHED_STATUSES:
            return
        total = self._total_for(task, job, 1)
        if total is not None:
            total.add(task.resreq)
        for watcher in self.sums:
            watcher.added(task, job)
        self._put_on_node(task, job)

    def update_task(self, old: TaskInfo, new: TaskInfo, *, recount: bool) -> None:
        """Put a pod's new task in place of its old one, in the same job."""
        if recount or not _holds_the_same(old, new):
            self.uncharge(old)
            self.add_task(new)
            return
        job = self.changed_jobs[new.job] = self.jobs[new.job]
        new.resreq = old.resreq
        self._take_off_node(old, job)
        job.add_task_info(new)
        self._put_on_node(new, job)

    def remove_task(self, task: TaskInfo) -> None:
        """Remove a task. Neither it nor its job's queue and priority may have changed since it was added."""
        self.uncharge(task)
        job = self.changed_jobs[task.job] = self.jobs[task.job]
        job.delete_task_info(task)

    def uncharge(self, task: TaskInfo) -> None:
        """Take a task off its node and queue, but leave it in its job. Follow it with `add_task`."""
        job = self.jobs[task.job]
        if task.status in FINISHED_STATUSES:
            return
        total = self._total_for(task, job, -1)
        if total is not None:
            total.sub(task.resreq)
        for watcher in self.sums:
            watcher.removed(task, job)
        self._take_off_node(task, job)

    def _put_on_node(self, task: TaskInfo, job: JobInfo) -> None:
        """Charge a task to its node, if it has one, and tell the watchers."""
        if self._max_times or task.max_time:
            exempt = not task.managed or job.externally_managed or is_critical(task)
            task.max_time = None if exempt else self._max_times.get(job.queue)
        if task.node_name:
            self.node(task.node_name).add_task(task)
            self.changed_nodes[task.node_name] = None
            for watcher in self.node_watchers:
                watcher.added(task, job)
        for watcher in self.watchers:
            watcher.added(task, job)

    def _take_off_node(self, task: TaskInfo, job: JobInfo) -> None:
        if task.node_name:
            node = self.nodes[task.node_name]
            node.remove_task(task)
            self.changed_nodes[task.node_name] = None
            if node.node is None and not node.tasks:
                del self.nodes[task.node_name]
            for watcher in self.node_watchers:
                watcher.removed(task, job)
        for watcher in self.watchers:
            watcher.removed(task, job)

    def update_capacity(self, node: NodeInfo) -> None:
        """Update `capacity`, `foreign` and `gpu_resources` after a node's `set_node`."""
        for name, numerator, denominator in node.gpus.rates:
            self.gpu_resources[name] = max(
                Fraction(numerator, denominator), self.gpu_resources.get(name, Fraction(0))
            )
        foreign = [task.resreq for task in node.tasks.values() if not task.managed]
        if node.name in self._capacities:
            self.capacity.sub(self._capacities.pop(node.name))
            for held in foreign:
                self.foreign.sub(held)
        if (
            node.ready
            and node.node
            and not (node.node.spec.unschedulable or node.under_maintenance)
            and self.node_selector.items() <= node.labels.items()
        ):
            self._capacities[node.name] = node.allocatable
            self.capacity.add(node.allocatable)
            for held in foreign:
                self.foreign.add(held)

    def move_job(self, job: JobInfo, queue: str, priority: int) -> None:
        """Change a job's queue or priority, moving its sums."""
        tasks = list(job.tasks.values())
        for task in tasks:
            self.uncharge(task)
        job.queue, job.priority = queue, priority
        for task in tasks:
            self.add_task(task)

    def set_max_times(self, max_times: Mapping[str, int]) -> None:
        """Give the tasks of each queue its `maxTime`."""
        before, self._max_times = self._max_times, max_times
        for job in self.jobs.values() if before != max_times else ():
            if before.get(job.queue) != max_times.get(job.queue):
                self.move_job(job, job.queue, job.priority)

    def _total_for(self, task: TaskInfo, job: JobInfo, change: int) -> Resource | None:
        """Return the sum that this task belongs in, if any, and adjust its queue's counts by `change`."""
        if not task.managed:
            return self.foreign if task.node_name in self._capacities else None
        use, status = self.queue_use[job.queue], task.status
        if status is PENDING or status is PIPELINED:
            _count(use.waiting_jobs, job.key, change)
            return use.pending if status is PENDING else use.pipelined
        # A pod that is given up for lost would otherwise use up its queue's limit for ever.
        if not task.node_name or status is UNKNOWN:
            return None
        if status is RELEASING:
            return use.releasing
        _count(use.running_jobs, job.key, change)
        _count(use.priorities, job.priority, change)
        return use.allocated

    def __str__(self) -> str:
        return "\n".join(str(each) for each in (*self.nodes.values(), *self.jobs.values()))


def _holds_the_same(old: TaskInfo, new: TaskInfo) -> bool:
    """Whether every sum counts the two alike, as when a binding is seen just as it was assumed."""
    return (
        old.status in ALLOCATED_STATUSES
        and new.status in ALLOCATED_STATUSES
        and old.resreq == new.resreq
        and old.shape.fit_key == new.shape.fit_key
        and old.node_name == new.node_name
        and old.managed == new.managed
    )


def _count(counts: dict[Any, int], key: object, change: int) -> None:
    count = counts.get(key, 0) + change
    if count:
        counts[key] = count
    else:
        del counts[key]
