"""Decisions in flight. Their room is held until the watch shows them done, or they definitely fail."""

from dataclasses import dataclass

from msgspec import Struct

from streams.messages.events import (
    BindFailed,
    Bound,
    Decision,
    Eviction,
    FailedDecision,
    Placed,
    Placement,
    Preempted,
)
from streams.messages.frames import BindResult, EvictResult
from streams.model import JobInfo, TaskInfo, TaskStatus
from streams.model.task import BINDING, BOUND, PENDING, PIPELINED, RELEASING, RUNNING
from streams.scheduler.framework.reasons import Reason
from streams.scheduler.framework.session import EVERYTHING, Session
from streams.scheduler.framework.statement import assignment, move, unplaced
from streams.scheduler.pending.request import Blocker
from streams.settings.section import parse_duration
from streams.timestamps import MINUTE, SECOND, format_time

_FIRST_BACK_OFF = 2 * SECOND
_LONGEST_BACK_OFF = 5 * MINUTE
_PROVISIONING_TIME = 10 * MINUTE
_SPARED_AFTER_REFUSAL = MINUTE


class _Binding(Struct):
    id: str
    job: JobInfo
    decision: Decision
    unseen: dict[str, str]
    """Nodes by pod UID."""
    fault: str = ""


@dataclass(slots=True)
class _Victim:
    decision: str
    task: TaskInfo
    status: TaskStatus
    """As observed."""
    beneficiary: JobInfo


