"""Which pods may be moved, and what moving them costs."""

from collections.abc import Callable
from dataclasses import dataclass, field

from streams.model import JobInfo, TaskInfo
from streams.model.resource import CARD, GPUS
from streams.model.task import ALLOCATED_STATUSES, PENDING, PIPELINED, RELEASING
from streams.scheduler.entitlement.entitlement import Entitlement
from streams.scheduler.framework.fit_cache import FitCache
from streams.scheduler.pending.request import PodSetRequest
from streams.scheduler.preemption.eligibility import DisruptionBudgets, EvictionEligibility
from streams.scheduler.preemption.victims import can_spare, unvetoed
from streams.scheduler.reservation.moves import MoveHolds
from streams.timestamps import HOUR


@dataclass(slots=True, eq=False)
class MoveUnit:
    """The pods that move together: a whole gang, or one pod of any other job."""

    job: JobInfo
    tasks: list[TaskInfo]
    gpu_hours: float


@dataclass(kw_only=True, slots=True)
class Movables:
    """It serves one search, and remembers its answers."""

    fits: FitCache
    queues: Entitlement
    eligibility: EvictionEligibility
    budgets: DisruptionBudgets
    holds: MoveHolds
    would_restart: Callable[[JobInfo], bool]
    """Whether nothing but room would keep a job's new pods from starting."""
    restart_time: int
    request: PodSetRequest
    _units: dict[TaskInfo, MoveUnit | None] = field(default_factory=dict)
    _jobs: dict[str, bool] = field(default_factory=dict)

    def unit_of(self, task: TaskInfo) -> MoveUnit | None:
        if task in self._units:
            return self._units[task]
        job, tasks, unit = self.fits.cluster.jobs[task.job], [task], None
        if self._has_opted_in(task, job) and self._job_may_move(job):
            if job.min_available > 1 or not can_spare(job, list(job.tasks.values())):
                tasks = job.tasks_in(*sorted(ALLOCATED_STATUSES))
            if all(self._pod_may_move(each, job) for each in tasks) and unvetoed(
                self.fits, self.request, job, tasks
            ):
                unit = MoveUnit(job, tasks, sum(map(self._gpu_hours_lost, tasks)))
        self._units.update(dict.fromkeys((task, *tasks), unit))
        return unit

    def _has_opted_in(self, task: TaskInfo, job: JobInfo) -> bool:
        """A queue cannot speak for a pod that no controller would replace."""
        if task.shape.movable is not None:
            return task.shape.movable
        return bool(task.owner_uid) and any(queue.movable for queue in self.queues.tree.path(job.queue))

    def _job_may_move(self, job: JobInfo) -> bool:
        if job.key not in self._jobs:
            placed = sum(map(job.count, ALLOCATED_STATUSES))
            self._jobs[job.key] = (
                job is not self.request.job
                and not (job.whole or job.on_last_try or job.finished)
                # A pod that waits already would take the place of the replacement.
                and not any(map(job.count, (PENDING, PIPELINED, RELEASING)))
                and placed >= job.min_available
                and not (self.holds.is_cooling(job) or self.holds.awaits(job))
                and self.would_restart(job)
            )
        return self._jobs[job.key]

    def _pod_may_move(self, task: TaskInfo, job: JobInfo) -> bool:
        shape = task.shape
        return (
            self._has_opted_in(task, job)
            and self.eligibility.is_preemptable(task, self.budgets)
            and not shape.problem
            and (shape.gpu.bindable or not self.fits.binding)
            # A replacement gets new claims, for which no room can be proved beforehand.
            and not (shape.spec.resource_claims or shape.devices or task.allocated_claims)
            and not any(volume.ephemeral for volume in shape.spec.volumes)
            and not any(each.obstacle(task) for each in self.fits.policy.filters)
        )

    def _gpu_hours_lost(self, task: TaskInfo) -> float:
        """When its last checkpoint was is not known, so this counts the whole interval."""
        age = self.fits.cluster.now - task.started
        undone = min(age, task.shape.checkpoint_every or age)
        return task.resreq.get(GPUS) / CARD * (undone + self.restart_time) / HOUR
