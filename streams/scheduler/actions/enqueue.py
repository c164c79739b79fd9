"""Admission: whether a job may create pods and wait for nodes. Present capacity plays no part."""

from streams.model import ClusterInfo, JobInfo, Quota
from streams.model.resource import CPU, MEMORY, format_amount, units_per_whole
from streams.model.task import FINISHED_STATUSES
from streams.scheduler.framework.policy import Policy
from streams.scheduler.framework.queues import Queues
from streams.scheduler.framework.reasons import Reason
from streams.scheduler.pending.request import Blocker
from streams.settings.scheduling import SchedulingSettings

_POD_COUNT_KEYS = ("pods", "count/pods")


class Enqueue:
    def __init__(
        self, cluster: ClusterInfo, settings: SchedulingSettings, queues: Queues, policy: Policy
    ) -> None:
        self._cluster = cluster
        self._namespaces = settings.namespaces
        self._queues = queues
        self._policy = policy
        self._enabled = "enqueue" in settings.actions
        self._promised: dict[str, dict[str, JobInfo]] = {}
        """By namespace, the admitted groups that have pods yet to create."""

    def queue_blocker(self, job: JobInfo) -> Blocker | None:
        """Return what is wrong with a job's queue, admitted or not."""
        tree, name = self._queues.tree, job.queue
        path = tree.path(name)
        if not path:
            fault = "has a parent that does not exist" if name in tree.queues else "does not exist"
            return Blocker(Reason.QUEUE_NOT_FOUND, f"the queue {name} {fault}")
        mapping = self._namespaces.get(job.namespace)
        if mapping and mapping.allowed_queues is not None:
            allowed = sorted({*mapping.allowed_queues, mapping.default_queue} - {""})
            if name not in allowed:
                message = (
                    f"the namespace {job.namespace} may use only these queues: {', '.join(allowed) or 'none'}"
                )
                return Blocker(Reason.QUEUE_NOT_ALLOWED, message)
        if tree.children.get(name):
            return Blocker(Reason.QUEUE_NOT_ALLOWED, f"the queue {name} has child queues; use one of them")
        for queue in path:
            if queue.problem:
                return Blocker(Reason.UNSUPPORTED, f"the queue {queue.name}: {queue.problem}")
        return None

    def refusal(self, job: JobInfo) -> Blocker | None:
        """Return why a job in a sound queue is not admitted, if it is not."""
        if not self._enabled:
            return None
        group = job.pod_group
        for queue in self._queues.tree.path(job.queue):
            if not queue.open:
                return Blocker(Reason.QUEUE_CLOSED, f"the queue {queue.name} is closed")
            for name, limit in queue.capability.items() if group else ():
                if group and group.min_resources.get(name) > limit:
                    message = _excess(name, group.min_resources.get(name), limit)
                    return Blocker(Reason.QUEUE_LIMIT, f"{message} in the queue {queue.name}")
        if group and (blocker := self._over_quota(job)):
            return blocker
        if not self._policy.job_enqueueable(job):
            return Blocker(Reason.PLUGIN_REFUSED, "a plugin voted against admitting it")
        return None

    def track(self, job: JobInfo) -> bool:
        """Note whether quota is promised to a job, and return whether it has just given some up."""
        if job.pod_group and job.admitted and not job.finished and len(job.tasks) < job.min_available:
            self._promised.setdefault(job.namespace, {})[job.key] = job
            return False
        promised = self._promised.get(job.namespace)
        if not promised or promised.pop(job.key, None) is None:
            return False
        if not promised:
            del self._promised[job.namespace]
        return True

    def _over_quota(self, job: JobInfo) -> Blocker | None:
        """Check that the quotas have room for the pods yet to be created. Half a gang would wait for ever."""
        collection = self._cluster.namespaces.get(job.namespace)
        others = [each for each in self._promised.get(job.namespace, {}).values() if each is not job]
        for quota in collection.quotas.values() if collection else ():
            for key, hard in quota.hard.items():
                wanted = _yet_to_create(job, quota, key)
                left = (
                    hard - quota.used.get(key, 0) - sum(_yet_to_create(each, quota, key) for each in others)
                )
                if (whole := _yet_to_create(job, quota, key, afresh=True)) > hard:
                    wanted, left = whole, hard
                if wanted > max(left, 0):
                    message = f"{_excess(key, wanted, max(left, 0))} in the ResourceQuota {quota.name}"
                    return Blocker(Reason.RESOURCE_QUOTA, message)
        return None


def _yet_to_create(job: JobInfo, quota: Quota, key: str, *, afresh: bool = False) -> int:
    group = job.pod_group
    if group is None or (
        quota.priority_classes is not None and group.priority_class_name not in quota.priority_classes
    ):
        return 0
    existing = [task for task in job.tasks.values() if not afresh and task.status not in FINISHED_STATUSES]
    if key in _POD_COUNT_KEYS:
        return max(0, job.min_available - len(existing)) * units_per_whole(key)
    # A limit is never below its request, so the requests are the least that a `limits.` key will see.
    name = key.removeprefix("requests.").removeprefix("limits.")
    if name == key and name not in (CPU, MEMORY, "ephemeral-storage") and not name.startswith("hugepages-"):
        return 0
    return max(0, group.min_resources.get(name) - sum(task.init_resreq.get(name) for task in existing))


def _excess(key: str, wanted: int, left: int) -> str:
    name = key.removeprefix("requests.").removeprefix("limits.")
    needed, available = (format_amount(name, amount / units_per_whole(name)) for amount in (wanted, left))
    return f"it needs {needed} {key}, and {available} can be had"
