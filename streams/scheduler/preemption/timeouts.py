"""Evictions that nobody asks for: of a gang that stays short of members, and of backfill that overruns."""

from streams.model import JobInfo, TaskInfo
from streams.model.task import ALLOCATED_STATUSES, FAILED, PENDING, RELEASING
from streams.scheduler.binding.assumed import AssumeCache
from streams.scheduler.framework.fit_cache import FitCache
from streams.scheduler.framework.reasons import EvictionReason, Reason
from streams.scheduler.framework.statement import assignment, move
from streams.scheduler.framework.wakeups import Wakeups
from streams.scheduler.pending.request import Blocker, has_placed_pods
from streams.scheduler.pending.unavailable_kinds import placement_blocker
from streams.scheduler.preemption.eligibility import EvictionEligibility
from streams.scheduler.preemption.victims import can_spare
from streams.timestamps import MINUTE

_BACK_OFF = MINUTE


class TimeoutEvictor:
    def __init__(
        self,
        fits: FitCache,
        assumed: AssumeCache,
        eligibility: EvictionEligibility,
        wakeups: Wakeups,
        timeout: int,
    ) -> None:
        self._fits = fits
        self._cluster = fits.cluster
        self._assumed = assumed
        self._eligibility = eligibility
        self._wakeups = wakeups
        self._timeout = timeout
        self.deadlines: dict[str, int] = {}
        self.evicted: dict[str, int] = {}

    def watch_gang(self, job: JobInfo) -> None:
        """Start, stop or act on the clock of a gang that holds nodes without having its minimum."""
        short = job.min_available > 1 and not job.blocker and has_placed_pods(job) and not job.pipelined()
        # A gang that may not be repaired is not to blame for staying short.
        short = short and not placement_blocker(self._cluster, job)
        # Without a sign of loss, its finished members may only have been cleaned up unseen.
        if not (short and (job.lost_member or job.tasks_in(PENDING, FAILED, RELEASING))):
            self.deadlines.pop(job.key, None)
            return
        now = self._cluster.now
        deadline = self.deadlines.setdefault(job.key, now + self._timeout)
        if now >= deadline:
            members = job.tasks_in(*sorted(ALLOCATED_STATUSES))
            if self._evict(members, job, EvictionReason.GANG_INCOMPLETE):
                self.evicted[job.key] = now + _BACK_OFF
            deadline = self.deadlines[job.key] = now + _BACK_OFF
        self._wakeups.requeue_at(job.key, deadline)

    def back_off(self, job: JobInfo) -> Blocker | None:
        until = self.evicted.get(job.key)
        if until is None:
            return None
        if until <= self._cluster.now:
            del self.evicted[job.key]
            return None
        self._wakeups.requeue_at(job.key, until)
        return Blocker(Reason.BACKING_OFF, "it was evicted whole after staying short of members")

    def forget(self, job: JobInfo) -> None:
        self.deadlines.pop(job.key, None)
        self.evicted.pop(job.key, None)

    def evict_overrunning(self, late: list[TaskInfo], beneficiary: JobInfo) -> None:
        """Evict pods that are past their time limit. A gang goes whole unless it can spare them."""
        for key in dict.fromkeys(task.job for task in late):
            job = self._cluster.jobs[key]
            tasks = [task for task in late if task.job == key and task.status in ALLOCATED_STATUSES]
            if not can_spare(job, tasks):
                tasks = job.tasks_in(*sorted(ALLOCATED_STATUSES))
            self._evict(tasks, beneficiary, EvictionReason.TIME_LIMIT_EXCEEDED)

    def _evict(self, tasks: list[TaskInfo], beneficiary: JobInfo, reason: str) -> bool:
        budgets = self._eligibility.budgets()
        removable = all(self._eligibility.is_removable(task, budgets) for task in tasks)
        if not (tasks and removable and budgets.allow(budgets.tally(tasks))):
            return False
        if len(self._fits.policy.preemptable(tasks[0], tasks)) < len(tasks):
            return False
        victims = {task: task.status for task in tasks}
        for task in tasks:
            move(self._cluster, task, assignment(task)._replace(status=RELEASING))
        self._assumed.assume_eviction(victims, beneficiary)
        self._assumed.publish_eviction(tasks, beneficiary, reason)
        return True
