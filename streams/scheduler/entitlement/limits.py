"""What stops a queue from taking more: its capability, and guarantees that could not be had back."""

from collections import Counter

from streams.messages.records import Shortfall
from streams.model import ClusterInfo, JobInfo, Resource, TaskInfo
from streams.model.protection import is_protected
from streams.model.resource import GPUS, units_per_whole
from streams.model.task import RELEASING, UNKNOWN
from streams.scheduler.entitlement.entitlement import Entitlement

_LENDING_LIMIT = "the room for pods that cannot be evicted"


def over_capability(queues: Entitlement, job: JobInfo, charge: Resource, future: bool) -> Shortfall | None:
    """Return the capability that a charge would exceed: now, or once releasing pods have gone."""
    for queue in queues.tree.path(job.queue):
        if not queue.capability:
            continue
        use = queues.use(queue.name)
        for name, most in queue.capability.items():
            if wanted := queues.amount(charge, name):
                passing = queues.amount(use.pipelined, name)
                if not future:
                    passing = max(passing, queues.amount(use.releasing, name))
                left = most - queues.amount(use.allocated, name) - passing
                if wanted > left:
                    return _shortfall(name, wanted, left, f"the queue {queue.name}")
    return None


def exceeds_a_capability(queues: Entitlement, job: JobInfo, charge: Resource) -> bool:
    """Whether a charge is above a capability all by itself."""
    return any(
        charge.get(name) > most
        for queue in queues.tree.path(job.queue)
        for name, most in queue.capability.items()
    )


def limiting_queue(queues: Entitlement, job: JobInfo, limit: Shortfall) -> str:
    """Return the queue, of a job's and its ancestors, in or below which pods must leave to lift a limit."""
    resource = limit.resource
    if limit.limit == _LENDING_LIMIT:
        return next((each.name for each in queues.tree.path(job.queue) if not each.reclaimable), job.queue)
    left = {
        queue.name: queue.capability[resource] - queues.amount(queues.held(queue.name), resource)
        for queue in reversed(queues.tree.path(job.queue))
        if resource in queue.capability
    }
    return min(left, key=left.__getitem__, default=job.queue)


class LendingLimit:
    """Keeps pods that could never be evicted out of the room that other queues are guaranteed."""

    def __init__(self, cluster: ClusterInfo, queues: Entitlement) -> None:
        self._cluster = cluster
        self._queues = queues
        self._protected_members: Counter[str] = Counter()
        """By job key, pending ones included."""
        self._held_for_good: dict[str, Resource] = {}
        """By queue, what protected pods and their gangs hold."""
        self._counted: set[str] = set()
        self._protected: set[str] = set()

    def check(self, job: JobInfo, charge: Resource) -> Shortfall | None:
        if not self._queues.tree.has_guarantees:
            return None
        if self not in self._cluster.watchers:
            self._cluster.start_watching(self)
        queues, path = self._queues, self._queues.tree.path(job.queue)
        if not self._protected_members[job.key] and all(queues.is_reclaimable(each.name) for each in path):
            return None
        capacity = self._cluster.capacity.clone().sub(self._cluster.foreign)
        for resource in self._guaranteed_resources():
            if not (wanted := queues.amount(charge, resource)):
                continue
            before, after = self._commitments(resource, job, 0), self._commitments(resource, job, wanted)
            bounds = {"": queues.amount(capacity, resource)}
            bounds |= {
                each.name: each.capability[resource] for each in path[:-1] if resource in each.capability
            }
            for name, most in bounds.items():
                if after[name] > max(most, before[name]):
                    left = wanted - (after[name] - max(most, before[name]))
                    return _shortfall(resource, wanted, left, _LENDING_LIMIT)
        return None

    def added(self, task: TaskInfo, job: JobInfo) -> None:
        if task.managed and is_protected(task, job):
            self._protected.add(task.uid)
            self._protected_members[job.key] += 1
            if self._protected_members[job.key] == 1 and job.min_available > 1:
                for member in self._cluster.placed_tasks(job):
                    self._count(member, job)
        if task.uid in self._protected or (job.min_available > 1 and self._protected_members[job.key]):
            self._count(task, job)

    def removed(self, task: TaskInfo, job: JobInfo) -> None:
        if task.uid in self._protected:
            self._protected.remove(task.uid)
            self._protected_members[job.key] -= 1
            if not self._protected_members[job.key]:
                del self._protected_members[job.key]
        if task.uid in self._counted:
            self._counted.remove(task.uid)
            if self._held_for_good.setdefault(job.queue, Resource()).sub(task.resreq).is_empty():
                del self._held_for_good[job.queue]

    def _count(self, task: TaskInfo, job: JobInfo) -> None:
        if (
            task.managed
            and task.node_name
            and task.status not in (RELEASING, UNKNOWN)
            and task.uid not in self._counted
        ):
            self._counted.add(task.uid)
            self._held_for_good.setdefault(job.queue, Resource()).add(task.resreq)

    def _guaranteed_resources(self) -> list[str]:
        guarantees = self._queues.terms.guarantees.values()
        return sorted({name for each in guarantees for name in (*each.amounts(), *each.by_type)})

    def _commitments(self, resource: str, job: JobInfo, more: int) -> Counter[str]:
        """Return, by parent, the sum over its children of the larger of guarantee and what is held for good."""
        queues, sums = self._queues, Counter[str]()
        own_path = {each.name for each in queues.tree.path(job.queue)}
        for queue in queues.tree.bottom_up:
            name = queue.name
            if not queues.is_reclaimable(name):
                kept = max(sums[name], queues.amount(queues.held(name), resource) + more * (name in own_path))
            else:
                kept = sums[name] + more * (name == job.queue and bool(self._protected_members[job.key]))
                if name in self._held_for_good:
                    kept += queues.amount(self._held_for_good[name], resource)
            sums[queue.parent] += max(kept, self._guaranteed(name, resource))
        return sums

    def _guaranteed(self, name: str, resource: str) -> int:
        """Return a queue's guarantee of a resource, in the resource's own unit."""
        guarantee = self._queues.guarantee(name)
        if not guarantee.gpus or (pools := self._queues.terms.pools.named(resource)) is None:
            return guarantee.others.get(resource, 0)
        if resource == GPUS:
            return guarantee.gpus
        gpus = sum(amount for named, amount in guarantee.by_type.values() if named <= pools)
        rate = self._cluster.gpu_resources.get(resource)
        return round(gpus * 1000 / (rate * units_per_whole(GPUS))) if rate else gpus


def _shortfall(resource: str, wanted: int, left: int, limit: str) -> Shortfall:
    units = units_per_whole(resource)
    return Shortfall(resource, wanted / units, max(0, left) / units, limit=limit)
