"""Holds jobs to their namespace's ResourceQuotas where the API server cannot."""

from collections.abc import Iterable

from streams.model import ClusterInfo, JobInfo, Quota, TaskInfo
from streams.model.resource import CPU, MEMORY, format_amount, units_per_whole
from streams.model.task import FINISHED_STATUSES
from streams.scheduler.framework.reasons import Reason
from streams.scheduler.pending.request import Blocker

_POD_COUNT_KEYS = ("pods", "count/pods")


def over_quota(job: JobInfo, quotas: Iterable[Quota], promised: list[JobInfo]) -> Blocker | None:
    """Check that the quotas have room for the pods yet to be created. Half a gang would wait for ever."""
    for quota in quotas:
        for key, hard in quota.hard.items():
            wanted = _yet_to_create(job, quota, key)
            left = hard - quota.used.get(key, 0) - sum(_yet_to_create(each, quota, key) for each in promised)
            if (whole := _yet_to_create(job, quota, key, afresh=True)) > hard:
                wanted, left = whole, hard
            if wanted > max(left, 0):
                message = f"{excess(key, wanted, left)} in the ResourceQuota {quota.name}"
                return Blocker(Reason.RESOURCE_QUOTA, message)
    return None


class PriorityClassQuotas:
    """Charges pods to the quotas of their job's priority class. The API server sees only the pods' own class."""

    def __init__(self, cluster: ClusterInfo) -> None:
        self._cluster = cluster
        self._jobs: dict[str, dict[str, tuple[JobInfo, int]]] = {}
        """By namespace and key, the jobs that name a class, each with its number of unfinished pods."""
        self._cleared: set[str] = set()
        """The jobs whose waiting pods have been given room too."""

    def track(self, job: JobInfo) -> bool:
        """Note a changed job, and return whether it has given up quota."""
        if not job.priority_class and job.namespace not in self._jobs:
            return False
        jobs = self._jobs.setdefault(job.namespace, {})
        _, before = jobs.pop(job.key, (job, 0))
        live = job.priority_class and self._cluster.jobs.get(job.key) is job
        count = len(_unfinished(job)) if live else 0
        if count:
            jobs[job.key] = (job, count)
        else:
            self._cleared.discard(job.key)
        if not jobs:
            del self._jobs[job.namespace]
        return count < before

    def blocker(self, job: JobInfo) -> Blocker | None:
        collection = self._cluster.namespaces.get(job.namespace) if job.priority_class else None
        self._cleared.discard(job.key)
        for quota in collection.quotas.values() if collection else ():
            own = _uncounted(job, quota)
            if not own:
                continue
            others = [
                task
                for other, _ in self._jobs.get(job.namespace, {}).values()
                if other is not job
                for task in _uncounted(other, quota)
                if task.node_name or (other.admitted and other.key in self._cleared)
            ]
            for key, hard in quota.hard.items():
                wanted, left = (
                    quota_charge(own, key),
                    hard - quota.used.get(key, 0) - quota_charge(others, key),
                )
                if wanted > max(left, 0):
                    where = f"for the priority class {job.priority_class} in the ResourceQuota {quota.name}"
                    return Blocker(Reason.RESOURCE_QUOTA, f"{excess(key, wanted, left)} {where}")
        if job.priority_class and job.tasks:
            self._cleared.add(job.key)
        return None


def excess(key: str, wanted: int, left: int) -> str:
    name = key.removeprefix("requests.").removeprefix("limits.")
    needed, available = (format_amount(name, max(0, each) / units_per_whole(name)) for each in (wanted, left))
    return f"it needs {needed} {key}, and {available} can be had"


def _unfinished(job: JobInfo) -> list[TaskInfo]:
    return [task for task in job.tasks.values() if task.status not in FINISHED_STATUSES]


def _uncounted(job: JobInfo, quota: Quota) -> list[TaskInfo]:
    """Return the pods that fall under a quota by their job's class, but not by their own."""
    if not quota.covers(job.priority_class):
        return []
    return [task for task in _unfinished(job) if not quota.covers(task.shape.spec.priority_class_name)]


def _resource(key: str) -> str:
    """Return the resource that a quota's key limits, or "" if it counts something else."""
    # A limit is never below its request, so the requests are the least that a `limits.` key will see.
    name = key.removeprefix("requests.").removeprefix("limits.")
    known = name != key or name in (CPU, MEMORY, "ephemeral-storage") or name.startswith("hugepages-")
    return name if known else ""


def quota_charge(tasks: list[TaskInfo], key: str) -> int:
    if key in _POD_COUNT_KEYS:
        return len(tasks) * units_per_whole(key)
    name = _resource(key)
    return sum(task.init_resreq.get(name) for task in tasks)


def _yet_to_create(job: JobInfo, quota: Quota, key: str, *, afresh: bool = False) -> int:
    group = job.pod_group
    if group is None or not quota.covers(group.priority_class_name):
        return 0
    whole = group.min_resources.get(_resource(key))
    if key in _POD_COUNT_KEYS:
        whole = job.min_available * units_per_whole(key)
    return max(0, whole - (0 if afresh else quota_charge(_unfinished(job), key)))
