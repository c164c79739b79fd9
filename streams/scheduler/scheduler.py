"""The cycle. It looks only at jobs for which something changed or a deadline passed."""

from collections.abc import Iterable
from typing import Any

from streams.kube.gpu import GpuCatalog
from streams.kube.kinds import Kind
from streams.kubetypes.meta import KubeObject
from streams.messages.frames import UsageSnapshot
from streams.messages.records import Allocation, Waiter
from streams.model import ClusterInfo, JobInfo, NodeInfo, TaskInfo
from streams.model.task import PIPELINED
from streams.scheduler.actions.reserve import renew
from streams.scheduler.admission import Admission
from streams.scheduler.binding.assumed import AssumeCache
from streams.scheduler.framework.reasons import Reason
from streams.scheduler.framework.recorder import EventRecorder
from streams.scheduler.framework.session import EVERYTHING, Session
from streams.scheduler.pending.iterator import FairIterator
from streams.scheduler.pending.scheduling_queue import SchedulingQueue
from streams.scheduler.preemption.timeouts import TimeoutEvictor
from streams.scheduler.reservation.planner import ReservationPlanner
from streams.scheduler.reservation.reservations import Reservations
from streams.scheduler.schedule_one import ScheduleOne
from streams.scheduler.status.pending_reporter import PendingReporter
from streams.scheduler.status.updater import StatusUpdater
from streams.settings.scheduling import SchedulingSettings

# Room that a cycle itself frees, by evicting or by ending a reservation, is offered in a further pass.
_PASSES = 4


