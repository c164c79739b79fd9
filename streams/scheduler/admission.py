"""Admits each job that has changed, and turns its pods into requests or into reasons to wait."""

from dataclasses import dataclass, field

from streams.messages.controls import signed
from streams.model import JobInfo
from streams.model.task import PENDING, PIPELINED, RELEASING
from streams.scheduler.actions.enqueue import Enqueue
from streams.scheduler.binding.assumed import AssumeCache
from streams.scheduler.entitlement.entitlement import Entitlement
from streams.scheduler.framework.fit_cache import FitCache
from streams.scheduler.framework.reasons import Reason
from streams.scheduler.framework.statement import move, unplaced
from streams.scheduler.framework.wakeups import ClusterEvent, Wakeups
from streams.scheduler.pending.request import Blocker, has_placed_pods, is_short_gang
from streams.scheduler.pending.scheduling_queue import SchedulingQueue
from streams.scheduler.pending.split import JobRequests, split_into_requests
from streams.scheduler.pending.unavailable_kinds import placement_blocker
from streams.scheduler.preemption.idleness import IdleHolders
from streams.scheduler.preemption.stuck import StuckPods
from streams.scheduler.preemption.timeouts import TimeoutEvictor
from streams.scheduler.reservation.heads import HeadFirstGangs
from streams.scheduler.reservation.moves import MoveHolds
from streams.scheduler.reservation.replacements import Replacements
from streams.scheduler.reservation.reservations import Reservations
from streams.scheduler.status.pending_reporter import PendingReporter
from streams.scheduler.status.updater import is_ours
from streams.timestamps import MINUTE

# Nothing tells us when another package's plugin changes its mind, so it is asked again.
_ASK_PLUGINS_AGAIN = MINUTE
_NO_REQUESTS = JobRequests([], {})
_ENDED_BY_AN_EVENT = (
    Reason.NOT_ENOUGH_TASKS,
    Reason.NOT_ENOUGH_PODS_OF_TASK,
    Reason.BUDGET_SPENT,
    Reason.BEHIND_OLDER_JOBS,
)


