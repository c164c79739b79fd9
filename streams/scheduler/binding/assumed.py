"""Decisions in flight. Pods are assumed bound or evicted until the watch shows it, or the request definitely fails."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from msgspec import Struct

from streams.messages.events import (
    BindFailed,
    Bound,
    ClaimAllocation,
    Decision,
    Eviction,
    FailedDecision,
    Placed,
    Placement,
    Preempted,
)
from streams.messages.frames import BindResult, EvictResult
from streams.model import JobInfo, NodeInfo, TaskInfo, TaskStatus
from streams.model.resource import GPUS
from streams.model.task import BINDING, BOUND, PENDING, PIPELINED, RELEASING, RUNNING
from streams.scheduler.binding.backoff import BackOff
from streams.scheduler.binding.deadlines import PendingEviction
from streams.scheduler.framework.fit_cache import FitCache
from streams.scheduler.framework.recorder import EventRecorder
from streams.scheduler.framework.statement import assignment, move, unplaced
from streams.scheduler.framework.wakeups import Wakeups
from streams.timestamps import MINUTE, format_time

_PROVISIONING_TIME = 10 * MINUTE


class _Binding(Struct):
    id: str
    job: JobInfo
    decision: Decision
    unseen: dict[str, str]
    """Nodes by pod UID."""
    failure_message: str = ""


@dataclass(slots=True)
class _Victim:
    decision: str
    task: TaskInfo
    status: TaskStatus
    """As observed."""
    beneficiary: JobInfo


class AssumeCache:
    def __init__(
        self, fits: FitCache, recorder: EventRecorder, wakeups: Wakeups, decision_timeout: int
    ) -> None:
        self._fits = fits
        self._cluster = fits.cluster
        self._recorder = recorder
        self._wakeups = wakeups
        self._decision_timeout = decision_timeout
        self.back_off = BackOff(fits.cluster, wakeups)
        self._bindings: dict[str, _Binding] = {}
        self._victims: dict[str, _Victim] = {}
        self._evicted_for: dict[str, list[str]] = {}
        self._published: set[str] = set()
        """These two serve shadow mode, where a victim stays and may be chosen again."""

    def victims(self) -> Iterator[tuple[TaskInfo, TaskStatus]]:
        """Yield the pods that are assumed evicted, each with its observed status."""
        return ((victim.task, victim.status) for victim in self._victims.values())

    def evictions(self) -> dict[str, PendingEviction]:
        return {
            uid: PendingEviction(victim.decision, victim.task.job, victim.beneficiary.key)
            for uid, victim in self._victims.items()
        }

    def restore_evictions(self, evictions: dict[str, PendingEviction]) -> None:
        """Assume an earlier engine's evictions again, so that the pods' ends are known to be our doing."""
        jobs = self._cluster.jobs
        for uid, (decision, key, beneficiary) in evictions.items():
            task = jobs[key].tasks.get(uid) if key in jobs else None
            if task and (task.status is BOUND or task.status is RUNNING):
                self._victims[uid] = _Victim(decision, task, task.status, jobs.get(beneficiary, jobs[key]))
                move(self._cluster, task, assignment(task)._replace(status=RELEASING))

    def is_evicting(self, task: TaskInfo) -> bool:
        return task.uid in self._victims

    def assume(self, job: JobInfo, tasks: list[TaskInfo]) -> None:
        """Publish allocated tasks as one decision, and assume them bound."""
        placements = [self._placement(task) for task in tasks]
        decision = Decision(**self._recorder.about(job), placements=placements)
        if self._recorder.binding and self._recorder.reports:
            slow = _PROVISIONING_TIME if any(map(_binds_slowly, placements, tasks)) else 0
            decision.epoch = self._recorder.epoch
            decision.expires = format_time(self._cluster.now + self._decision_timeout + slow)
        unseen = {task.uid: task.node_name for task in tasks}
        binding = _Binding(self._recorder.emit(Placed, job, decision), job, decision, unseen)
        for task in tasks:
            job.update_task_status(task, BINDING)
            self._bindings[task.uid] = binding

    def assume_eviction(self, victims: dict[TaskInfo, TaskStatus], beneficiary: JobInfo) -> None:
        """Assume that tasks are evicted. They are already marked as releasing, and given with their observed status."""
        for task, status in victims.items():
            self._victims[task.uid] = _Victim("", task, status, beneficiary)
            self._wakeups.requeue(self._cluster.jobs[task.job])

    def was_announced(self, task: TaskInfo) -> bool:
        """Whether shadow mode has already named a pod as a victim."""
        return task.uid in self._published

    def publish_eviction(
        self,
        victims: list[TaskInfo],
        beneficiary: JobInfo | None,
        reason: str,
        to: Mapping[TaskInfo, str] = {},
        *,
        author: str = "",
        note: str = "",
    ) -> None:
        """Publish one event for each job that loses pods. `to` has the new nodes of those that are moved."""
        recorder = self._recorder
        by_job: dict[str, list[TaskInfo]] = {}
        for task in victims:
            by_job.setdefault(task.job, []).append(task)
        for key, tasks in by_job.items():
            job, uids, decision = self._cluster.jobs[key], [task.uid for task in tasks], ""
            if not self._published.issuperset(uids):
                eviction = Eviction(
                    **recorder.about(job),
                    victims=[
                        Placement(task.name, task.uid, task.node_name, to=to.get(task, "")) for task in tasks
                    ],
                    beneficiary=f"{beneficiary.namespace}/{beneficiary.name}" if beneficiary else "",
                    reason=str(reason),
                    epoch=recorder.epoch,
                    suspend=job.suspension if job.evicts_whole or any(t.is_leader for t in tasks) else None,
                    author=author,
                    note=note,
                )
                decision = recorder.emit(Preempted, job, eviction)
            for uid in uids:
                self._victims[uid].decision, self._victims[uid].beneficiary = decision, beneficiary or job
            if not self._recorder.binding:
                self._published.update(uids)
                self._evicted_for.setdefault((beneficiary or job).key, []).extend(uids)

    def cancel_eviction(self, victims: list[TaskInfo]) -> None:
        for task in victims:
            self._forget_eviction(self._victims[task.uid])

    def preemptor_of(self, job: JobInfo, *, besides: list[TaskInfo]) -> JobInfo | None:
        """Return the job for which other pods of this one are being evicted."""
        others = (self._victims.get(task.uid) for task in job.tasks_in(RELEASING) if task not in besides)
        return next((victim.beneficiary for victim in others if victim), None)

    def carry_over(self, old: TaskInfo, new: TaskInfo) -> bool:
        """Keep what is assumed of a pod through an update. Return whether it shows our eviction taking effect."""
        if old.shape.base and new.status is PENDING:
            # The next cycle looks at its claims again.
            unchanged = old.status is BINDING or new.shape is old.shape.base
            new.shape = old.shape if unchanged and old.status is not PENDING else new.shape
        elif old.allocated_claims and self._recorder.binding and new.node_name == old.node_name:
            # The watch may show the pod bound before it shows its claims allocated.
            new.allocated_claims = old.allocated_claims
            if not new.resreq.get(GPUS):
                new.resreq = old.resreq
        if old.status is BINDING or old.status is PIPELINED:
            if new.status is PENDING and (old.status is BINDING or new.shape.fit_key == old.shape.fit_key):
                new.status, new.node_name, new.resreq, new.cards, new.started, new.allocated_claims = (
                    assignment(old)
                )
            elif old.status is BINDING:
                self._confirm(old, new.node_name)
            return False
        victim = self._victims.get(old.uid) if self._victims else None
        if victim and (new.status is BOUND or new.status is RUNNING):
            victim.task, victim.status, new.status = new, new.status, RELEASING
            return False
        return self._victims.pop(old.uid, None) is not None and new.status is not TaskStatus.SUCCEEDED

    def forget(self, task: TaskInfo) -> None:
        self._confirm(task, "")
        self._victims.pop(task.uid, None)
        self._published.discard(task.uid)

    def note_bind_result(self, result: BindResult) -> None:
        for refusal in result.refused:
            binding = self._bindings.get(refusal.uid)
            if binding is None or binding.id != result.decision:
                continue
            self._fail(binding, result.refused[0].message)
            self._release(refusal.uid, binding)
            if not result.expired:
                self.back_off.note_refused_binding(refusal.uid, binding.failure_message)

    def note_evict_result(self, result: EvictResult) -> None:
        for refusal in result.refused:
            victim = self._victims.get(refusal.uid)
            if victim and victim.decision == result.decision:
                self._forget_eviction(victim)
                self.back_off.note_refused_eviction(refusal.uid)

    def drop_all(self) -> None:
        """Drop every assumption. After a handshake, what the watch has not shown will never happen."""
        for uid, binding in list(self._bindings.items()):
            self._fail(binding, "the decision was superseded when the connector or the worker changed")
            self._release(uid, binding)
        for victim in list(self._victims.values()):
            self._forget_eviction(victim)

    def drop_assumed_evictions(self, beneficiary: JobInfo) -> None:
        """Stop counting a job's victims as leaving. In shadow mode nobody really evicts them."""
        for uid in self._evicted_for.pop(beneficiary.key, ()):
            victim = self._victims.get(uid)
            if victim and victim.beneficiary.key == beneficiary.key:
                self._forget_eviction(victim)

    def _placement(self, task: TaskInfo) -> Placement:
        placement = Placement(task.name, task.uid, task.node_name)
        if task.shape.gpu.dialect and not self._recorder.binding:
            placement.unbindable = _why_unbindable(task, self._cluster.nodes[task.node_name])
        # The kubelet picks whole cards itself.
        if task.cards and (task.shape.gpu.portions or not self._recorder.binding):
            placement.devices = [index for index, _ in task.cards]
            inventory = self._cluster.nodes[task.node_name].gpus
            placement.annotations = self._fits.gpus.binding_annotations(
                task.shape.gpu, inventory, placement.devices, self._cluster.now
            )
        for allocation in task.allocated_claims:
            results = [] if allocation.written else allocation.results
            placement.resource_claims.append(
                ClaimAllocation(
                    allocation.name,
                    allocation.uid,
                    results,
                    allocation.node_selector,
                    list(allocation.extended),
                )
            )
        if task.shape.spec.volumes:
            for claims_of in self._fits.policy.volumes_to_provision_hooks:
                placement.claims = placement.claims + claims_of(task)
        return placement

    def _confirm(self, task: TaskInfo, node_name: str) -> None:
        """Note that a pod has been seen on that node, or will never be on one."""
        self.back_off.forget(task.uid)
        binding = self._bindings.pop(task.uid, None)
        if binding is None or not self._recorder.binding:
            return
        if binding.unseen.pop(task.uid) != node_name:
            self._fail(
                binding, f"{task.name} was bound to {node_name}" if node_name else f"{task.name} was deleted"
            )
        elif not binding.unseen and not binding.failure_message and self._recorder.reports:
            self._recorder.emit(Bound, binding.job, binding.decision)

    def _fail(self, binding: _Binding, message: str) -> None:
        if not binding.failure_message:
            binding.failure_message = message
            recorder, decision = self._recorder, binding.decision
            failure = FailedDecision(
                **recorder.about(binding.job),
                placements=decision.placements,
                epoch=decision.epoch,
                message=message,
            )
            recorder.emit(BindFailed, binding.job, failure)

    def _release(self, uid: str, binding: _Binding) -> None:
        del self._bindings[uid]
        task = self._cluster.nodes[binding.unseen.pop(uid)].tasks[uid]
        move(self._cluster, task, unplaced(task))
        self._wakeups.requeue(self._cluster.jobs[task.job])

    def _forget_eviction(self, victim: _Victim) -> None:
        task = victim.task
        del self._victims[task.uid]
        move(self._cluster, task, assignment(task)._replace(status=victim.status))
        self._wakeups.requeue(self._cluster.jobs[task.job])
        for counting_on_it in self._cluster.nodes[task.node_name].tasks.values():
            if counting_on_it.status is PIPELINED:
                self._wakeups.requeue_at(counting_on_it.job, self._cluster.now)
        self._wakeups.requeue(victim.beneficiary)


def _why_unbindable(task: TaskInfo, node: NodeInfo) -> str:
    if not task.shape.gpu.bindable:
        return f"it asks for {task.shape.gpu.dialect} GPUs"
    return "" if node.gpus.bindable else node.gpus.unbindable_reason


def _binds_slowly(placement: Placement, task: TaskInfo) -> bool:
    return bool(placement.claims) or any(
        r.binding_conditions for allocation in task.allocated_claims for r in allocation.results
    )
