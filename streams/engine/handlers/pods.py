"""Applies the watch events of pods to the model and the ledger."""

from collections import OrderedDict, defaultdict
from collections.abc import Iterable
from sys import intern

import msgspec

from streams.engine.context import Context
from streams.engine.handlers.job_state import JobState
from streams.engine.handlers.jobs import JobHandler
from streams.engine.handlers.recounts import Recounts
from streams.engine.store import StoredObject
from streams.errors import InvalidInputError
from streams.kube.controls import mentions_hold
from streams.kube.identity import Membership
from streams.kube.lifetime import Lifetime, lifetime_on_node, read_lifetime, unreachable_since
from streams.kube.readers import build_task
from streams.kube.shapes import Shapes
from streams.kubetypes.pod import Pod, PodStatus
from streams.ledger.allocations import AllocationState, Ledger, PodObservation, StatusObservation
from streams.messages.events import Drain, Drained, Placement
from streams.model import JobInfo, NodeInfo, Shape, TaskInfo
from streams.model.gpus import NO_USE, GpuUse
from streams.model.task import BOUND, FAILED, FINISHED_STATUSES, RELEASING, RUNNING, SUCCEEDED

_DELETED_REMEMBERED = 10_000
_ON_NODE = frozenset((BOUND, RUNNING))
_ON_NODE_OR_FINISHED = _ON_NODE | FINISHED_STATUSES

_STATUS = b',"status":{'

decode_pod = msgspec.json.Decoder(Pod).decode
_decode_status = msgspec.json.Decoder(PodStatus).decode