@dataclass(kw_only=True, slots=True)
class Admission:
    fits: FitCache
    queues: Entitlement
    wakeups: Wakeups
    pending: SchedulingQueue
    enqueue: Enqueue
    assumed: AssumeCache
    reservations: Reservations
    replacements: Replacements
    heads: HeadFirstGangs
    timeouts: TimeoutEvictor
    stuck: StuckPods
    moves: MoveHolds
    idle_holders: IdleHolders
    reporter: PendingReporter
    _unadmitted: dict[str, Blocker] = field(default_factory=dict)

    def track(self, job: JobInfo) -> None:
        """Update the quota promised to a changed job. Call it for each of them before any is admitted."""
        self._unadmitted.pop(job.key, None)
        if self.queues.tree.lacks(job.queue):
            self.queues.queues_changed()
            self.wakeups.post(ClusterEvent.QUEUE_CHANGED)
        if self.enqueue.track(job):
            self.wakeups.post(ClusterEvent.QUOTA_CHANGED)

    def admit(self, job: JobInfo) -> bool:
        """Admit a job if nothing stands against it, and return whether it was admitted."""
        if job.finished or job.blocker or not self._exists(job) or not is_ours(job):
            return False
        refusal = (
            _hold(job)
            or placement_blocker(self.fits.cluster, job)
            or self.enqueue.queue_blocker(job)
            or self.enqueue.refusal(job)
        )
        if refusal and not has_placed_pods(job):
            self._unadmitted[job.key] = refusal
            return False
        job.admitted = True
        self.enqueue.track(job)
        return True

    def requeue(self, job: JobInfo) -> None:
        """Replace a job's entries in the scheduling queue by those that its pods now call for."""
        split = _NO_REQUESTS
        statuses = job.task_status_index
        self.heads.review(job)
        exists = self._exists(job)
        if not exists:
            self.timeouts.forget(job)
        elif PENDING in statuses or PIPELINED in statuses or job.key in self._unadmitted:
            split = self._split(job)
        if RELEASING in statuses and exists:
            self.stuck.review(job)
        requests = split.requests
        self.replacements.review(job)
        # A repair is its job's only request, and the gang's time-out starts only if the repair fails.
        if not (requests and requests[0].is_repair):
            self.timeouts.watch_gang(job)
        reserved = bool(self.reservations.held and self.reservations.of(job))
        if reserved and not any(
            (each.is_large or each.is_repair) and not each.pipelined for each in requests
        ):
            self.reservations.release(job)
        if not self.fits.binding and PIPELINED not in statuses:
            self.assumed.drop_assumed_evictions(job)
        if requests:
            alone = reserved or self.moves.awaits(job) or bool(job.bumped) or self.heads.holds_room(job)
            self.pending.replace(job, requests, alone=alone)
        elif job.key in self.pending.requests or self.pending.split_by_labels:
            self.pending.replace(job, [])
        self.pending.blocked.pop(job.key, None)
        if split.blocked:
            self.pending.blocked[job.key] = (job, next(iter(split.blocked)))
        self.reporter.note_requeued(job, split.blocked)

    def would_restart(self, job: JobInfo) -> bool:
        """Whether nothing but a lack of room would keep a running job's new pods from starting."""
        policy, path = self.fits.policy, self.queues.tree.path(job.queue)
        jobs, waiting = self.fits.cluster.jobs, self.fits.cluster.queue_use
        # Under a limit for each user, another job of this user would take the place that it leaves.
        rivals = (
            jobs[key]
            for queue in path
            if queue.limits_users
            for name in self.queues.tree.subtree(queue.name)
            for key in waiting[name].waiting_jobs
        )
        return not (
            job.blocker
            or (job.run.controls and job.run.controls.hold is not None)
            or any(each.user == job.user for each in rivals)
            or placement_blocker(self.fits.cluster, job)
            or self.enqueue.queue_blocker(job)
            or policy.validate(job)
            or policy.goes_last(job)
            or any(not queue.open or policy.overused(queue) for queue in path)
        )

    def _exists(self, job: JobInfo) -> bool:
        return self.fits.cluster.jobs.get(job.key) is job

    def _split(self, job: JobInfo) -> JobRequests:
        blocker, back_off, policy = self._blocker(job), self.assumed.back_off, self.fits.policy
        if PIPELINED in job.task_status_index and (blocker or not job.pipelined()):
            for task in job.tasks_in(PIPELINED):
                move(self.fits.cluster, task, unplaced(task))
        if blocker:
            tasks = [task for task in job.tasks_in(PENDING) if task.managed]
            return JobRequests([], {blocker: tasks} if tasks or not job.tasks else {})
        split = split_into_requests(
            job, self.fits, back_off.blockers(job), by_labels=job.key in self.pending.split_by_labels
        )
        may_evict = (
            job.may_preempt
            # Nobody is evicted for a pod that may never bind.
            and not back_off.was_refused(job)
            # Nor for the rest of a gang that is itself on its way out.
            and not (job.min_available > 1 and any(map(self.assumed.is_evicting, job.tasks_in(RELEASING))))
            and not self.idle_holders.bars(job)
            and policy.job_starving(job)
            and not policy.goes_last(job)
            and all(queue.open for queue in self.queues.tree.path(job.queue))
        )
        tree = self.queues.tree
        limits_users = tree.limits_users and any(queue.limits_users for queue in tree.path(job.queue))
        for request in split.requests:
            request.may_evict &= may_evict
            if limits_users:
                # The further pods of a job that runs need no further place among its user's jobs.
                request.limited_as = job.user if len(job.tasks) == request.count else job.key
        return split

    def _blocker(self, job: JobInfo) -> Blocker | None:
        """Return what keeps the whole job from being tried, if anything does."""
        if job.blocker:
            return Blocker(*job.blocker)
        blocker = (
            _hold(job)
            or self._unadmitted.get(job.key)
            or placement_blocker(self.fits.cluster, job)
            or self.enqueue.queue_blocker(job)
            or self.timeouts.back_off(job)
        )
        invalid = None if blocker else self.fits.policy.validate(job)
        if invalid:
            blocker = Blocker(invalid.reason or Reason.PLUGIN_REFUSED, invalid.message)
        if blocker and (
            blocker.reason == Reason.PLUGIN_REFUSED or (invalid and invalid.reason not in _ENDED_BY_AN_EVENT)
        ):
            self.wakeups.requeue_at(job.key, self.fits.cluster.now + _ASK_PLUGINS_AGAIN)
        return blocker or self.heads.blocker(job)


def _hold(job: JobInfo) -> Blocker | None:
    """A held gang that already runs may still replace a member, or it would lose the others."""
    controls = job.run.controls
    if controls is None or controls.hold is None or is_short_gang(job):
        return None
    return Blocker(Reason.HELD, f"it is held{signed(controls.held_by, controls.hold)}")
