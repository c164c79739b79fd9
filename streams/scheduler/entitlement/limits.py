"""What stops a queue from taking more: its capability, and guarantees that could not be had back."""

from collections import Counter
from collections.abc import Sequence

from streams.messages.records import Shortfall
from streams.model import ClusterInfo, JobInfo, QueueInfo, Resource, Shape, TaskInfo
from streams.model.protection import is_protected
from streams.model.resource import GPUS, units_per_whole
from streams.model.task import RELEASING, UNKNOWN
from streams.scheduler.entitlement.entitlement import Entitlement
from streams.scheduler.entitlement.shares import Terms

_LENDING_LIMIT = "the room for pods that cannot be evicted"


def over_capability(
    queues: Entitlement, path: Sequence[QueueInfo], charge: Resource, future: bool
) -> Shortfall | None:
    """Return the capability that a charge would exceed: now, or once releasing pods have gone."""
    for queue in path:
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


def least_counted(queues: Entitlement, charge: Resource, shapes: Sequence[Shape], resource: str) -> int:
    """Return how much of a limit some pods take wherever they go. For a model, they must be able to use no other."""
    if not resource.startswith(f"{GPUS}/"):
        return charge.get(resource)
    pools = queues.terms.pools.named(resource) or frozenset()
    return charge.get(GPUS) if pools.issuperset(queues.reach(shapes)) else 0


def exceeds_a_capability(
    queues: Entitlement, job: JobInfo, charge: Resource, shapes: Sequence[Shape]
) -> bool:
    """Whether a charge is above a capability all by itself."""
    return any(
        least_counted(queues, charge, shapes, name) > most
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
        self._terms: Terms | None = None
        self._commitments: dict[str, Counter[str]] = {}
        """By guaranteed resource and queue, the larger of its guarantee and what it holds for good."""
        self._sums: dict[str, Counter[str]] = {}
        """The same by parent, summed over its children."""
        self._changed: set[str] = set()
        """The queues whose commitments are out of date."""

    def check(self, job: JobInfo, charge: Resource) -> Shortfall | None:
        if not self._queues.tree.has_guarantees:
            return None
        if self not in self._cluster.watchers:
            self._cluster.start_watching(self)
        queues, path = self._queues, self._queues.tree.path(job.queue)
        if not self._protected_members[job.key] and all(queues.is_reclaimable(each.name) for each in path):
            return None
        capacity = self._cluster.capacity.clone().sub(self._cluster.foreign)
        self._update_commitments()
        for resource, sums in self._sums.items():
            if not (wanted := queues.amount(charge, resource)):
                continue
            rises = self._rises(resource, job, wanted)
            bounds = {"": queues.amount(capacity, resource)}
            bounds |= {
                each.name: each.capability[resource] for each in path[:-1] if resource in each.capability
            }
            for name, most in bounds.items():
                if (excess := rises[name] - max(0, most - sums[name])) > 0:
                    return _shortfall(resource, wanted, wanted - excess, _LENDING_LIMIT)
        return None

    def added(self, task: TaskInfo, job: JobInfo) -> None:
        self._note_change(job)
        if task.managed and is_protected(task, job):
            self._protected.add(task.uid)
            self._protected_members[job.key] += 1
            if self._protected_members[job.key] == 1 and job.min_available > 1:
                for member in self._cluster.placed_tasks(job):
                    self._count(member, job)
        if task.uid in self._protected or (job.min_available > 1 and self._protected_members[job.key]):
            self._count(task, job)

    def removed(self, task: TaskInfo, job: JobInfo) -> None:
        self._note_change(job)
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

    def _note_change(self, job: JobInfo) -> None:
        if self._terms and job.queue in self._terms.tree.queues:
            self._changed.add(job.queue)

    def _update_commitments(self) -> None:
        terms = self._queues.terms
        changed = [queue for name in self._changed for queue in reversed(terms.tree.path(name))]
        if terms is not self._terms:
            self._terms, changed = terms, terms.tree.bottom_up
            resources = sorted(
                {name for each in terms.guarantees.values() for name in (*each.amounts(), *each.by_type)}
            )
            self._commitments = {resource: Counter() for resource in resources}
            self._sums = {resource: Counter() for resource in resources}
        self._changed = set()
        for resource, commitments in self._commitments.items():
            for queue in changed:
                now = self._commitment(resource, queue, self._sums[resource][queue.name])
                self._sums[resource][queue.parent] += now - commitments[queue.name]
                commitments[queue.name] = now

    def _rises(self, resource: str, job: JobInfo, more: int) -> Counter[str]:
        """Return, by parent, how much the sum of its children's commitments rises if a job gets more."""
        rises = Counter({job.queue: more if self._protected_members[job.key] else 0})
        for queue in reversed(self._queues.tree.path(job.queue)):
            below = self._sums[resource][queue.name] + rises[queue.name]
            after = self._commitment(resource, queue, below, more)
            rises[queue.parent] = after - self._commitments[resource][queue.name]
        return rises

    def _commitment(self, resource: str, queue: QueueInfo, below: int, more: int = 0) -> int:
        """`below` is what its children commit it to, and `more` what it would hold beyond today's."""
        queues, name = self._queues, queue.name
        if queues.is_reclaimable(name):
            kept = below + queues.amount(self._held_for_good.get(name) or Resource(), resource)
        else:
            kept = max(below, queues.amount(queues.held(name), resource) + more)
        return max(kept, self._guaranteed(name, resource))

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
