"""Gangs whose head comes first. The head starts only if there is room for the whole, which is then held for a time."""

from itertools import takewhile

import numpy as np

from streams.messages.records import Shortfall
from streams.model import JobInfo, Resource, Shape
from streams.model.resource import GPUS, card_units, format_amount, units_per_whole
from streams.model.task import ALLOCATED_STATUSES, PENDING, PIPELINED
from streams.scheduler.cache.node_table import Mask
from streams.scheduler.entitlement.entitlement import Entitlement
from streams.scheduler.framework.fit_cache import FitCache
from streams.scheduler.framework.hooks import Hooks
from streams.scheduler.framework.reasons import Reason
from streams.scheduler.framework.wakeups import ClusterEvent, Wakeups
from streams.scheduler.pending.request import Blocker, has_placed_pods
from streams.scheduler.reservation.replacements import ReplacementReservation
from streams.timestamps import LATEST, SECOND

_LOOK_AGAIN = 10 * SECOND


class HeadFirstGangs:
    """Counts in sums of resources, since the pods that a head will make are not known one by one."""

    def __init__(self, fits: FitCache, queues: Entitlement, wakeups: Wakeups, timeout: int) -> None:
        self.hooks = Hooks(allocatable=self._promised_capability)
        self._fits = fits
        self._cluster = fits.cluster
        self._table = fits.table
        self._queues = queues
        self._wakeups = wakeups
        self._timeout = timeout
        self._promised: dict[str, tuple[JobInfo, int]] = {}
        """In the order of the promises, each with the time when it was made."""
        self._refused: dict[str, JobInfo] = {}

    def holds_room(self, job: JobInfo) -> bool:
        return job.key in self._promised

    def review(self, job: JobInfo) -> None:
        """End the promise to a changed job if its pods have used it, or have not come in time."""
        if not (job.whole or self._promised or self._refused):
            return
        self._refused.pop(job.key, None)
        placed = job.tasks_in(*ALLOCATED_STATUSES) if job.whole else []
        _, since = self._promised.get(job.key, (job, 0))
        deadline = min((task.started for task in placed), default=since) + self._timeout
        live = self._cluster.jobs.get(job.key) is job and job.unfinished_task_num()
        if live and (placed or since) and self._cluster.now < deadline and self._owed(job):
            self._promised[job.key] = (job, since or self._cluster.now)
            self._wakeups.requeue_at(job.key, deadline)
        elif self._promised.pop(job.key, None):
            self._wakeups.post(ClusterEvent.REPLACEMENT_RELEASED)
            for each in self._refused.values():
                self._wakeups.requeue(each)

    def blocker(self, job: JobInfo) -> Blocker | None:
        """Say why a head may not start yet. If it may, the room for its whole gang is promised to it."""
        if not is_lone_head(job) or job.key in self._promised or job.count(PIPELINED):
            return None
        # A promise to a head that has yet to start gives way to a head of higher priority.
        others = [
            each
            for each, _ in self._promised.values()
            if has_placed_pods(each) or each.priority >= job.priority
        ]
        blocker = self._queue_shortage(job, others) or self._cluster_shortage(job, others)
        if blocker:
            self._refused[job.key] = job
            self._wakeups.requeue_at(job.key, self._cluster.now + _LOOK_AGAIN)
            return blocker
        for each, _ in list(self._promised.values()):
            if each not in others:
                del self._promised[each.key]
                self._wakeups.requeue(each)
        self._promised[job.key] = (job, self._cluster.now)
        self._wakeups.requeue_at(job.key, self._cluster.now + self._timeout)
        return None

    def reservations(self, ahead_of: JobInfo | None) -> list[ReplacementReservation]:
        """Return the free room that started heads hold against a job, on the emptiest nodes."""
        held: list[ReplacementReservation] = []
        table, free = self._table, None
        for job, _ in self._promised.values():
            if job is ahead_of:
                break
            if not has_placed_pods(job):
                continue
            if free is None:
                table.sync()
                free = np.maximum(table.idle, 0) * table.present[:, None]
            owed = table.vector(self._owed(job), pods=0)
            usable = np.flatnonzero(self._workers_rows(job))
            # Rows are taken by the scarcest resource, and the others on the same rows.
            lead = int(np.argmax(owed / np.maximum(free[usable].sum(axis=0), 1)))
            order = usable[np.argsort(-free[usable, lead], kind="stable")]
            before = np.cumsum(free[order], axis=0) - free[order]
            claims = np.clip(owed - before, 0, free[order])
            rows, claims = order[claims.any(axis=1)], claims[claims.any(axis=1)]
            free[rows] -= claims
            if len(rows):
                held.append(ReplacementReservation(job, rows, frozenset(rows.tolist()), claims))
        return held

    def _promised_capability(self, job: JobInfo, charge: Resource, future: bool) -> Shortfall | None:
        """Keep a job out of the capability that started heads hold. One of higher priority could evict them anyway."""
        if not self._promised:
            return None
        earlier = takewhile(lambda each: each is not job, (each for each, _ in self._promised.values()))
        ahead = [each for each in earlier if each.priority >= job.priority and has_placed_pods(each)]
        tree = self._queues.tree
        for queue in tree.path(job.queue):
            below = [each for each in ahead if queue in tree.path(each.queue)]
            for name, limit in queue.capability.items():
                wanted, owed = charge.get(name), sum(self._owed(each).get(name, 0) for each in below)
                if (
                    wanted
                    and owed
                    and wanted > (left := limit - owed - self._queues.held(queue.name).get(name))
                ):
                    units = units_per_whole(name)
                    cause = f"the queue {queue.name}, beside what it holds for the workers of {below[0].name}"
                    return Shortfall(name, wanted / units, max(left, 0) / units, limit=cause)
        return None

    def _workers_rows(self, job: JobInfo) -> Mask:
        """Return the nodes that a head's workers could use: all of them, unless a template says otherwise."""
        worker = job.whole.worker if job.whole else None
        rows = self._fits.usable(worker) if worker else self._table.present
        if not self._fits.maintenance.by_node or not job.tasks:
            return rows
        # Its workers are taken to have the head's time limit.
        limit = next(iter(job.tasks.values())).time_limit
        closed = self._fits.maintenance.closed_rows(self._cluster.now + limit if limit else LATEST)
        return rows if closed is None else rows & ~closed

    def _gpus_within_reach(self, job: JobInfo, free: int) -> int:
        """Leave out of the free GPUs those on nodes that have no room for a whole worker."""
        worker = job.whole.worker if job.whole else None
        if worker is None:
            return free
        demand = self._fits.demand(worker)
        slots = int(demand.slots(self._table.future_idle)[self._workers_rows(job)].sum())
        # A head that is like its workers needs one of their places.
        own = sum(task.resreq.get(GPUS) for task in job.tasks_in(PENDING) if not _is_like(task.shape, worker))
        return min(free, slots * demand.least.get(GPUS) + own)

    def _owed(self, job: JobInfo) -> dict[str, int]:
        """Return what the job's placed pods leave of the whole."""
        placed = job.tasks_in(*ALLOCATED_STATUSES, PIPELINED)
        if job.whole is None or 0 < job.whole.members <= len(placed):
            return {}
        used = Resource()
        for task in placed:
            used.add(task.init_resreq)
        # Volcano's controllers also list the number of pods, and resources that only a device plugin reads.
        owed = {
            name: amount - used.get(name)
            for name, amount in job.whole.resources.amounts().items()
            if name != "pods" and amount > used.get(name) and self._cluster.capacity.get(name)
        }
        rates = self._cluster.gpu_resources
        if gpus := sum(card_units(n * rates[name] / 1000) for name, n in owed.items() if name in rates):
            owed[GPUS] = gpus
        return owed

    def _queue_shortage(self, job: JobInfo, others: list[JobInfo]) -> Blocker | None:
        tree, owed = self._queues.tree, self._owed(job)
        for queue in tree.path(job.queue):
            below = [each for each in others if queue in tree.path(each.queue)]
            for name, limit in queue.capability.items():
                left = limit - sum(self._owed(each).get(name, 0) for each in below)
                left -= self._queues.held(queue.name).get(name) - self._evictable(job, name)
                if owed.get(name, 0) > max(left, 0):
                    message = f"{_shortage(name, owed[name], left)} in the queue {queue.name}"
                    return Blocker(Reason.QUEUE_LIMIT, message)
        return None

    def _cluster_shortage(self, job: JobInfo, others: list[JobInfo]) -> Blocker | None:
        table, queues, owed = self._table, self._queues, self._owed(job)
        table.sync()
        shapes = [task.shape for task in job.tasks.values()]
        rows = self._workers_rows(job)
        rivals = [each for each in others if (rows & self._workers_rows(each)).any()]
        rows = np.logical_or.reduce([rows, *map(self._fits.usable, shapes)])
        for name, wanted in owed.items():
            column = table.column(name)
            left = int(np.maximum(table.future_idle[rows, column], 0).sum())
            if name == GPUS:
                left = self._gpus_within_reach(job, left)
            left -= sum(self._owed(each).get(name, 0) for each in rivals)
            if wanted > left:
                left += self._evictable(job, name)
            if wanted > left and job.may_preempt and queues.reclaims:
                left += self._reclaimable(job, name) if not queues.would_borrow(job.queue, shapes, 1) else 0
            if wanted > left:
                return Blocker(Reason.NOT_ENOUGH_RESOURCES, _shortage(name, wanted, left))
        return None

    def _evictable(self, job: JobInfo, resource: str) -> int:
        """Return how much the jobs of lower priority in its queue hold."""
        running = self._cluster.queue_use[job.queue].running_jobs if job.may_preempt else ()
        jobs = (self._cluster.jobs[key] for key in running)
        return sum(
            each.allocated.get(resource) for each in jobs if each.priority < job.priority and each.evictable
        )

    def _reclaimable(self, job: JobInfo, resource: str) -> int:
        """Return how much is held by the other queues that are above their shares of GPUs."""
        queues = self._queues
        return sum(
            use.allocated.get(resource)
            for name, use in list(self._cluster.queue_use.items())
            if name != job.queue
            and use.running_jobs
            and queues.is_reclaimable(name)
            and use.allocated.get(GPUS) > queues.deserved(name).get(GPUS, 0)
        )


def is_lone_head(job: JobInfo) -> bool:
    """Whether a head waits to start and has yet to make the rest. Once other pods exist, they say what is needed."""
    if job.whole is None or has_placed_pods(job):
        return False
    waiting = job.tasks_in(PENDING, PIPELINED)
    return bool(waiting) and (len(waiting) <= job.whole.heads or all(task.is_leader for task in waiting))


def _is_like(head: Shape, worker: Shape) -> bool:
    return (head.spec.node_selector, head.gpu) == (worker.spec.node_selector, worker.gpu)


def _shortage(resource: str, wanted: int, left: int) -> str:
    needed, free = (format_amount(resource, max(n, 0) / units_per_whole(resource)) for n in (wanted, left))
    return f"with the pods that its head will make it needs {needed} {resource}, and {free} can be had"
