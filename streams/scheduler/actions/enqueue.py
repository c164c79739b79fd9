"""Admission: whether a job may create pods and wait for nodes. Present capacity plays no part."""

from streams.model import JobInfo, Quota
from streams.model.resource import CPU, MEMORY, format_amount, units_per_whole
from streams.model.task import FINISHED_STATUSES
from streams.scheduler.framework.reasons import Reason
from streams.scheduler.framework.session import Session
from streams.scheduler.pending.request import Blocker

_POD_COUNT_KEYS = ("pods", "count/pods")


class Enqueue:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._enabled = "enqueue" in session.settings.actions
        self._promised: dict[str, dict[str, JobInfo]] = {}
        """By namespace, the admitted groups that have pods yet to create."""

    def queue_obstacle(self, job: JobInfo) -> Blocker | None:
        """What is wrong with a job's queue, admitted or not."""
        tree, name = self._session.queues, job.queue
        path = tree.path(name)
        if not path:
            fault = "has a parent that does not exist" if name in tree.queues else "does not exist"
            return Blocker(Reason.QUEUE_NOT_FOUND, f"the queue {name} {fault}")
        mapping = self._session.settings.namespaces.get(job.namespace)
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
        """Why a job in a sound queue is not admitted."""
        if not self._enabled:
            return None
        group = job.pod_group
        for queue in self._session.queues.path(job.queue):
            if not queue.open:
                return Blocker(Reason.QUEUE_CLOSED, f"the queue {queue.name} is closed")
            for name, limit in queue.capability.items() if group else ():
                if group and group.min_resources.get(name) > limit:
                    message = _excess(name, group.min_resources.get(name), limit)
                    return Blocker(Reason.QUEUE_LIMIT, f"{message} in the queue {queue.name}")
        if group and (obstacle := self._over_quota(job)):
            return obstacle
        if not self._session.policy.job_enqueueable(job):
            return Blocker(Reason.PLUGIN_REFUSED, "a plugin voted against admitting it")
        return None

    def track(self, job: JobInfo) -> bool:
        """Note whether a job has a promise of quota. True if it has just given one up."""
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
        """A quota already counts the pods that exist. Half a gang within it would wait for ever."""
        collection = self._session.cluster.namespaces.get(job.namespace)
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
