"""Applies what is seen of pods to the model and the ledger."""

from collections import OrderedDict, defaultdict
from collections.abc import Iterable
from sys import intern

import msgspec

from streams.engine.context import Context
from streams.engine.handlers.job_run import JobState
from streams.engine.handlers.jobs import JobHandler
from streams.engine.store import StoredObject
from streams.errors import InvalidInputError
from streams.kube.identity import Membership, membership
from streams.kube.lifetime import Lifetime, lifetime_on_node, read_lifetime
from streams.kube.readers import build_task
from streams.kube.shapes import Shapes
from streams.kubetypes.pod import Pod, PodStatus
from streams.ledger.allocations import AllocationState, Ledger, PodObservation, StatusObservation
from streams.model import JobInfo, Shape, TaskInfo
from streams.model.gpus import NO_USE, GpuUse
from streams.model.task import BOUND, FINISHED_STATUSES, RUNNING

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
        self._ledger = Ledger(context.outbox.name, context.attribution, context.records)
        names = context.settings.scheduling.scheduler_names
        self._scheduler_names = frozenset(names) if context.outbox.mode == "bind" else None
        self._tasks: dict[str, TaskInfo] = {}
        self._deleted: OrderedDict[str, None] = OrderedDict()
        # Pods seen before their Namespace or Node, which are read again when it comes.
        self._before_namespace: defaultdict[str, dict[str, None]] = defaultdict(dict)
        self._before_node: defaultdict[str, dict[str, None]] = defaultdict(dict)

    def is_stale(self, pod: Pod) -> bool:
        """A pod never returns from deletion, a final phase or a node, so such a state is a repeat."""
        task = self._tasks.get(pod.metadata.uid)
        if task is None:
            if pod.metadata.uid.endswith("/") and pod.metadata.uid in self._deleted:
                raise InvalidInputError("a deleted pod had this name; give each a uid or a creationTimestamp")
            return pod.metadata.uid in self._deleted
        if task.status in FINISHED_STATUSES:
            return pod.status.phase not in ("Succeeded", "Failed")
        return not pod.spec.node_name and self._context.facts.by_kind["Pod"][task.uid].memo is not None

    def put(
        self, fact: StoredObject, pod: Pod, manifest: bytes, last_seen: int | None, *, again: bool = False
    ) -> None:
        """Raises InvalidInputError, before changing anything, if the pod cannot be read."""
        life, shape = read_lifetime(pod), self._shapes.of(pod)
        old = self._tasks.get(fact.uid)
        member = membership(pod.metadata, life.created, pod.spec.priority)
        holding: AllocationState | None = fact.memo
        entry = self._entry(pod, life, member, old, holding, again)
        if entry:
            member = _shared_with_siblings(pod, member, entry)
        use, model = self._use(pod, shape)
        task = self._tasks[fact.uid] = build_task(pod, shape, life, member, use, model)
        task.manifest = manifest
        names = self._scheduler_names
        task.managed = names is None or shape.spec.scheduler_name in names
        if use is not None:
            job = entry.job if entry else JobInfo(member.key, obstacle=("", ""))
            holding = self._account(
                fact, entry, self._sighting(pod, life, shape, member, job, use, last_seen)
            )
            task.started = task.started or holding.allocation.start
            if use.provisional and old and old.node_name and holding.gpus_are_firm:
                task.resreq, task.cards = old.resreq, old.cards
        if old and entry and old.job == member.key and old.uid in entry.job.tasks:
            self._cluster.discharge(old)
        elif old:
            self._withdraw(old)
        if entry is None:
            return
        scheduler = self._context.scheduler
        if scheduler and old and scheduler.holds.carry_over(old, task) and holding and names is not None:
            holding.preempted = True
        self._cluster.add_task(task)
        self._jobs.unsettled[member.key] = entry

    def advance(self, fact: StoredObject, manifest: bytes, last_seen: int | None) -> bool:
        """A short cut for most events: a bound pod starts or ends. False if anything else may be new."""
        task = self._tasks[fact.uid]
        seen = self._mere_progress(task, fact.memo, manifest, last_seen)
        if seen is None:
            return False
        cluster, status = self._cluster, seen.life.status
        entry = self._jobs.unsettled[task.job] = self._jobs.entries[task.job]
        self._account(fact, entry, seen)
        task.manifest = manifest
        if status in FINISHED_STATUSES:
            cluster.discharge(task)
        entry.job.update_task_status(task, status)
        cluster.changed_jobs[task.job] = entry.job
        return True

    def delete(self, fact: StoredObject, last_seen: int | None) -> None:
        """Its last state has been `put`."""
        uid = fact.uid
        task = self._tasks.pop(uid)
        entry = self._withdraw(task)
        holding: AllocationState | None = fact.memo
        if holding and holding.allocation.end is None:
            pod = decode_pod(fact.manifest)
            life = read_lifetime(pod)
            member = membership(pod.metadata, life.created, pod.spec.priority)
            job = entry.job if entry else JobInfo(member.key, obstacle=("", ""))
            use = self._use(pod, task.shape)[0] or NO_USE
            seen = self._sighting(pod, life, task.shape, member, job, use, last_seen)
            seen.deleted = True
            self._account(fact, entry, seen)
        if entry:
            self._jobs.note_departure(entry, task, seen=last_seen is None)
        if self._context.scheduler:
            self._context.scheduler.pod_deleted(task)
        _discard(self._before_namespace, task.namespace, uid)
        _discard(self._before_node, task.node_name, uid)
        if last_seen is None:
            self._deleted[uid] = None
            if len(self._deleted) > _DELETED_REMEMBERED:
                self._deleted.popitem(last=False)

    def recover(self, fact: StoredObject) -> None:
        if fact.memo and self._context.scheduler and fact.uid not in self._tasks:
            self._context.scheduler.note_allocation(None, fact.memo.allocation)
        self.put(fact, decode_pod(fact.manifest), fact.manifest, None, again=True)

    def read_again(self, uids: Iterable[str]) -> None:
        """Something that these pods depend on has changed."""
        facts = self._context.facts
        for uid in list(uids):
            fact = facts.by_kind["Pod"].get(uid)
            if fact and uid in self._tasks:
                self.recover(fact)
                facts.changed[fact] = None

    def namespace_came(self, name: str) -> None:
        self.read_again(self._before_namespace.pop(name, ()))

    def node_came(self, name: str) -> None:
        self.read_again(self._before_node.pop(name, ()))

    def _mere_progress(
        self, task: TaskInfo, holding: AllocationState, manifest: bytes, last_seen: int | None
    ) -> StatusObservation | None:
        # A pruned pod's metadata and spec come before its status.
        status_at = manifest.find(_STATUS) + len(_STATUS) - 1
        if not (
            task.status in _ON_NODE
            and status_at > len(_STATUS)
            and task.manifest.startswith(manifest[:status_at])
            and holding.is_fully_attributed
            and task.job in self._jobs.entries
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
            and life.start == task.started
            and life.start_source == holding.start_source
            and not (node and node.model != holding.allocation.model)
            and not (task.shape.gpu.claims or status.extended_resource_claim_status)
            and self._shapes.is_unresized(task.shape, status, lambda: decode_pod(manifest))
        ):
            return StatusObservation(status, life, self._cluster.now, False, last_seen)
        return None

    def _entry(
        self,
        pod: Pod,
        life: Lifetime,
        member: Membership,
        old: TaskInfo | None,
        holding: AllocationState | None,
        again: bool,
    ) -> JobState | None:
        """The pod's job, or None for the stub of a run that another has followed."""
        entry = self._jobs.entries.get(member.key)
        metadata = pod.metadata
        if old is None and self._context.namespace(metadata.namespace) is None:
            self._before_namespace[metadata.namespace][metadata.uid] = None
        if (
            holding
            and holding.allocation.end is not None
            and (not entry or entry.run.uid != holding.allocation.job_uid)
        ):
            return None
        if entry and old and old.job == member.key and not again and pod.spec.node_name:
            return entry
        revives = life.status not in FINISHED_STATUSES
        return self._jobs.join(pod, member, life.created, revives=revives, edited=bool(old) and not again)

    def _use(self, pod: Pod, shape: Shape) -> tuple[GpuUse | None, str]:
        name = pod.spec.node_name
        if not name:
            return None, ""
        node = self._cluster.nodes.get(name)
        if node is None or node.node is None:
            self._before_node[name][pod.metadata.uid] = None
            return self._context.gpus.use(pod, shape.gpu, None), ""
        return self._context.gpus.use(pod, shape.gpu, node.gpus), node.gpus.model

    def _sighting(
        self,
        pod: Pod,
        life: Lifetime,
        shape: Shape,
        member: Membership,
        job: JobInfo,
        use: GpuUse,
        last_seen: int | None,
    ) -> PodObservation:
        context = self._context
        node = context.node_history.latest.get(pod.spec.node_name)
        namespace = context.namespace(pod.metadata.namespace)
        return PodObservation(
            pod.status,
            life,
            self._cluster.now,
            False,
            last_seen,
            pod,
            shape,
            member,
            job,
            use,
            node,
            namespace,
        )

    def _account(
        self, fact: StoredObject, entry: JobState | None, seen: StatusObservation
    ) -> AllocationState:
        holding: AllocationState | None = fact.memo
        before, hours = (holding.allocation, holding.closed_gpu_hours) if holding else (None, 0)
        holding = fact.memo = self._ledger.observe(holding, seen)
        if holding.allocation is before:
            return holding
        if self._context.scheduler:
            self._context.scheduler.note_allocation(before, holding.allocation)
        if entry:
            self._jobs.note_holding(entry, holding, before is None or before.end is None, hours)
        return holding

    def _withdraw(self, task: TaskInfo) -> JobState | None:
        entry = self._jobs.entries.get(task.job)
        if entry is None or task.uid not in entry.job.tasks:
            return None
        self._cluster.remove_task(task)
        self._jobs.unsettled[task.job] = entry
        return entry


def _shared_with_siblings(pod: Pod, member: Membership, entry: JobState) -> Membership:
    """A large cluster's pods would otherwise each keep their own copy of the same texts."""
    metadata = pod.metadata
    if metadata.labels == entry.labels:
        metadata.labels = entry.labels
    else:
        entry.labels = metadata.labels
    metadata.namespace = entry.job.namespace
    pod.spec.node_name = intern(pod.spec.node_name)
    if entry.member is None or member != entry.member:
        member.key, member.owner_kind = entry.job.key, intern(member.owner_kind)
        entry.member = member
    return entry.member


def _discard(index: dict[str, dict[str, None]], key: str, uid: str) -> None:
    uids = index.get(key)
    if uids is not None:
        uids.pop(uid, None)
        if not uids:
            del index[key]
