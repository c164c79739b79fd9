"""The demand that waits, with like requests counted together."""

import heapq
from collections import Counter
from collections.abc import Callable, Container, Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import islice

from streams.model import ClusterInfo, JobInfo, Shape, TaskInfo
from streams.model.task import BINDING, PENDING, PIPELINED
from streams.scheduler.framework.reasons import Reason
from streams.scheduler.pending.scheduling_queue import EquivalenceClass, SchedulingQueue
from streams.scheduler.reservation.heads import is_lone_head

Pods = list[tuple[Shape, int]]
"""The GPU pods that must start together: each shape with its number."""


@dataclass(slots=True, eq=False)
class Ask:
    pods: Pods
    queue: str
    topology: tuple[str, ...]
    reason: str
    """Empty if another scheduler decides and the pods show no reason."""
    ours: bool
    """It waits for our scheduler, whose events give the reason."""
    copies: int = 0
    """How many such sets of pods wait."""
    jobs: dict[str, None] = field(default_factory=dict)
    find_jobs: Callable[[int], list[str]] | None = None
    """In place of `jobs`, where listing them all would be dear."""

    @property
    def key(self) -> Hashable:
        return (
            *((shape.fit_key, count) for shape, count in self.pods),
            self.queue,
            self.topology,
            self.reason,
        )

    def first_jobs(self, most: int) -> list[str]:
        return self.find_jobs(most) if self.find_jobs else list(islice(self.jobs, most))


class UnboundPods:
    """The asks of the pods that another scheduler will bind. Only the jobs that have changed are read again."""

    def __init__(self, cluster: ClusterInfo, *, decides: bool) -> None:
        """Unless our scheduler `decides`, what it has assumed has not happened, and every pod is another's."""
        self._cluster = cluster
        self._decides = decides
        self._changed = dict.fromkeys(cluster.jobs)
        self._by_job: dict[str, tuple[str, list[Ask]]] = {}
        self.asks: dict[Hashable, Ask] = {}

    def note(self, jobs: Iterable[JobInfo]) -> None:
        for job in jobs:
            self._changed[job.key] = None

    def assumed(self) -> Iterator[TaskInfo]:
        """Yield the pods that shadow mode has placed, and nobody has bound."""
        for job in filter(None, map(self._cluster.jobs.get, self._by_job)):
            yield from job.task_status_index.get(BINDING, {}).values()

    def __len__(self) -> int:
        return len(self._by_job)

    def refresh(self) -> None:
        changed, self._changed = self._changed, {}
        for key in changed:
            job = self._cluster.jobs.get(key)
            uid, before = self._by_job.pop(key, ("", ()))
            kept: Container[Hashable] = ()
            if job and (tasks := self._unbound(job)):
                asks = _asks_of(
                    job, tasks, job.ready_task_num() - job.count(BINDING) * (not self._decides), ""
                )
                self._by_job[key] = (job.uid, asks)
                for ask in asks:
                    _add(self.asks, ask, job.uid)
                kept = {ask.key for ask in asks if job.uid == uid}
            for ask in before:
                total = self.asks[ask.key]
                total.copies -= ask.copies
                if ask.key not in kept:
                    total.jobs.pop(uid, None)
                if not total.copies:
                    del self.asks[ask.key]

    def _unbound(self, job: JobInfo) -> list[TaskInfo]:
        if self._decides:
            return [task for task in job.tasks_in(PENDING) if not task.managed]
        return job.tasks_in(PENDING, PIPELINED, BINDING)


def queued_asks(pending: SchedulingQueue) -> list[Ask]:
    """Return what waits for our own scheduler. Call it right after a cycle."""
    asks = []
    for equivalents in pending.classes.values():
        sample = equivalents.sample
        if pods := [each for each in sample.groups if _wants_gpus(each[0])]:
            reason = equivalents.reason or Reason.NOT_ENOUGH_RESOURCES
            ask = Ask(pods, sample.job.queue, _required_topology(sample.job), reason, ours=True)
            ask.copies, ask.find_jobs = _copies(equivalents), partial(_first_jobs, equivalents)
            asks.append(ask)
    blocked: dict[Hashable, Ask] = {}
    for key, (job, blocker) in pending.blocked.items():
        if key not in pending.requests:
            tasks = [task for task in job.tasks_in(PENDING) if task.managed]
            for ask in _asks_of(job, tasks, job.ready_task_num(), blocker.reason):
                _add(blocked, ask, job.uid)
    return [*asks, *blocked.values()]


def _add(totals: dict[Hashable, Ask], ask: Ask, job_uid: str) -> None:
    total = totals.setdefault(ask.key, Ask(ask.pods, ask.queue, ask.topology, ask.reason, ask.ours))
    total.copies += ask.copies
    total.jobs[job_uid] = None


def _asks_of(job: JobInfo, tasks: list[TaskInfo], ready: int, reason: str) -> list[Ask]:
    """Split a job's unbound pods into its gang's missing members and pods that can start alone.

    `reason` is given if our scheduler holds them back.
    """
    ours = bool(reason)
    if not reason and any(task.shape.spec.scheduling_gates for task in tasks):
        reason = Reason.SCHEDULING_GATED
    missing = job.min_available - ready
    if missing > len(tasks):
        reason = reason or Reason.NOT_ENOUGH_TASKS
    together = missing if missing > 1 else 0
    sets = [(_count(tasks[:together]), 1), *(([(shape, 1)], n) for shape, n in _count(tasks[together:]))]
    whole = job.whole
    if whole and whole.worker and whole.members > whole.heads and is_lone_head(job):
        sets = [([(whole.worker, whole.members - whole.heads)] if _wants_gpus(whole.worker) else [], 1)]
    return [
        Ask(pods, job.queue, _required_topology(job), reason, ours, copies) for pods, copies in sets if pods
    ]


def _count(tasks: list[TaskInfo]) -> Pods:
    shapes = {task.shape.fit_key: task.shape for task in tasks if _wants_gpus(task.shape)}
    counts = Counter(task.shape.fit_key for task in tasks)
    return [(shape, counts[key]) for key, shape in shapes.items()]


def _wants_gpus(shape: Shape) -> bool:
    return bool(shape.gpu.dialect or shape.spec.resource_claims)


def _required_topology(job: JobInfo) -> tuple[str, ...]:
    return () if job.topology_preferred else job.topology


def _copies(equivalents: EquivalenceClass) -> int:
    copies = 0
    for each in equivalents.sub_queues.values():
        # Only a job's own sub-queue has requests that stand for several pods in turn.
        if each.key == each.head.job.key:
            copies += sum(1 if one.is_gang else max(len(one.optional), 1) for one in each.members)
        else:
            copies += len(each.members)
    return copies


def _first_jobs(equivalents: EquivalenceClass, most: int) -> list[str]:
    entries = (entry for each in equivalents.sub_queues.values() for entry in each.earliest(most))
    return [entry[3].job.uid for entry in heapq.nsmallest(most, entries)]
