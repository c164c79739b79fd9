"""The accounting rules: turns observations of a bound pod into allocation records."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from msgspec import field
from msgspec.structs import replace

from streams.kube.identity import Membership
from streams.kubetypes.meta import Metadata
from streams.kubetypes.pod import Pod, PodStatus
from streams.ledger.attribution import Attribution
from streams.ledger.ending import Ending, Sighting, Witnessed, find_ending
from streams.ledger.segments import recut
from streams.ledger.versions import ESTIMATED, OPEN, REPORTED, RESIZED, SEEN, Closure, version
from streams.messages.base import Message
from streams.messages.records import Allocation, NodeChange, Record
from streams.model import JobInfo, Shape
from streams.model.gpus import GpuUse, Span
from streams.model.job import DEFAULT_QUEUE
from streams.model.task import FINISHED_STATUSES
from streams.timestamps import HOUR

# Bits of `AllocationState.known`: the inputs that attribution has had. Each is read once, then fixed.
_NODE, _NAMESPACE, _JOB, _GPUS = 1, 2, 4, 8
_ALL = _NODE | _NAMESPACE | _JOB | _GPUS
_SEGMENTS_KEPT = 16
# A version has eight bits for what is known.
_MOST_RECOUNTS = 200


class AllocationState(Message):
    """A bound pod's current allocation, and how well it is known. Stored as the pod's memo."""

    allocation: Allocation
    start_source: int
    known: int
    closure: Closure = OPEN
    preempted: bool = False
    earlier_gpu_hours: float = 0.0
    """The GPU-hours of the segments before the latest resize."""
    witnessed: Witnessed = field(default_factory=Witnessed)
    earlier: tuple[Allocation, ...] = ()
    """The latest of those segments, kept so that they can be corrected."""
    fixed_until: int = 0
    """When the pod itself last changed its GPUs. Its present manifest says nothing of the time before."""
    recounts: int = 0

    @property
    def start(self) -> int:
        return (self.earlier[0] if self.earlier else self.allocation).start

    @property
    def node_is_known(self) -> bool:
        return bool(self.known & _NODE)

    @property
    def gpus_are_known(self) -> bool:
        return bool(self.known & _GPUS)

    @property
    def is_fully_attributed(self) -> bool:
        return self.known == _ALL

    @property
    def closed_gpu_hours(self) -> float:
        return self.earlier_gpu_hours + _closed_gpu_hours(self.allocation)


class StatusObservation(Sighting, gc=False):
    """A bound pod's status at one moment."""

    status: PodStatus


class PodObservation(StatusObservation, gc=False):
    """The whole pod with its job, node and namespace: enough to open, correct or resize an allocation."""

    pod: Pod
    shape: Shape
    member: Membership
    job: JobInfo | None
    """None for a pod that is left over from an earlier run. Its allocation was opened in that run."""
    use: GpuUse
    node: NodeChange | None
    namespace: Metadata | None


