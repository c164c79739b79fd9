"""Enforces time limits: warns a pod's job, and evicts the pod once both its limit and the notice have run out."""

import heapq

from streams.model import ClusterInfo, JobInfo, TaskInfo
from streams.model.protection import is_critical
from streams.model.task import BOUND, RUNNING
from streams.scheduler.framework.reasons import EvictionReason
from streams.scheduler.framework.wakeups import ClusterEvent, Wakeups
from streams.scheduler.preemption.enforcement import Cause, Enforcer, next_try
from streams.timestamps import MINUTE, SECOND

_REASON = EvictionReason.TIME_LIMIT_EXCEEDED
# The members of a gang are bound moments apart, and get one warning.
_WARNED_TOGETHER = MINUTE
# A job's operator may have the same deadline. A suspension just before it would start that deadline anew.
_OPERATOR_GOES_FIRST = 30 * SECOND


class TimeLimits:
    def __init__(self, cluster: ClusterInfo, enforcer: Enforcer, wakeups: Wakeups, notice: int) -> None:
        self._cluster = cluster
        self._enforcer = enforcer
        self._wakeups = wakeups
        self._notice = notice
        self.warned: dict[str, int] = {}
        """By pod UID, when its notice runs out."""
        self._running: dict[str, TaskInfo] = {}
        self._changed: dict[str, TaskInfo] = {}
        self._due: dict[str, int] = {}
        self._heap: list[tuple[int, str]] = []
        """When each pod is next looked at. An entry that differs from `_due` is void."""
        cluster.node_watchers.append(self)

    def added(self, task: TaskInfo, job: JobInfo) -> None:
        limited = task.shape.time_limit or task.max_time or task.uid in self.warned
        if limited and task.managed and (task.status is RUNNING or task.status is BOUND):
            self._running[task.uid] = self._changed[task.uid] = task

    def removed(self, task: TaskInfo, job: JobInfo) -> None:
        if self._running.pop(task.uid, None):
            self._changed.pop(task.uid, None)

    def forget(self, task: TaskInfo) -> None:
        self.warned.pop(task.uid, None)
        self._due.pop(task.uid, None)

    def retry(self) -> None:
        """Have the next cycle look again at the pods that may be overdue."""
        self._changed |= {uid: self._running[uid] for uid in self.warned if uid in self._running}

    def enforce(self) -> None:
        now, heap = self._cluster.now, self._heap
        if not (heap or self._changed):
            return
        tasks, self._changed = self._changed, {}
        while heap and (heap[0][0] <= now or not self._is_current(*heap[0])):
            time, uid = heapq.heappop(heap)
            if self._is_current(time, uid):
                tasks[uid] = self._running[uid]
            if self._due.get(uid) == time:
                del self._due[uid]
        by_job: dict[str, list[TaskInfo]] = {}
        for task in tasks.values():
            by_job.setdefault(task.job, []).append(task)
        for key, some in by_job.items():
            self._review(self._cluster.jobs[key], some)
        if len(heap) > 2 * len(self._due) + 64:
            heap[:] = sorted((time, uid) for uid, time in self._due.items())
        if heap:
            self._wakeups.post_at(ClusterEvent.TICK, heap[0][0])

    def _is_current(self, time: int, uid: str) -> bool:
        return uid in self._running and self._due.get(uid) == time

    def _review(self, job: JobInfo, tasks: list[TaskInfo]) -> None:
        now = self._cluster.now
        if extended := [t for t in tasks if t.uid in self.warned and not self._is_near(t, _WARNED_TOGETHER)]:
            for task in extended:
                del self.warned[task.uid]
            self._enforcer.warn(job, extended, Cause(_REASON, None, revision=now))
        if unwarned := [task for task in tasks if task.uid not in self.warned and self._is_near(task)]:
            self._warn(job, self._members_near_their_limit(job) if job.min_available > 1 else unwarned)
        late = [task for task in tasks if task.uid in self.warned and self._evicted_at(task, job) < now]
        if late:
            self._enforcer.evict(job, late, Cause(_REASON, min(self._evicted_at(task, job) for task in late)))
        for task in tasks:
            if task.uid in self.warned:
                time = self._evicted_at(task, job)
                self._look_again(task, time + 1 if time >= now else next_try(now, time))
            elif deadline := _enforced_deadline(task):
                self._look_again(task, deadline - self._notice)

    def _members_near_their_limit(self, job: JobInfo) -> list[TaskInfo]:
        members = (task for task in job.tasks_in(BOUND, RUNNING) if task.uid in self._running)
        return [
            task for task in members if task.uid not in self.warned and self._is_near(task, _WARNED_TOGETHER)
        ]

    def _is_near(self, task: TaskInfo, early: int = 0) -> bool:
        deadline = _enforced_deadline(task)
        return deadline is not None and deadline - self._notice - early <= self._cluster.now

    def _warn(self, job: JobInfo, tasks: list[TaskInfo]) -> None:
        """A pod that is found late, as after an outage or under a new `maxTime`, still gets its notice."""
        for task in tasks:
            self.warned[task.uid] = self._cluster.now + min(self._notice, task.time_limit or 0)
        self._enforcer.warn(job, tasks, Cause(_REASON, min(self._evicted_at(task, job) for task in tasks)))

    def _evicted_at(self, task: TaskInfo, job: JobInfo) -> int:
        return max(
            (task.deadline or 0) + (_OPERATOR_GOES_FIRST if job.suspension else 0), self.warned[task.uid]
        )

    def _look_again(self, task: TaskInfo, time: int) -> None:
        if self._due.get(task.uid) != time:
            self._due[task.uid] = time
            heapq.heappush(self._heap, (time, task.uid))


def _enforced_deadline(task: TaskInfo) -> int | None:
    """Return None where `activeDeadlineSeconds` is the limit: the kubelet then fails the pod, as its owner expects."""
    by_kubelet = (task.shape.spec.active_deadline_seconds or 0) * SECOND
    return None if by_kubelet == task.time_limit or is_critical(task) else task.deadline
