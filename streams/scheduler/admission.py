"""Looks at each job that has changed: admits it, and turns its pods into asks or reasons to wait."""

from streams.model import JobInfo, TaskInfo
from streams.model.task import PENDING, PIPELINED
from streams.scheduler.actions.enqueue import Enqueue
from streams.scheduler.binding.assumed import AssumeCache
from streams.scheduler.framework.reasons import Reason
from streams.scheduler.framework.session import Session
from streams.scheduler.framework.statement import move, unplaced
from streams.scheduler.pending.request import Blocker, JobRequests, holds_nodes, split_into_requests
from streams.scheduler.pending.scheduling_queue import SchedulingQueue
from streams.scheduler.preemption.timeouts import TimeoutEvictor
from streams.scheduler.reservation.reservations import Reservations
from streams.scheduler.status.pending_reporter import PendingReporter
from streams.scheduler.status.updater import is_ours
from streams.timestamps import MINUTE

# Nothing tells us when a plugin changes its mind, so it is asked again.
_ASK_PLUGINS_AGAIN = MINUTE
_LOOKED_AT_IN_TIME = (
    Reason.NOT_ENOUGH_TASKS,
    Reason.NOT_ENOUGH_PODS_OF_TASK,
    Reason.BUDGET_SPENT,
    Reason.BEHIND_OLDER_JOBS,
)


class Admission:
    def __init__(
        self,
        session: Session,
        backlog: SchedulingQueue,
        holds: AssumeCache,
        reservations: Reservations,
        enforcement: TimeoutEvictor,
        waits: PendingReporter,
    ) -> None:
        self._session = session
        self._backlog = backlog
        self._holds = holds
        self._reservations = reservations
        self._enforcement = enforcement
        self._waits = waits
        self._enqueue = Enqueue(session)
        self._unadmitted: dict[str, Blocker] = {}

    def admit(self, job: JobInfo) -> bool:
        """True if the job has just been admitted."""
        if job.finished or job.obstacle or not self._exists(job) or not is_ours(job):
            return False
        refusal = self._enqueue.queue_obstacle(job) or self._enqueue.refusal(job)
        if refusal and not holds_nodes(job):
            self._unadmitted[job.key] = refusal
            return False
        job.admitted = True
        self._enqueue.track(job)
        return True

    def track(self, job: JobInfo) -> None:
        """Call it for each changed job before any is admitted."""
        self._unadmitted.pop(job.key, None)
        if self._enqueue.track(job):
            self.look_again_at(Reason.RESOURCE_QUOTA)

    def look_again_at(self, *reasons: str) -> None:
        """The jobs that are held back for one of these reasons, or for any if none is given."""
        for job, obstacle in self._waits.held_back.values():
            if not reasons or obstacle.reason in reasons:
                self._session.look_again(job)

    def assess(self, job: JobInfo) -> None:
        wishes = JobRequests([], {})
        if not self._exists(job):
            self._enforcement.forget(job)
        elif (
            PENDING in job.task_status_index
            or PIPELINED in job.task_status_index
            or job.key in self._unadmitted
        ):
            wishes = self._wishes(job)
        asks = wishes.asks
        self._enforcement.vacancies.review(job)
        # A repair is the job's only ask. Its clock starts if it fails.
        if not (asks and asks[0].urgent):
            self._enforcement.watch_gang(job)
        reserved = bool(self._reservations.held and self._reservations.of(job))
        if reserved and not any((ask.is_large or ask.urgent) and not ask.pipelined for ask in asks):
            self._reservations.release(job)
        if not self._session.binding and PIPELINED not in job.task_status_index:
            self._holds.drop_assumed_evictions(job)
        self._backlog.replace(job, asks, alone=reserved)
        self._waits.hold_back(job, wishes.held_back)

    def _exists(self, job: JobInfo) -> bool:
        return self._session.cluster.jobs.get(job.key) is job

    def _wishes(self, job: JobInfo) -> JobRequests:
        obstacle = self._obstacle(job)
        if PIPELINED in job.task_status_index and (obstacle or not job.pipelined()):
            for task in job.tasks_in(PIPELINED):
                move(self._session.cluster, task, unplaced(task))
        if obstacle:
            tasks: list[TaskInfo] = [task for task in job.tasks_in(PENDING) if task.managed]
            return JobRequests([], {obstacle: tasks} if tasks or not job.tasks else {})
        wishes = split_into_requests(job, self._session, self._holds.backing_off(job))
        # Nobody is evicted for a pod that may never bind.
        policy = self._session.policy
        may_evict = (
            job.may_preempt
            and not self._holds.was_refused(job)
            and policy.job_starving(job)
            and not policy.goes_last(job)
        )
        for ask in wishes.asks:
            ask.may_evict &= may_evict
        return wishes

    def _obstacle(self, job: JobInfo) -> Blocker | None:
        if job.obstacle:
            return Blocker(*job.obstacle)
        obstacle = (
            self._unadmitted.get(job.key)
            or self._enqueue.queue_obstacle(job)
            or self._enforcement.back_off(job)
        )
        fault = None if obstacle else self._session.policy.job_fault(job)
        if fault:
            obstacle = Blocker(fault.reason or Reason.PLUGIN_REFUSED, fault.message)
        if obstacle and (
            obstacle.reason == Reason.PLUGIN_REFUSED or (fault and fault.reason not in _LOOKED_AT_IN_TIME)
        ):
            self._session.timers.set(job.key, self._session.cluster.now + _ASK_PLUGINS_AGAIN)
        return obstacle
