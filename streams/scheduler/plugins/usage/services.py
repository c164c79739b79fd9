"""Tells a service's replacement of a replica from its growth."""

from dataclasses import dataclass, field

from streams.model import ClusterInfo, JobInfo, TaskInfo
from streams.model.task import BOUND, RELEASING, RUNNING
from streams.timestamps import DAY

_SERVICE_OWNERS = frozenset(("ReplicaSet", "StatefulSet", "DaemonSet", "ReplicationController"))


@dataclass(slots=True)
class _Service:
    replicas: dict[str, set[str]] = field(default_factory=dict)
    """The UIDs of placed pods, by owner. A rollout has two owners, and each may reach the full size."""
    size: int = 0
    """The most replicas that one owner has run."""
    changed: int = 0


class Services:
    def __init__(self, cluster: ClusterInfo) -> None:
        self._cluster = cluster
        self._services: dict[tuple[str, str, str], _Service] = {}
        self._recovered_at = self._pruned_at = cluster.now
        cluster.watchers.append(self)

    def is_replacement(self, job: JobInfo) -> bool:
        """Whether the job's pods leave their service no larger than it has been."""
        service = self._services.get(_key(job))
        if service is None or not service.size:
            return False
        return all(
            # The replica that a pod from before a restart replaces is no longer known.
            task.created < self._recovered_at
            or len(service.replicas.get(task.owner_uid, set()) - {task.uid}) < service.size
            for task in job.tasks.values()
        )

    def added(self, task: TaskInfo, job: JobInfo) -> None:
        if task.node_name and task.owner_kind in _SERVICE_OWNERS and task.status is not RELEASING:
            service = self._services.setdefault(_key(job), _Service())
            replicas = service.replicas.setdefault(task.owner_uid, set())
            replicas.add(task.uid)
            if task.status is BOUND or task.status is RUNNING:
                service.size = max(service.size, len(replicas))

    def removed(self, task: TaskInfo, job: JobInfo) -> None:
        service = self._services.get(_key(job))
        if service is None or task.owner_uid not in service.replicas:
            return
        service.replicas[task.owner_uid].discard(task.uid)
        if not service.replicas[task.owner_uid]:
            del service.replicas[task.owner_uid]
        now = service.changed = self._cluster.now
        if now > self._pruned_at + DAY:
            self._pruned_at = now
            self._services = {
                key: each
                for key, each in self._services.items()
                if each.replicas or each.changed > now - 31 * DAY
            }


def _key(job: JobInfo) -> tuple[str, str, str]:
    return job.run.namespace, job.run.kind, job.run.workload
