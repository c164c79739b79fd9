"""Which pods are known to be idle, and have been warned of it."""

from streams.messages.events import Idleness, IdleWarning, Placement
from streams.messages.frames import IdleSnapshot
from streams.model import ClusterInfo, JobInfo, TaskInfo
from streams.model.resource import CARD, GPUS
from streams.model.task import PENDING, PIPELINED, RUNNING
from streams.scheduler.binding.deadlines import IdleClocks
from streams.scheduler.entitlement.entitlement import Entitlement
from streams.scheduler.framework.recorder import EventRecorder
from streams.scheduler.framework.wakeups import ClusterEvent, Wakeups
from streams.scheduler.reservation.moves import lasting_name
from streams.settings.evictions import IdleReclaimSettings
from streams.timestamps import DAY, SECOND, format_time


class IdleHolders:
    def __init__(
        self,
        settings: IdleReclaimSettings,
        cluster: ClusterInfo,
        queues: Entitlement,
        recorder: EventRecorder,
        wakeups: Wakeups,
        replaced_within: int,
    ) -> None:
        self.saved = IdleClocks()
        self._settings = settings
        self._cluster = cluster
        self._queues = queues
        self._recorder = recorder
        self._wakeups = wakeups
        self._replaced_within = replaced_within
        self._snapshot: IdleSnapshot | None = None
        """It is not stored: after a restart nothing is idle until the next one."""
        self._reviewed: IdleSnapshot | None = None
        self._overdue: list[tuple[str, str]] = []
        """The node and UID of each pod that was still idle after its grace."""

    def note(self, snapshot: IdleSnapshot) -> None:
        if self._settings.enabled and (self._snapshot is None or snapshot.time > self._snapshot.time):
            self._snapshot = snapshot
            self._wakeups.post(ClusterEvent.TICK)

    def review(self) -> None:
        """Warn the holders that a new snapshot shows idle, and forget those that it does not."""
        snapshot, now = self._snapshot, self._cluster.now
        if not self._settings.enabled:
            self.saved.warned.clear()
        if snapshot is None or snapshot is self._reviewed or not snapshot.time <= now < snapshot.expires:
            return
        self._reviewed, self._overdue = snapshot, []
        earlier, warned, news = self.saved.warned, {}, dict[str, list[TaskInfo]]()
        for pod in snapshot.pods:
            task = self._task(pod.node, pod.uid)
            if task is None or not self._is_idle(task, pod.peak, snapshot):
                continue
            warned[task.uid] = earlier.get(task.uid, now)
            if task.uid not in earlier:
                news.setdefault(task.job, []).append(task)
            elif snapshot.time >= warned[task.uid] + self._settings.grace.ms:
                self._overdue.append((pod.node, pod.uid))
        self.saved.warned = warned
        for key, tasks in news.items():
            self._warn(self._cluster.jobs[key], tasks, snapshot)
        if self._overdue:
            self._wakeups.post(ClusterEvent.PROTECTION_ENDED)

    @property
    def has_overdue(self) -> bool:
        snapshot = self._reviewed
        return bool(
            self._overdue and snapshot and snapshot is self._snapshot and self._cluster.now < snapshot.expires
        )

    def overdue(self) -> list[TaskInfo]:
        """Return the pods that may be evicted as idle, the longest idle first."""
        found = (self._task(*each) for each in self._overdue if self.has_overdue)
        tasks = [task for task in found if task and task.status is RUNNING and task.uid in self.saved.warned]
        return sorted(tasks, key=lambda task: (self.saved.warned[task.uid], task.uid))

    def note_evicted(self, tasks: list[TaskInfo]) -> None:
        saved, now = self.saved, self._cluster.now
        saved.evicted = {name: until for name, until in saved.evicted.items() if until + DAY > now}
        for task in tasks:
            grace = task.shape.spec.termination_grace_period_seconds * SECOND
            saved.evicted[lasting_name(self._cluster.jobs[task.job])] = now + grace + self._replaced_within

    def bars(self, job: JobInfo) -> bool:
        """Whether a job waits only because its controller has replaced an idle pod. Nobody is evicted for that."""
        until = self.saved.evicted.get(lasting_name(job), 0) if self.saved.evicted else 0
        if self._cluster.now >= until + DAY or not until:
            return False
        self._wakeups.requeue_at(job.key, until + DAY)
        return any(task.created <= until for task in job.tasks_in(PENDING, PIPELINED))

    def _task(self, node: str, uid: str) -> TaskInfo | None:
        found = self._cluster.nodes.get(node)
        return found.tasks.get(uid) if found else None

    def _is_idle(self, task: TaskInfo, peak: float, snapshot: IdleSnapshot) -> bool:
        settings, job, gpus = self._settings, self._cluster.jobs[task.job], task.resreq.get(GPUS) / CARD
        chosen = job.run.kind in settings.kinds or any(
            queue.name in settings.queues for queue in self._queues.tree.path(job.queue)
        )
        return (
            chosen
            and task.managed
            and task.status is RUNNING
            and gpus > 0
            # The peak is a mean over its GPUs, in which one that works would be lost among many.
            and peak * max(gpus, 1) < snapshot.threshold
            and max(task.started, snapshot.since) + settings.after.ms <= snapshot.time
        )

    def _warn(self, job: JobInfo, tasks: list[TaskInfo], snapshot: IdleSnapshot) -> None:
        warning = Idleness(
            **self._recorder.about(job),
            pods=[Placement(task.name, task.uid, task.node_name) for task in tasks],
            idle_since=format_time(snapshot.since),
            evictable_from=format_time(self._cluster.now + self._settings.grace.ms),
            epoch=self._recorder.epoch,
        )
        self._recorder.emit(IdleWarning, job, warning)