class AssumeCache:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._cluster = session.cluster
        self._decision_timeout = parse_duration(session.settings.decision_timeout)
        self._bindings: dict[str, _Binding] = {}
        self._victims: dict[str, _Victim] = {}
        self._evicted_for: dict[str, list[str]] = {}
        self._announced: set[str] = set()
        """These two serve shadow mode, where a victim stays and may be chosen again."""
        self._refusals: dict[str, tuple[int, int, str]] = {}
        """By pod UID: how often its binding was refused, until when it backs off, and why."""
        self.spared: dict[str, int] = {}
        """By pod UID, until when no eviction is tried again."""

    @property
    def victims(self) -> list[TaskInfo]:
        return [victim.task for victim in self._victims.values()]

    def bind(self, job: JobInfo, tasks: list[TaskInfo]) -> None:
        """Publish allocated tasks as one decision."""
        session = self._session
        placements = [self._placement(task) for task in tasks]
        decision = Decision(**session.outbox.about(job), placements=placements)
        if session.binding:
            slow = _PROVISIONING_TIME if any(each.claims for each in placements) else 0
            decision.epoch = session.outbox.epoch
            decision.expires = format_time(self._cluster.now + self._decision_timeout + slow)
        unseen = {task.uid: task.node_name for task in tasks}
        binding = _Binding(session.outbox.announce(Placed, job, decision), job, decision, unseen)
        for task in tasks:
            job.update_task_status(task, BINDING)
            self._bindings[task.uid] = binding

    def assume_eviction(self, victims: dict[TaskInfo, TaskStatus], beneficiary: JobInfo) -> None:
        """For tasks already marked as releasing, given with their observed status."""
        for task, status in victims.items():
            self._victims[task.uid] = _Victim("", task, status, beneficiary)
            self._session.look_again(self._cluster.jobs[task.job])

    def announce_eviction(self, victims: list[TaskInfo], beneficiary: JobInfo, reason: str) -> None:
        """One event for each job that loses pods."""
        outbox = self._session.outbox
        by_job: dict[str, list[TaskInfo]] = {}
        for task in victims:
            by_job.setdefault(task.job, []).append(task)
        for key, tasks in by_job.items():
            job, uids, decision = self._cluster.jobs[key], [task.uid for task in tasks], ""
            if not self._announced.issuperset(uids):
                eviction = Eviction(
                    **outbox.about(job),
                    victims=[Placement(task.name, task.uid, task.node_name) for task in tasks],
                    beneficiary=f"{beneficiary.namespace}/{beneficiary.name}",
                    reason=reason,
                    epoch=outbox.epoch,
                )
                decision = outbox.announce(Preempted, job, eviction)
            for uid in uids:
                self._victims[uid].decision, self._victims[uid].beneficiary = decision, beneficiary
            if not self._session.binding:
                self._announced.update(uids)
                self._evicted_for.setdefault(beneficiary.key, []).extend(uids)

    def call_off(self, victims: list[TaskInfo]) -> None:
        for task in victims:
            self._reprieve(self._victims[task.uid])

    def beneficiary_of(self, job: JobInfo, *, besides: list[TaskInfo]) -> JobInfo | None:
        """The job for which other pods of this one are being evicted."""
        others = (self._victims.get(task.uid) for task in job.tasks_in(RELEASING) if task not in besides)
        return next((victim.beneficiary for victim in others if victim), None)

    def carry_over(self, old: TaskInfo, new: TaskInfo) -> bool:
        """Keep what is assumed of a pod through an update. True if it shows our eviction taking effect."""
        if old.status is BINDING or old.status is PIPELINED:
            if new.status is PENDING and (old.status is BINDING or new.shape.fit_key == old.shape.fit_key):
                new.status, new.node_name, new.resreq, new.cards, new.started = assignment(old)
            elif old.status is BINDING:
                self._resolve(old, new.node_name)
            return False
        victim = self._victims.get(old.uid) if self._victims else None
        if victim and (new.status is BOUND or new.status is RUNNING):
            victim.task, victim.status, new.status = new, new.status, RELEASING
            return False
        return self._victims.pop(old.uid, None) is not None and new.status is not TaskStatus.SUCCEEDED

    def forget(self, task: TaskInfo) -> None:
        self._resolve(task, "")
        self._victims.pop(task.uid, None)
        self.spared.pop(task.uid, None)
        self._announced.discard(task.uid)

    def backing_off(self, job: JobInfo) -> dict[str, Blocker]:
        """The job's pods whose binding was refused a short while ago."""
        obstacles = {}
        for uid in self._refusals.keys() & job.tasks.keys() if self._refusals else ():
            _, until, message = self._refusals[uid]
            if until > self._cluster.now:
                obstacles[uid] = Blocker(Reason.BACKING_OFF, f"its binding was refused: {message}")
                self._session.timers.set(job.key, until)
        return obstacles

    def was_refused(self, job: JobInfo) -> bool:
        return bool(self._refusals) and not self._refusals.keys().isdisjoint(job.tasks.keys())

    def note_bind_result(self, result: BindResult) -> None:
        for refusal in result.refused:
            binding = self._bindings.get(refusal.uid)
            if binding is None or binding.id != result.decision:
                continue
            self._fail(binding, result.refused[0].message)
            self._release(refusal.uid, binding)
            if not result.expired:
                times = self._refusals.get(refusal.uid, (0,))[0]
                pause = min(_FIRST_BACK_OFF << min(times, 16), _LONGEST_BACK_OFF)
                self._refusals[refusal.uid] = (times + 1, self._cluster.now + pause, binding.fault)

    def note_evict_result(self, result: EvictResult) -> None:
        until = self._cluster.now + _SPARED_AFTER_REFUSAL
        for refusal in result.refused:
            victim = self._victims.get(refusal.uid)
            if victim and victim.decision == result.decision:
                self._reprieve(victim)
                self.spared[refusal.uid] = until
                self._session.timers.set(EVERYTHING, until)

    def drop_all(self) -> None:
        """After a handshake, whatever the fresh list does not show will never happen."""
        for uid, binding in list(self._bindings.items()):
            self._fail(binding, "the decision was superseded when the connector or the worker changed")
            self._release(uid, binding)
        for victim in list(self._victims.values()):
            self._reprieve(victim)

    def drop_assumed_evictions(self, beneficiary: JobInfo) -> None:
        """In shadow mode nobody evicts, so victims count as leaving only while a job waits for them."""
        for uid in self._evicted_for.pop(beneficiary.key, ()):
            victim = self._victims.get(uid)
            if victim and victim.beneficiary.key == beneficiary.key:
                self._reprieve(victim)

    def _placement(self, task: TaskInfo) -> Placement:
        session = self._session
        placement = Placement(task.name, task.uid, task.node_name)
        # The kubelet picks whole cards itself.
        if task.cards and (task.shape.gpu.portions or not session.binding):
            placement.devices = [index for index, _ in task.cards]
            inventory = self._cluster.nodes[task.node_name].gpus
            placement.annotations = session.gpus.binding_annotations(
                task.shape.gpu, inventory, placement.devices, self._cluster.now
            )
        if task.shape.spec.volumes:
            for claims_of in session.policy.hooks["volumes_to_provision"]:
                placement.claims = placement.claims + claims_of(task)
            task.volume_ready = not placement.claims
        return placement

    def _resolve(self, task: TaskInfo, node_name: str) -> None:
        """The pod has been seen on that node, or will never be on one."""
        self._refusals.pop(task.uid, None)
        binding = self._bindings.pop(task.uid, None)
        if binding is None or not self._session.binding:
            return
        if binding.unseen.pop(task.uid) != node_name:
            self._fail(
                binding, f"{task.name} was bound to {node_name}" if node_name else f"{task.name} was deleted"
            )
        elif not binding.unseen and not binding.fault:
            self._session.outbox.announce(Bound, binding.job, binding.decision)

    def _fail(self, binding: _Binding, message: str) -> None:
        if not binding.fault:
            binding.fault = message
            outbox, decision = self._session.outbox, binding.decision
            failure = FailedDecision(
                **outbox.about(binding.job),
                placements=decision.placements,
                epoch=decision.epoch,
                message=message,
            )
            outbox.announce(BindFailed, binding.job, failure)

    def _release(self, uid: str, binding: _Binding) -> None:
        del self._bindings[uid]
        task = self._cluster.nodes[binding.unseen.pop(uid)].tasks[uid]
        move(self._cluster, task, unplaced(task))
        self._session.look_again(self._cluster.jobs[task.job])

    def _reprieve(self, victim: _Victim) -> None:
        task = victim.task
        del self._victims[task.uid]
        move(self._cluster, task, assignment(task)._replace(status=victim.status))
        self._session.look_again(self._cluster.jobs[task.job])
        for counting_on_it in self._cluster.nodes[task.node_name].tasks.values():
            if counting_on_it.status is PIPELINED:
                self._session.timers.set(counting_on_it.job, self._cluster.now)
        self._session.look_again(victim.beneficiary)
