"""What people and operators read on the objects themselves. Sent in bind mode, and only on change."""

from collections import Counter
from typing import Any

from streams.kube.workloads.table import KAI_GROUP
from streams.messages.controls import GroupStatus, PodsStatus, QueueStatus, WaitingPod
from streams.model import ClusterInfo, JobInfo, PodGroup, PodGroupPhase, TaskInfo
from streams.model.resource import is_physical, units_per_whole
from streams.model.task import BOUND, FAILED, RUNNING, SUCCEEDED, UNKNOWN
from streams.scheduler.entitlement.entitlement import Entitlement
from streams.scheduler.framework.reasons import NEW_NODES_WOULD_HELP, Reason
from streams.scheduler.framework.recorder import EventRecorder
from streams.scheduler.framework.wakeups import Wakeups
from streams.timestamps import SECOND

_PODS_PER_MESSAGE = 1000
_QUEUES_EVERY = 5 * SECOND
_CANNOT_BE_PLACED = NEW_NODES_WOULD_HELP | {Reason.QUEUE_LIMIT}
_SCHEDULER_PLUGINS = "PodGroup.scheduling.x-k8s.io"


class StatusUpdater:
    def __init__(
        self, cluster: ClusterInfo, queues: Entitlement, recorder: EventRecorder, wakeups: Wakeups
    ) -> None:
        self._cluster = cluster
        self._queues = queues
        self._recorder = recorder
        self._wakeups = wakeups
        self._pods: dict[str, dict[str, tuple[str, str]]] = {}
        """By job key and pod UID: the reason and the nominated node."""
        self._groups: dict[str, tuple[str, GroupStatus]] = {}
        self._reasons: dict[str, str] = {}
        self._unsent: dict[str, JobInfo] = {}
        self._sent_queues: dict[str, QueueStatus] = {}
        self._queues_due = self._queues_generation = 0

    def outdated(self, job: JobInfo, tasks: list[TaskInfo], reason: str) -> list[TaskInfo]:
        """Return the pods whose condition says something else. The API server marks gated pods itself."""
        if not self._recorder.binding:
            return []
        shown, wanted = self._pods.get(job.key, {}), _condition_reason(reason)
        return [
            task
            for task in tasks
            if shown.get(task.uid) != (wanted, task.node_name) and not task.shape.spec.scheduling_gates
        ]

    def update_pods(self, job: JobInfo, tasks: list[TaskInfo], reason: str, message: str) -> None:
        tasks, reason = self.outdated(job, tasks, reason), _condition_reason(reason)
        if not tasks:
            return
        shown = self._pods.setdefault(job.key, {})
        if len(shown) > 2 * len(job.tasks):
            shown = self._pods[job.key] = {uid: each for uid, each in shown.items() if uid in job.tasks}
        shown.update({task.uid: (reason, task.node_name) for task in tasks})
        for start in range(0, len(tasks), _PODS_PER_MESSAGE):
            pods = [
                WaitingPod(each.name, each.uid, each.node_name)
                for each in tasks[start : start + _PODS_PER_MESSAGE]
            ]
            self._recorder.controls.append(
                PodsStatus(
                    **self._sender(), namespace=job.namespace, pods=pods, reason=reason, message=message
                )
            )

    def forget_pods(self, job: JobInfo) -> None:
        self._pods.pop(job.key, None)
        self._reasons.pop(job.key, None)

    def note_wait(self, job: JobInfo, reason: str) -> None:
        self._reasons[job.key] = str(reason)
        self.note_group(job)

    def note_group(self, job: JobInfo) -> None:
        if self._recorder.binding and (job.pod_group or job.key in self._groups):
            self._unsent[job.key] = job

    def start_over(self) -> None:
        """Send everything again, since a new connector knows nothing of what the last one had yet to write."""
        self._pods, self._groups, self._sent_queues, self._queues_generation = {}, {}, {}, 0

    def send(self) -> None:
        if not self._recorder.binding:
            return
        jobs, self._unsent = self._unsent, {}
        for job in jobs.values():
            before = self._groups.pop(job.key, None)
            status = self._group_status(job)
            if status:
                self._groups[job.key] = (job.queue, status)
                if before is None or before[1] != status:
                    self._recorder.controls.append(status)
        now, generation = self._cluster.now, self._wakeups.generation
        if now >= self._queues_due and generation != self._queues_generation:
            self._queues_due, self._queues_generation = now + _QUEUES_EVERY, generation
            self._send_queues()

    def _group_status(self, job: JobInfo) -> GroupStatus | None:
        group = job.pod_group
        if group is None or group.kind == KAI_GROUP.name or not is_ours(job):
            return None
        reason = "" if job.ready() else self._reasons.get(job.key, "")
        phase = _group_phase(job, group, reason)
        return GroupStatus(
            **self._sender(),
            kind=group.kind,
            namespace=group.namespace,
            name=group.name,
            uid=group.uid,
            phase=str(phase),
            running=job.count(RUNNING),
            succeeded=job.count(SUCCEEDED),
            failed=job.count(FAILED),
            reason=reason,
            message=job.job_fit_errors if reason else "",
        )

    def _send_queues(self) -> None:
        tree = self._queues.tree
        declared = [queue for queue in tree.queues.values() if queue.kind]
        counts = (
            Counter((queue, status.phase.lower()) for queue, status in self._groups.values())
            if declared
            else {}
        )
        sent, self._sent_queues = self._sent_queues, {}
        for queue in declared:
            groups = {phase.lower(): counts.get((queue.name, phase.lower()), 0) for phase in PodGroupPhase}
            held = tree.total(queue.name, "allocated").amounts()
            busy = self._cluster.queue_use[queue.name].running_jobs or groups["inqueue"]
            status = self._sent_queues[queue.name] = QueueStatus(
                **self._sender(),
                kind=queue.kind,
                name=queue.name,
                # A closed status would keep the queue closed after the configuration has opened it again.
                state="Open" if queue.object_open else "Closing" if busy else "Closed",
                groups=groups,
                allocated={
                    name: _quantity(name, amount) for name, amount in held.items() if not is_physical(name)
                },
            )
            if sent.get(queue.name) != status:
                self._recorder.controls.append(status)

    def _sender(self) -> dict[str, Any]:
        return {"cluster": self._recorder.name, "epoch": self._recorder.epoch}


