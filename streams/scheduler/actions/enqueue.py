"""Admission: whether a job may create pods and wait for nodes. Present capacity plays no part."""

from collections.abc import Mapping

from streams.kube.limits import MAX_TOPOLOGY_KEYS
from streams.model import ClusterInfo, JobInfo, QueueInfo
from streams.model.gpu_models import matching_models
from streams.model.job import DEFAULT_QUEUE
from streams.model.resource import GPUS, card_units, is_physical
from streams.scheduler.actions.enqueue_quota import PriorityClassQuotas, excess, over_quota
from streams.scheduler.actions.queue_rules import broken_rule
from streams.scheduler.entitlement.entitlement import Entitlement
from streams.scheduler.framework.policy import Policy
from streams.scheduler.framework.reasons import Reason
from streams.scheduler.framework.wakeups import Wakeups
from streams.scheduler.pending.request import Blocker
from streams.scheduler.reservation.heads import is_lone_head
from streams.settings.scheduling import EVERY_NAMESPACE, SchedulingSettings


class Enqueue:
    def __init__(
        self,
        cluster: ClusterInfo,
        settings: SchedulingSettings,
        queues: Entitlement,
        policy: Policy,
        wakeups: Wakeups,
    ) -> None:
        self._cluster = cluster
        self._namespaces = settings.namespaces
        self._queues = queues
        self._policy = policy
        self._wakeups = wakeups
        self._enabled = "enqueue" in settings.actions
        self._time_to_make_pods = settings.gang_timeout.ms
        self._grants: dict[str, set[str]] = {}
        """By queue, the namespaces that it is granted to."""
        for namespace, mapping in settings.namespaces.items():
            for queue in mapping.granted_queues:
                self._grants.setdefault(queue, set()).add(namespace)
        self._classes = PriorityClassQuotas(cluster)
        self._groups: dict[str, JobInfo] = {}
        """The admitted groups that count against their queues' capabilities."""
        self._promised: dict[str, JobInfo] = {}
        """Of those, the ones that have pods yet to create."""
        self._empty_since: dict[str, int] = {}

    def queue_blocker(self, job: JobInfo) -> Blocker | None:
        """Return what is wrong with a job's queue, priority class, time limit or topology, admitted or not."""
        tree, name = self._queues.tree, job.queue
        path = tree.path(name)
        if name not in self._cluster.queues or name in tree.detached:
            fault = "has a parent that does not exist" if name in self._cluster.queues else "does not exist"
            return Blocker(Reason.QUEUE_NOT_FOUND, f"the queue {name} {fault}")
        if self._namespaces and not job.externally_managed and (denial := self._denial(job.namespace, path)):
            return Blocker(Reason.QUEUE_NOT_ALLOWED, denial)
        if tree.children.get(name):
            return Blocker(Reason.QUEUE_NOT_ALLOWED, f"the queue {name} has child queues; use one of them")
        for queue in path:
            if queue.problem:
                return Blocker(Reason.UNSUPPORTED, f"the queue {queue.name}: {queue.problem}")
        if len(job.topology) > MAX_TOPOLOGY_KEYS:
            return Blocker(Reason.UNSUPPORTED, f"it has more than {MAX_TOPOLOGY_KEYS} topology keys")
        return broken_rule(self._cluster, job, path) or (
            self._classes.blocker(job) if job.priority_class else None
        )

    def refusal(self, job: JobInfo) -> Blocker | None:
        """Return why a job in a sound queue is not admitted, if it is not."""
        if not self._enabled:
            return None
        path = self._queues.tree.path(job.queue)
        for queue in path:
            if not queue.open:
                return Blocker(Reason.QUEUE_CLOSED, f"the queue {queue.name} is closed")
        if _is_bound_by_minimum(job) and (
            blocker := self._over_capability(job, path) or self._over_quota(job)
        ):
            return blocker
        if not self._policy.job_enqueueable(job):
            return Blocker(Reason.PLUGIN_REFUSED, "a plugin voted against admitting it")
        return None

    def track(self, job: JobInfo) -> bool:
        """Note what is promised to a job, and return whether it has just given some of that up."""
        released = self._classes.track(job)
        if not (job.pod_group or self._groups or self._empty_since):
            return released
        counts = self._counts(job)
        promised = counts and len(job.tasks) < job.min_available
        for jobs, belongs in ((self._groups, counts), (self._promised, promised)):
            if belongs:
                jobs[job.key] = job
            elif jobs.pop(job.key, None):
                released = True
        return released

    def _counts(self, job: JobInfo) -> bool:
        """Whether a job is an admitted group. One that makes no pods stops counting, or it would for ever."""
        live = self._cluster.jobs.get(job.key) is job and not job.finished
        admitted = live and job.admitted and job.pod_group is not None
        if not admitted or job.tasks:
            self._empty_since.pop(job.key, None)
            return admitted
        deadline = self._empty_since.setdefault(job.key, self._cluster.now) + self._time_to_make_pods
        if self._cluster.now < deadline:
            self._wakeups.requeue_at(job.key, deadline)
        return self._cluster.now < deadline

    def _denial(self, namespace: str, path: list[QueueInfo]) -> str:
        """Say why a namespace may not use a queue, if it may not. A grant covers the queues below."""
        holders = [self._grants[queue.name] for queue in path if queue.name in self._grants]
        if any(namespace in each or EVERY_NAMESPACE in each for each in holders):
            return ""
        everyone = self._namespaces.get(EVERY_NAMESPACE)
        mapping = self._namespaces.get(namespace)
        if mapping and mapping.allowed_queues is not None:
            allowed = sorted({*mapping.granted_queues, *(everyone.granted_queues if everyone else ())})
            return f"the namespace {namespace} may use only these queues: {', '.join(allowed) or 'none'}"
        # Every job that names no queue lands in `default`, so granting it shuts nobody out.
        if holders and path[-1].name != DEFAULT_QUEUE:
            return f"the queue {path[-1].name} is granted to other namespaces, and not to {namespace}"
        return ""

    def _over_quota(self, job: JobInfo) -> Blocker | None:
        collection = self._cluster.namespaces.get(job.namespace)
        if collection is None:
            return None
        others = [each for each in self._promised.values() if each.namespace == job.namespace]
        return over_quota(job, collection.quotas.values(), [each for each in others if each is not job])

    def _over_capability(self, job: JobInfo, path: list[QueueInfo]) -> Blocker | None:
        """Check a group's minimum against each limit: alone, and with those admitted before it."""
        for depth, queue in enumerate(path):
            for name, limit in queue.capability.items():
                wanted, left, beside = self._minimum(job, name), limit, ""
                # Which model it will get is not known yet, so a model's limit never refuses it for good.
                too_large = wanted > limit and not name.startswith(f"{GPUS}/")
                # Once its pods exist, keeping it out spares nothing.
                if wanted and not too_large and len(job.tasks) < job.min_available:
                    ahead = self._admitted_ahead(job, path[depth:], name, wanted)
                    too_large, left = bool(ahead) and wanted + ahead > limit, limit - ahead
                    beside = ", beside the jobs admitted before it"
                if too_large:
                    message = f"{excess(name, wanted, left)} in the queue {queue.name}{beside}"
                    return Blocker(Reason.QUEUE_LIMIT, message)
        return None

    def _admitted_ahead(self, job: JobInfo, path: list[QueueInfo], resource: str, wanted: int) -> int:
        """Sum the minimums admitted under `path[0]`, leaving out those that this job could evict."""
        by_queue: dict[str, int] = {}
        for other in self._groups.values():
            if other is not job and (other.queue != job.queue or other.priority >= job.priority):
                by_queue[other.queue] = by_queue.get(other.queue, 0) + self._minimum(other, resource)
        own, top, tree = by_queue.get(job.queue, 0), path[0], self._queues.tree
        below = {name: amount for name, amount in by_queue.items() if top in tree.path(name)}
        weights = sum(tree.queues[name].weight for name in {*below, job.queue})
        share = top.capability[resource] * path[-1].weight // weights
        guarantee = self._amount(self._cluster.queues[job.queue].guarantee, resource)
        return own if own + wanted <= max(share, guarantee) else sum(below.values())

    def _minimum(self, job: JobInfo, resource: str) -> int:
        return self._amount(job.pod_group.min_resources.amounts(), resource) if job.pod_group else 0

    def _amount(self, amounts: Mapping[str, int], resource: str) -> int:
        """Read a resource, with GPUs under any spelling. They count for a model if the cluster has no other."""
        if resource in amounts or not is_physical(resource):
            return amounts.get(resource, 0)
        if resource != GPUS:
            prefix = f"{GPUS}/"
            names = self._cluster.capacity.amounts()
            models = [name.removeprefix(prefix) for name in names if name.startswith(prefix)]
            if not models or len(matching_models(resource.removeprefix(prefix), models)) < len(models):
                return 0
        rates = self._cluster.gpu_resources
        spelt = (card_units(amount * rates[name] / 1000) for name, amount in amounts.items() if name in rates)
        return amounts.get(GPUS) or sum(spelt)


def _is_bound_by_minimum(job: JobInfo) -> bool:
    """Whether a group's `minResources` decide its admission. Pods that exist and ask for less outrank them."""
    if job.pod_group is None or job.externally_managed:
        return False
    if len(job.tasks) < job.min_available or is_lone_head(job):
        return True
    stated = job.pod_group.min_resources.amounts()
    return all(amount <= job.total_request.get(name) for name, amount in stated.items() if name != "pods")