class Ledger:
    def __init__(
        self, cluster: str, attribution: Attribution, records: list[Record], default_queues: Mapping[str, str]
    ) -> None:
        self._cluster = cluster
        self._attribution = attribution
        self._records = records
        self._default_queues = default_queues

    def observe(self, state: AllocationState | None, seen: StatusObservation) -> AllocationState:
        """Bring a pod's allocation up to date, and write a record for each change."""
        is_new = state is None
        changes: dict[str, Any] = {}
        if state is None:
            assert isinstance(seen, PodObservation)
            state = self._open(seen)
        elif isinstance(seen, PodObservation):
            changes = self._corrections(state, seen)
            self._track_resources(state, seen, changes)
        self._track_status(state, seen, changes)
        self._close(state, seen, changes, is_new)
        if changes or is_new:
            self._write(state, changes)
        if state.earlier and (end := changes.get("end")) is not None and end < state.allocation.start:
            # The pod had ended before its latest segment began, which was not known then.
            cut = [replace(each, end=max(each.start, min(each.end or 0, end))) for each in state.earlier]
            self._rewrite(state, [*cut, state.allocation])
        return state

    def recount(self, state: AllocationState, spans: Sequence[Span], node: NodeChange | None) -> bool:
        """Correct what a pod held in each of its segments. Returns whether anything changed."""
        old = segments = [*state.earlier, state.allocation]
        if node and not state.node_is_known:
            state.known |= _NODE
            segments = [replace(each, **_node_fields(node)) for each in old]
        segments = recut(segments, spans, state.fixed_until)
        if segments == old:
            return False
        state.recounts = min(state.recounts + 1, _MOST_RECOUNTS)
        self._rewrite(state, segments)
        return True

    def _rewrite(self, state: AllocationState, segments: Sequence[Allocation]) -> None:
        """Write these segments in place of the pod's present ones."""
        state.earlier_gpu_hours += sum(map(_closed_gpu_hours, segments[:-1]))
        state.earlier_gpu_hours -= sum(map(_closed_gpu_hours, state.earlier))
        closure, written = state.closure, []
        for record in segments:
            state.allocation, state.closure = replace(record), closure if record is segments[-1] else RESIZED
            self._write(state, {})
            written.append(state.allocation)
        state.earlier = tuple(written[-_SEGMENTS_KEPT - 1 : -1])

    def _open(self, seen: PodObservation) -> AllocationState:
        metadata, life, job, member, use = seen.pod.metadata, seen.life, seen.job, seen.member, seen.use
        assert job is not None
        record = Allocation(
            cluster=self._cluster,
            uid=metadata.uid,
            created=life.created,
            start=life.start or seen.now,
            namespace=metadata.namespace,
            pod=metadata.name,
            node=seen.pod.spec.node_name,
            job=job.name,
            job_uid=job.uid,
            workload=member.workload,
            workload_kind=member.workload_kind,
            role=member.role,
            containers=containers_without_ids(tuple([each.name for each in seen.shape.spec.containers])),
            user=self._attribution.user(metadata, seen.namespace),
            # A controller may make a new pod from a template that is older than the policy.
            verified=self._attribution.is_verified(metadata, seen.namespace, min(life.created, job.created)),
            queue=job.queue,
            labels=self._attribution.labels(metadata, seen.namespace),
            gpu_numerator=use.ratio[0],
            gpu_denominator=use.ratio[1],
            gpu_request=seen.shape.gpu.as_written,
            # Shared with the pod's siblings: a record's fields are replaced, never changed.
            gpu_details=use.details if isinstance(use.details, dict) else dict(use.details),
            cpu_milli=seen.shape.request.milli_cpu,
            memory_bytes=seen.shape.request.memory,
        )
        node = seen.node
        if node:
            record.pool, record.model, record.zone = node.pool, node.model, node.zone
            record.instance_type, record.capacity_type = node.instance_type, node.capacity_type
        return AllocationState(record, life.start_source, _known_inputs(seen))

    def _corrections(self, state: AllocationState, seen: PodObservation) -> dict[str, Any]:
        """Return the fields that were unknown when the allocation was opened and are known now."""
        changes: dict[str, Any] = {}
        newly_known = _known_inputs(seen) & ~state.known & ~_GPUS
        state.known |= newly_known
        node = seen.node
        if node and (newly_known & _NODE or (node.model and not state.allocation.model)):
            changes.update(_node_fields(node))
        if newly_known & _NAMESPACE and seen.namespace:
            # Only the Namespace's part: the pod's own labels may have been edited since the start.
            record = state.allocation
            if user := self._attribution.named_user(seen.namespace):
                changes.update(user=user, verified=True)
            changes["labels"] = self._attribution.with_inherited(record.labels, seen.namespace)
        if seen.job and (newly_known & _JOB or self._predates_its_queue(state.allocation, seen.job)):
            changes["queue"] = seen.job.queue
        if seen.life.start_source > state.start_source and not state.allocation.segment:
            state.start_source = seen.life.start_source
            changes["start"] = seen.life.start
        return changes

    def _predates_its_queue(self, record: Allocation, job: JobInfo) -> bool:
        """Whether the pod has been running since before its namespace was given a queue."""
        return record.end is None and record.queue == DEFAULT_QUEUE != job.queue == self._default_queues.get(
            record.namespace
        )

    def _track_resources(self, state: AllocationState, seen: PodObservation, changes: dict[str, Any]) -> None:
        """Correct a provisional GPU amount, or close the segment and open another if the pod was resized."""
        record, use, request = state.allocation, seen.use, seen.shape.request
        gpus = {"gpu_numerator": use.ratio[0], "gpu_denominator": use.ratio[1]}
        other_gpus = (record.gpu_numerator, record.gpu_denominator) != use.ratio
        resize: dict[str, Any] = {}
        if not state.gpus_are_known:
            if other_gpus or not use.provisional:
                changes.update(gpus, gpu_details=dict(use.details))
            state.known |= 0 if use.provisional else _GPUS
        elif not use.provisional:
            if other_gpus:
                resize.update(gpus, gpu_details=dict(use.details))
            elif use.shares and use.details != record.gpu_details:
                changes["gpu_details"] = dict(use.details)
        if (record.cpu_milli, record.memory_bytes) != (request.milli_cpu, request.memory):
            resize.update(cpu_milli=request.milli_cpu, memory_bytes=request.memory)
        ending = seen.deleted or seen.life.status in FINISHED_STATUSES
        if resize and state.closure is OPEN and not ending:
            moment = max(seen.now, changes.get("start", record.start))
            state.closure = RESIZED
            self._write(state, {**changes, "end": moment, "outcome": "resized"})
            state.earlier = (*state.earlier[1 - _SEGMENTS_KEPT :], state.allocation)
            state.fixed_until = moment if "gpu_numerator" in resize else state.fixed_until
            state.earlier_gpu_hours, state.closure = state.closed_gpu_hours, OPEN
            changes.update(resize, segment=record.segment + 1, start=moment, end=None, outcome="")

    def _track_status(self, state: AllocationState, seen: StatusObservation, changes: dict[str, Any]) -> None:
        """Record the times and container ids that `top node` and log links show, for the pods they show."""
        record, status = state.allocation, seen.status
        state.preempted |= seen.life.preempted
        if state.closure is not OPEN or not (record.gpu_request or record.gpu_numerator or record.role):
            return
        if record.running_at is None and (seen.life.running or status.phase == "Running"):
            changes["running_at"] = min(seen.life.running or seen.now, seen.now)
        if record.terminating_at is None and seen.life.terminating:
            changes["terminating_at"] = seen.now
        for each in status.container_statuses:
            if each.container_id and record.containers.get(each.name) == "":
                changes.setdefault("containers", dict(record.containers))[each.name] = each.container_id

    def _close(
        self, state: AllocationState, seen: StatusObservation, changes: dict[str, Any], is_new: bool
    ) -> None:
        """Set or correct the end and outcome, if the pod has ended."""
        record = state.allocation
        earlier = None if state.closure is OPEN else Ending(state.closure, record.end or 0, record.outcome)
        ending = find_ending(
            seen, state.witnessed, preempted=state.preempted, first_sight=is_new, earlier=earlier
        )
        state.witnessed.note(seen)
        if ending:
            state.closure = ending.closure
            changes.update(end=ending.end, estimated=ending.closure is ESTIMATED, outcome=ending.outcome)

    def _write(self, state: AllocationState, changes: dict[str, Any]) -> None:
        record = state.allocation
        if changes:
            record = state.allocation = replace(record, **changes)
        # Start and end are stamped by different clocks, which may disagree.
        if record.end is not None and record.end < record.start:
            record.end = record.start
        known_fields = (
            state.start_source
            + state.known.bit_count()
            + state.recounts
            + bool(record.model)
            + (record.queue != DEFAULT_QUEUE)
            + (record.running_at is not None)
            + (record.terminating_at is not None)
            + any(record.containers.values())
        )
        closure = state.closure
        if closure in (SEEN, REPORTED) and not (state.gpus_are_known or record.gpu_numerator):
            # However exact its end, it must not outrank a row that says what the pod held.
            closure, known_fields = ESTIMATED, 0
        record.version = version(closure, known_fields, record.end)
        self._records.append(record)


@lru_cache(maxsize=1024)
def containers_without_ids(names: tuple[str, ...]) -> dict[str, str]:
    """Return `containers` as it begins, and stays for most pods. Shared, so never to be changed."""
    return dict.fromkeys(names, "")


def _closed_gpu_hours(record: Allocation) -> float:
    if record.end is None:
        return 0
    return (record.end - record.start) * record.gpu_numerator / (record.gpu_denominator * HOUR)


def _node_fields(node: NodeChange) -> dict[str, Any]:
    return {name: getattr(node, name) for name in ("pool", "model", "zone", "instance_type", "capacity_type")}


def _known_inputs(seen: PodObservation) -> int:
    return (
        (_NODE if seen.node else 0)
        | (_NAMESPACE if seen.namespace else 0)
        | (_JOB if seen.job and not seen.job.blocker else 0)
        | (0 if seen.use.provisional else _GPUS)
    )