def _group_phase(job: JobInfo, group: PodGroup, reason: str) -> PodGroupPhase:
    # A pod that was evicted or deleted ends too, but its controller will replace it.
    ended = (
        job.count(SUCCEEDED)
        - job.earlier_successes
        + sum(not task.interrupted for task in job.tasks_in(FAILED))
    )
    if job.finished and (ended >= job.min_available or group.phase is PodGroupPhase.COMPLETED):
        return PodGroupPhase.COMPLETED
    if job.count(BOUND) + job.count(RUNNING) + job.count(UNKNOWN) + ended >= job.min_available:
        return PodGroupPhase.RUNNING
    if job.count(RUNNING) and reason in _CANNOT_BE_PLACED and group.kind != _SCHEDULER_PLUGINS:
        # Volcano's controller acts on this, where a Job has a policy for the event `Unknown`.
        return PodGroupPhase.UNKNOWN
    # Never back to Pending: the training operator would stop replacing lost pods.
    return PodGroupPhase.INQUEUE if job.admitted else PodGroupPhase.PENDING


def is_ours(job: JobInfo) -> bool:
    """Whether we schedule the job. A group without pods may be anyone's, and is taken to be ours."""
    return not job.tasks or any(task.managed for task in job.tasks.values())


def _condition_reason(reason: str) -> str:
    """Choose the PodScheduled reason. Autoscalers buy nodes for `Unschedulable` pods without a nominated node."""
    would_help = reason in NEW_NODES_WOULD_HELP or reason == Reason.WAITING_FOR_RELEASE
    return "Unschedulable" if would_help else str(reason)


def _quantity(name: str, amount: int) -> str:
    whole, part = divmod(amount, units_per_whole(name))
    return f"{amount}m" if part else str(whole)