class Scheduler:
    def __init__(
        self, cluster: ClusterInfo, settings: SchedulingSettings, gpus: GpuCatalog, outbox: EventRecorder
    ) -> None:
        """Raises InvalidInputError, naming the key, if the policy cannot be built."""
        session = self.session = Session(cluster, settings, gpus, outbox)
        self.holds = AssumeCache(session)
        backlog = self._backlog = SchedulingQueue(session)
        reservations = self._reservations = Reservations(session)
        forecast = self._forecast = ReservationPlanner(session)
        self._enforcement = TimeoutEvictor(session, self.holds)
        self._write_back = StatusUpdater(session)
        self._waits = PendingReporter(session, backlog, reservations, forecast, self._write_back)
        self._intake = Admission(session, backlog, self.holds, reservations, self._enforcement, self._waits)
        self._turns = ScheduleOne(session, backlog, self.holds, reservations, forecast, self._enforcement)
        self._layout = session.columns.layout
        self._renewal_due = False
        self.explains = True
        """Whether `waiting` events are made. A simulation has no reader for them."""
        self._admitted: list[JobInfo] = []

    @property
    def waiting_jobs(self) -> int:
        return self._waits.count

    def line(self, queue: str) -> list[Waiter]:
        """Only right after a cycle: until the next one, asks may hold tasks that have since changed."""
        return self._waits.line(queue)

    def history(self, queue: str) -> dict[str, Any]:
        return {
            key: value for tell in self.session.policy.hooks["history"] for key, value in tell(queue).items()
        }

    def jobs_changed(self, jobs: Iterable[JobInfo]) -> None:
        changed = self.session.changed
        for job in jobs:
            # A job may be deleted and made again between two cycles.
            if (namesake := changed.get(job.key, job)) is not job:
                self._reservations.release(namesake)
            changed[job.key] = job

    def pod_deleted(self, task: TaskInfo) -> None:
        self.holds.forget(task)
        self._enforcement.vacancies.note_deletion(task)

    def node_changed(self, node: NodeInfo) -> None:
        self.session.columns.node_changed(node)
        self.session.queues_changed()
        self.session.timers.set(EVERYTHING, 0)

    def object_changed(self, kind: Kind, found: KubeObject) -> None:
        session = self.session
        session.version += 1
        for observe in session.policy.hooks["object_changed"]:
            observe(kind, found)
        if kind.kind == "Queue":
            session.queues_changed()
            self._look_at_every_wait()
        elif kind.kind == "ResourceQuota":
            self._intake.look_again_at(Reason.RESOURCE_QUOTA)
        elif kind.kind.startswith(("PersistentVolume", "StorageClass", "CSI")):
            self._intake.look_again_at(Reason.VOLUME_NOT_READY, Reason.UNSUPPORTED)

    def note_usage(self, snapshot: UsageSnapshot) -> None:
        for observe in self.session.policy.hooks["usage"]:
            observe(snapshot)

    def note_allocation(self, before: Allocation | None, record: Allocation) -> None:
        for observe in self.session.policy.hooks["allocation"]:
            observe(before, record)

    def start_epoch(self) -> None:
        self.holds.drop_all()
        self._write_back.start_over()
        self.session.changed.update(self.session.cluster.jobs)

    def admit(self) -> list[JobInfo]:
        """Begin a cycle: look at what has changed, and return the jobs that are newly admitted."""
        session = self.session
        for begin in session.policy.hooks["cycle_begins"]:
            begin()
        if session.columns.layout != self._layout:
            self._layout = session.columns.layout
            for reservation in list(self._reservations.held):
                self._reservations.release(reservation.job)
        self._fire_timers()
        self._look_at_changes()
        # Looking at a job can end a hold on room, which is to be offered in this very cycle.
        self._fire_timers()
        self._look_at_changes()
        admitted, self._admitted = self._admitted, []
        return admitted

    def cycle(self) -> None:
        backlog = self._backlog
        some_untried = True
        for _ in range(_PASSES):
            self._wake_for_room()
            if some_untried:
                backlog.wake_in_turn(self._turns.may_evict)
            if not backlog.fresh and self._renewal_due:
                self._renewal_due = False
                renew(self.session, self._reservations, self._forecast, wide=False)
                self._wake_for_room()
            if not backlog.fresh:
                break
            some_untried = self._take_turns()
        self._turns.decisions.publish()
        self._look_at_changes()
        if self.explains:
            self._waits.announce()
        self._write_back.send()

    def _fire_timers(self) -> None:
        session = self.session
        for key in list(session.timers.due(session.cluster.now)):
            if key == EVERYTHING:
                session.version += 1
                self._backlog.wake_all()
            elif key in session.cluster.jobs:
                session.look_again(session.cluster.jobs[key])

    def _take_turns(self) -> bool:
        """True if some needs went back to sleep without a turn."""
        session, some_untried = self.session, False
        order = FairIterator(session, self._backlog)
        while ask := order.next():
            if session.policy.job_fault(ask.job):
                session.look_again(ask.job)
            elif self._turns.take(ask):
                order.note_placement()
                if dozed := self._backlog.send_back_to_sleep():
                    some_untried = True
                    order.note_sleepers(dozed)
            if session.changed:
                self._look_at_changes()
            if self._reservations.vacancy:
                self._wake_for_room()
        return some_untried

    def _look_at_changes(self) -> None:
        session = self.session
        while session.changed:
            session.version += 1
            jobs, session.changed = session.changed, {}
            for job in jobs.values():
                self._intake.track(job)
            unadmitted = [job for job in jobs.values() if not job.admitted]
            if len(unadmitted) > 1 and session.cluster.namespaces:
                # They may compete for one quota.
                unadmitted.sort(key=session.policy.job_key)
            self._admitted += filter(self._intake.admit, unadmitted)
            for job in jobs.values():
                self._intake.assess(job)
                self._write_back.note_group(job)

    def _wake_for_room(self) -> None:
        backlog, reservations, columns = self._backlog, self._reservations, self.session.columns
        rows = columns.take_gains()
        if rows and reservations.held:
            # Jobs that span nodes choose before anyone's turn, or they could wait for weeks. The others after.
            renew(self.session, reservations, self._forecast, wide=True)
            self._renewal_due = True
        for row in rows:
            node = columns.node_at(row)
            for task in node.tasks.values() if node.pipelined_tasks else ():
                if task.status is PIPELINED:
                    backlog.wake_job(task.job)
        rows += reservations.freed_rows
        if rows:
            backlog.wake_for_room(rows)
        if reservations.vacancy:
            backlog.wake_all(lambda need: need.reason == Reason.NOT_ENOUGH_RESOURCES and need.sample.is_large)
        reservations.freed_rows, reservations.vacancy = set(), False

    def _look_at_every_wait(self) -> None:
        self._intake.look_again_at()
        self.jobs_changed(asks[0].job for asks in self._backlog.asks.values())
        self.session.timers.set(EVERYTHING, 0)
