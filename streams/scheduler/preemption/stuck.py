"""Gives up on pods that terminate for too long, as on a dead node or with a stuck finalizer."""

from streams.model import ClusterInfo, JobInfo, TaskInfo
from streams.model.task import RELEASING, UNKNOWN
from streams.scheduler.binding.assumed import AssumeCache
from streams.scheduler.framework.statement import assignment, move
from streams.scheduler.framework.wakeups import ClusterEvent, Wakeups
from streams.timestamps import SECOND


class StuckPods:
    """Nobody waits for such a pod's room any longer, and it no longer counts against its queue."""

    def __init__(self, cluster: ClusterInfo, assumed: AssumeCache, wakeups: Wakeups, timeout: int) -> None:
        self._cluster = cluster
        self._assumed = assumed
        self._wakeups = wakeups
        self._timeout = timeout
        self.deadlines: dict[str, int] = {}

    def review(self, job: JobInfo) -> None:
        for task in job.tasks_in(RELEASING):
            if not task.node_name or self._assumed.is_evicting(task):
                continue
            grace = task.shape.spec.termination_grace_period_seconds * SECOND
            deadline = self.deadlines.setdefault(task.uid, self._cluster.now + grace + self._timeout)
            if deadline > self._cluster.now:
                self._wakeups.requeue_at(job.key, deadline)
            else:
                move(self._cluster, task, assignment(task)._replace(status=UNKNOWN))
                self._wakeups.post(ClusterEvent.POD_GIVEN_UP)

    def forget(self, task: TaskInfo) -> None:
        self.deadlines.pop(task.uid, None)
