"""What each user holds, for the queues that have a `perUser` limit."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field

from streams.messages.records import Shortfall
from streams.model import ClusterInfo, JobInfo, TaskInfo
from streams.model.resource import CARD, GPUS
from streams.model.task import RELEASING, UNKNOWN
from streams.scheduler.cache.queue_tree import QueueTree


class UserShortfall(Shortfall):
    """A user's own limit. Nobody is evicted to lift it."""


@dataclass(slots=True)
class _Holdings:
    """Of one user in one queue. Terminating pods are counted apart."""

    gpus: int = 0
    leaving_gpus: int = 0
    pods: Counter[str] = field(default_factory=Counter)
    leaving_pods: Counter[str] = field(default_factory=Counter)
    """These two are by job key."""


class UserLimits:
    def __init__(self, cluster: ClusterInfo) -> None:
        self._cluster = cluster
        self._holdings: dict[str, dict[str, _Holdings]] = {}
        """By user and queue."""
        self._users: dict[str, str] = {}
        """By pod UID, since a job's user can change while it runs."""

    def check(
        self, tree: QueueTree, job: JobInfo, gpus: int, future: bool, beside: Collection[str] = ()
    ) -> UserShortfall | None:
        """Return the limit that more GPUs, or one more job, would exceed: now, or once releasing pods have gone.

        `beside` are the keys of further jobs of the user that are taken to run.
        """
        if self not in self._cluster.watchers:
            self._cluster.start_watching(self)
        by_queue = self._holdings.get(job.user, {})
        for queue in (each for each in tree.path(job.queue) if each.limits_users):
            held = [each for name, each in by_queue.items() if any(up is queue for up in tree.path(name))]
            whose = f"the user {job.user} in the queue {queue.name}"
            if gpus and queue.gpus_per_user is not None:
                left = queue.gpus_per_user - sum(
                    each.gpus + (0 if future else each.leaving_gpus) for each in held
                )
                if gpus > left:
                    return UserShortfall(GPUS, gpus / CARD, max(left, 0) / CARD, limit=whose)
            if queue.jobs_per_user is not None:
                running = set(beside).union(*(each.pods for each in held))
                running.update(*(each.leaving_pods for each in held if not future))
                if job.key not in running and len(running) >= queue.jobs_per_user:
                    return UserShortfall("jobs", 1, 0, limit=whose)
        return None

    def added(self, task: TaskInfo, job: JobInfo) -> None:
        if task.node_name and task.managed and task.status is not UNKNOWN:
            self._users[task.uid] = job.user
            self._count(job.user, task, job, 1)

    def removed(self, task: TaskInfo, job: JobInfo) -> None:
        if task.uid in self._users:
            self._count(self._users.pop(task.uid), task, job, -1)

    def _count(self, user: str, task: TaskInfo, job: JobInfo, change: int) -> None:
        by_queue = self._holdings.setdefault(user, {})
        held, gpus = by_queue.setdefault(job.queue, _Holdings()), change * task.resreq.get(GPUS)
        if task.status is RELEASING:
            held.leaving_gpus, pods = held.leaving_gpus + gpus, held.leaving_pods
        else:
            held.gpus, pods = held.gpus + gpus, held.pods
        pods[job.key] += change
        if not pods[job.key]:
            del pods[job.key]
        if not (held.pods or held.leaving_pods):
            del by_queue[job.queue]
        if not by_queue:
            del self._holdings[user]