class PodHandler:
    def __init__(self, context: Context, jobs: JobHandler) -> None:
        self._context = context
        self._cluster = context.cluster
        self._jobs = jobs
        self._shapes = Shapes(context.gpus)
        self._ledger = Ledger(
            context.recorder.name,
            context.attribution,
            context.records,
            context.settings.scheduling.default_queues,
        )
        self.recounts = Recounts(context, jobs, self._shapes, self._ledger)
        names = context.settings.scheduling.scheduler_names
        self._scheduler_names = frozenset(names) if context.recorder.mode == "bind" else None
        self._tasks: dict[str, TaskInfo] = {}
        self._deleted: OrderedDict[str, None] = OrderedDict()
        # Pods seen before their Namespace or Node, which are resynced when it arrives.
        self._before_namespace: defaultdict[str, dict[str, None]] = defaultdict(dict)
        self._before_node: defaultdict[str, dict[str, None]] = defaultdict(dict)
        # Terminating pods on unreachable nodes. No event marks their deadlines.
        self.stranded: dict[str, int] = {}

    def is_stale(self, pod: Pod) -> bool:
        """Whether this state is out of date. A pod never undoes its deletion, final phase or binding."""
        task = self._tasks.get(pod.metadata.uid)
        if task is None:
            if pod.metadata.uid.endswith("/") and pod.metadata.uid in self._deleted:
                raise InvalidInputError("a deleted pod had this name; give each a uid or a creationTimestamp")
            return pod.metadata.uid in self._deleted
        if task.status in FINISHED_STATUSES:
            return pod.status.phase not in ("Succeeded", "Failed")
        return not pod.spec.node_name and self._context.store.by_kind["Pod"][task.uid].memo is not None

    def is_billed(self, uid: str) -> bool:
        """Whether the pod's GPUs are known, or it was seen to be deleted."""
        stored = self._context.store.by_kind["Pod"].get(uid)
        return bool(stored.memo and stored.memo.gpus_are_known) if stored else uid in self._deleted

    def put(
        self, stored: StoredObject, pod: Pod, manifest: bytes, last_seen: int | None, *, resync: bool = False
    ) -> None:
        """Apply a pod. Raises InvalidInputError, before changing anything, if it cannot be read."""
        life = read_lifetime(pod)
        old = self._tasks.get(stored.uid)
        member = self._jobs.membership(pod, life.created)
        shape = self._shapes.of(pod)
        allocation_state: AllocationState | None = stored.memo
        state = self._job_of(pod, life, member, old, allocation_state, resync)
        if state:
            member = _share_with_siblings(pod, member, state)
        use, model = self._gpu_use(pod, shape)
        task = self._tasks[stored.uid] = build_task(pod, shape, life, member, use, model)
        task.manifest = manifest
        names = self._scheduler_names
        task.managed = names is None or shape.spec.scheduler_name in names
        if use is not None:
            job = state.job if state else None
            if allocation_state:
                if resync:
                    self.recounts.correct(stored, pod, shape.gpu)
                use = self.recounts.present_use(allocation_state, pod, shape.gpu, use)
                is_gone = life.terminating and life.status is FAILED
                self._note_unseen_eviction(old or task, state, allocation_state, is_gone=is_gone)
            seen = self._observation(pod, life, shape, member, job, use, last_seen)
            allocation_state = self._account(stored, state, seen)
            if seen.unreachable_since is not None and allocation_state.allocation.end is None:
                self.stranded[stored.uid] = max(life.deadline, seen.unreachable_since)
            stopped = (
                life.terminating and last_seen is None and old is not None and old.status is not SUCCEEDED
            )
            if task.status is SUCCEEDED and (stopped or allocation_state.allocation.outcome != "succeeded"):
                task.status = FAILED  # It exited with 0 because it was told to stop.
            task.started = task.started or allocation_state.allocation.start
            if use.provisional and old and old.node_name and allocation_state.gpus_are_known:
                task.resreq, task.cards = old.resreq, old.cards
        in_same_job = old and state and old.job == member.key and old.uid in state.job.tasks
        if old and not in_same_job:
            self._remove_from_job(old)
        if state is None:
            return
        self._note_eviction(old, task, state, allocation_state, life)
        if state.pod_holds or mentions_hold(pod.metadata.annotations):
            _note_hold(state, task.uid, pod.metadata.annotations)
        if old and in_same_job:
            # A resync may have given the job another user, under whom the sums must count the pod.
            self._cluster.update_task(old, task, recount=resync)
        else:
            self._cluster.add_task(task)
        self._jobs.dirty[member.key] = state

    def apply_status_only(self, stored: StoredObject, manifest: bytes, last_seen: int | None) -> bool:
        """Apply an event in which a bound pod only starts or ends, without decoding its spec.

        This is the fast path for most events. Returns False, having changed nothing, if more may be new.
        """
        task = self._tasks[stored.uid]
        seen = self._status_observation(task, stored.memo, manifest, last_seen)
        if seen is None:
            return False
        cluster, status = self._cluster, seen.life.status
        state = self._jobs.dirty[task.job] = self._jobs.states[task.job]
        self._account(stored, state, seen)
        task.manifest, task.ready = manifest, seen.life.ready
        if status in FINISHED_STATUSES:
            cluster.uncharge(task)
        state.job.update_task_status(task, status)
        cluster.changed_jobs[task.job] = state.job
        return True

    def delete(self, stored: StoredObject, last_seen: int | None) -> None:
        """Remove a pod and close its allocation. The caller has already `put` its last state."""
        uid = stored.uid
        task = self._tasks.pop(uid)
        state = self._remove_from_job(task)
        allocation_state: AllocationState | None = stored.memo
        if allocation_state and allocation_state.allocation.end is None:
            pod = decode_pod(stored.manifest)
            life = read_lifetime(pod)
            member = self._jobs.membership(pod, life.created)
            job = state.job if state else None
            use = self._gpu_use(pod, task.shape)[0] or NO_USE
            seen = self._observation(pod, life, task.shape, member, job, use, last_seen)
            seen.deleted = True
            self._note_unseen_eviction(task, state, allocation_state, is_gone=True)
            self._account(stored, state, seen)
        if allocation_state:
            self.recounts.note_deleted(stored)
        if state:
            self._jobs.note_pod_deleted(state, task, seen=last_seen is None)
        if self._context.scheduler:
            self._context.scheduler.pod_deleted(task)
        _discard(self._before_namespace, task.namespace, uid)
        _discard(self._before_node, task.node_name, uid)
        if last_seen is None:
            self._deleted[uid] = None
            if len(self._deleted) > _DELETED_REMEMBERED:
                self._deleted.popitem(last=False)

    def recover(self, stored: StoredObject) -> None:
        """Apply a pod from its stored manifest."""
        if stored.memo and self._context.scheduler and stored.uid not in self._tasks:
            self._context.scheduler.note_allocation(None, stored.memo.allocation)
        self.put(stored, decode_pod(stored.manifest), stored.manifest, None, resync=True)

    def adopt(self, stored: StoredObject, allocation_state: AllocationState) -> None:
        """Take on another engine's record of a pod's allocation."""
        if self._context.scheduler:
            self._context.scheduler.note_allocation(stored.memo.allocation, allocation_state.allocation)
        stored.memo = allocation_state
        if stored.kind == "Pod":
            self.resync([stored.uid])

    def resync(self, uids: Iterable[str]) -> None:
        """Apply these pods again, because an object that they depend on has changed."""
        store = self._context.store
        for uid in list(uids):
            stored = store.by_kind["Pod"].get(uid)
            if stored and uid in self._tasks:
                self.recover(stored)
                store.changed[stored] = None

    def namespace_added(self, name: str) -> None:
        self.resync(self._before_namespace.pop(name, ()))

    def node_added(self, name: str) -> None:
        self.resync(self._before_node.pop(name, ()))

    def node_changed(self, node: NodeInfo) -> None:
        if self._unreachable_since(node.name) is not None:
            self.resync(uid for uid, task in node.tasks.items() if task.status is RELEASING)

    def close_stranded(self, until: int) -> None:
        """Close the allocations of deleted pods on unreachable nodes whose deadlines lie before that time."""
        for uid in [uid for uid, deadline in self.stranded.items() if deadline < until]:
            del self.stranded[uid]
            self.resync([uid])

    def _note_eviction(
        self,
        old: TaskInfo | None,
        task: TaskInfo,
        state: JobState,
        allocation_state: AllocationState | None,
        life: Lifetime,
    ) -> None:
        """Carry what the scheduler assumes of a pod through an update, and note whose eviction that shows, if any."""
        scheduler, recorder = self._context.scheduler, self._context.recorder
        by_kueue = state.preempted_by_kueue and task.status is RELEASING
        by_us = scheduler and old and scheduler.assumed.carry_over(old, task) and recorder.binding
        if allocation_state and (by_us or by_kueue) and self._loses_work(old or task, state):
            allocation_state.preempted = True
        if life.drained and life.terminating and not by_us and old and _was_at_work(old):
            data = Drain(
                **recorder.about(state.job), victims=[Placement(task.name, task.uid, task.node_name)]
            )
            recorder.emit(Drained, state.job, data, f"drained/{task.uid}")

    def _note_unseen_eviction(
        self, task: TaskInfo, state: JobState | None, allocation_state: AllocationState, *, is_gone: bool
    ) -> None:
        """Count a pod as preempted if its end is the first that is seen of our eviction, as after an outage."""
        scheduler, acts = self._context.scheduler, self._context.recorder.mode == "bind"
        if is_gone and acts and scheduler and state and scheduler.assumed.is_evicting(task):
            allocation_state.preempted |= self._loses_work(task, state)

    def _loses_work(self, task: TaskInfo, state: JobState) -> bool:
        """Whether an eviction counts as a preemption, which an invoice may refund.

        It does not after the job's success, nor once a pod, or the gang that it goes with, has had all its time.
        """
        job, now = state.job, self._cluster.now
        together = job.tasks_in(RELEASING) if task.time_limit and job.min_available > 1 else ()
        overran = any(each.started and (each.deadline or now) < now for each in (task, *together))
        return job.run.verdict != "succeeded" and not overran

    def _unreachable_since(self, node_name: str) -> int | None:
        node = self._cluster.nodes.get(node_name)
        return unreachable_since(node.node) if node and node.node else None

    def _status_observation(
        self, task: TaskInfo, allocation_state: AllocationState, manifest: bytes, last_seen: int | None
    ) -> StatusObservation | None:
        """Decode only the pod's status. Returns None if the event needs the full path."""
        # A pruned pod's metadata and spec come before its status.
        status_at = manifest.find(_STATUS) + len(_STATUS) - 1
        if not (
            task.status in _ON_NODE
            and status_at > len(_STATUS)
            and task.manifest.startswith(manifest[:status_at])
            and allocation_state.is_fully_attributed
            and task.job in self._jobs.states
        ):
            return None
        try:
            status = _decode_status(manifest[status_at:-1])
        except msgspec.DecodeError:
            return None  # Reading the whole pod names the field at fault.
        life = lifetime_on_node(status, task.created)
        node = self._context.node_history.latest.get(task.node_name)
        if (
            life.status in _ON_NODE_OR_FINISHED
            and not (life.reason or life.disrupted)
            and life.start == task.started
            and life.start_source == allocation_state.start_source
            and not (node and node.model != allocation_state.allocation.model)
            and not (task.shape.gpu.claims or status.extended_resource_claim_status)
            and self._shapes.is_unresized(task.shape, status, lambda: decode_pod(manifest))
        ):
            return StatusObservation(life, self._cluster.now, False, last_seen, None, status)
        return None

    def _job_of(
        self,
        pod: Pod,
        life: Lifetime,
        member: Membership,
        old: TaskInfo | None,
        allocation_state: AllocationState | None,
        resync: bool,
    ) -> JobState | None:
        """Return the pod's job, or None if the pod is left over from an earlier run."""
        state = self._jobs.states.get(member.key)
        metadata = pod.metadata
        if old is None and self._context.namespace(metadata.namespace) is None:
            self._before_namespace[metadata.namespace][metadata.uid] = None
        if (
            allocation_state
            and allocation_state.allocation.end is not None
            and (not state or state.job.uid != allocation_state.allocation.job_uid)
        ):
            return None
        if state and old and old.job == member.key and not resync and pod.spec.node_name:
            return state
        unfinished = life.status not in FINISHED_STATUSES
        return self._jobs.join(
            pod, member, life.created, unfinished=unfinished, edited=bool(old) and not resync
        )

    def _gpu_use(self, pod: Pod, shape: Shape) -> tuple[GpuUse | None, str]:
        """Return the GPUs that a pod holds (None if it is unbound) and its node's GPU model."""
        name = pod.spec.node_name
        if not name:
            return None, ""
        node = self._cluster.nodes.get(name)
        if node is None or node.node is None:
            self._before_node[name][pod.metadata.uid] = None
            return self._context.gpus.use(pod, shape.gpu, None), ""
        return self._context.gpus.use(pod, shape.gpu, node.gpus), node.gpus.model

    def _observation(
        self,
        pod: Pod,
        life: Lifetime,
        shape: Shape,
        member: Membership,
        job: JobInfo | None,
        use: GpuUse,
        last_seen: int | None,
    ) -> PodObservation:
        context = self._context
        node = context.node_history.latest.get(pod.spec.node_name)
        namespace = context.namespace(pod.metadata.namespace)
        return PodObservation(
            life,
            self._cluster.now,
            False,
            last_seen,
            self._unreachable_since(pod.spec.node_name) if life.terminating else None,
            pod.status,
            pod,
            shape,
            member,
            job,
            use,
            node,
            namespace,
        )

    def _account(
        self, stored: StoredObject, state: JobState | None, seen: StatusObservation
    ) -> AllocationState:
        """Update the pod's allocation, and pass any change on to the scheduler and the job's run."""
        allocation_state: AllocationState | None = stored.memo
        before, hours = (
            (allocation_state.allocation, allocation_state.closed_gpu_hours)
            if allocation_state
            else (None, 0)
        )
        was_known = allocation_state is not None and allocation_state.gpus_are_known
        allocation_state = stored.memo = self._ledger.observe(allocation_state, seen)
        if seen.status.reason and state and self._context.scheduler:
            self._context.scheduler.rejecting_nodes.note(
                state.job, allocation_state.allocation, seen.status.reason
            )
        changed = allocation_state.allocation is not before
        if changed and self._context.scheduler:
            self._context.scheduler.note_allocation(before, allocation_state.allocation)
        if changed and state:
            self._jobs.note_allocation(state, allocation_state, before is None or before.end is None, hours)
        if allocation_state.allocation.gpu_request:
            self.recounts.follow(stored, seen, before if was_known else None)
        return allocation_state

    def _remove_from_job(self, task: TaskInfo) -> JobState | None:
        state = self._jobs.states.get(task.job)
        if state is None or task.uid not in state.job.tasks:
            return None
        self._cluster.remove_task(task)
        self._jobs.dirty[task.job] = state
        return state


def _was_at_work(task: TaskInfo) -> bool:
    return bool(task.node_name) and not task.interrupted and task.status not in FINISHED_STATUSES


def _note_hold(state: JobState, uid: str, annotations: dict[str, str]) -> None:
    holds = state.pod_holds = state.pod_holds or {}
    if mentions_hold(annotations):
        holds[uid] = annotations
    else:
        holds.pop(uid, None)


def _share_with_siblings(pod: Pod, member: Membership, state: JobState) -> Membership:
    """Make a pod share equal labels, names and membership with its job's other pods, to save memory."""
    metadata = pod.metadata
    if metadata.labels == state.shared_labels:
        metadata.labels = state.shared_labels
    else:
        state.shared_labels = metadata.labels
    metadata.namespace = state.job.namespace
    pod.spec.node_name = intern(pod.spec.node_name)
    if state.shared_membership is None or member != state.shared_membership:
        member.key, member.owner_kind = state.job.key, intern(member.owner_kind)
        state.shared_membership = member
    return state.shared_membership


def _discard(index: dict[str, dict[str, None]], key: str, uid: str) -> None:
    uids = index.get(key)
    if uids is not None:
        uids.pop(uid, None)
        if not uids:
            del index[key]
