"""Corrects allocations, open or ended, when more becomes known of their nodes' cards or of shared devices."""

from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction

import msgspec

from streams.engine.context import Context
from streams.engine.handlers.jobs import JobHandler
from streams.engine.store import StoredObject, read_memo
from streams.kube.gpu.layouts import Layout, Reading
from streams.kube.identity import membership
from streams.kube.readers import creation_time
from streams.kube.shapes import Shapes
from streams.kubetypes.pod import Pod
from streams.ledger.allocations import AllocationState, Ledger, PodObservation, StatusObservation
from streams.messages.records import Allocation
from streams.model.gpus import GpuRequest, GpuUse, Span
from streams.timestamps import DAY

_DELETED = "DeletedPod"
_DELETED_KEPT = 5_000
_DELETED_KEPT_FOR = 7 * DAY

_decode_pod = msgspec.json.Decoder(Pod).decode


class Recounts:
    """Deleted pods stay in the store, under a kind of their own, while their node's layout may be corrected."""

    def __init__(self, context: Context, jobs: JobHandler, shapes: Shapes, ledger: Ledger) -> None:
        self._context = context
        self._jobs = jobs
        self._shapes = shapes
        self._ledger = ledger
        self._ended_on: dict[str, dict[str, StoredObject]] = {}
        self._deleted: OrderedDict[str, StoredObject] = OrderedDict()

    def recover(self) -> None:
        """Take up the stored deleted pods. A crash may have come between a node's row and theirs."""
        for stored in sorted(self._context.store.by_kind[_DELETED].values(), key=lambda each: each.stamp):
            read_memo(stored, AllocationState)
            self._deleted[stored.uid] = stored
            self._note_ended(stored)
            self._correct_stored(stored)

    def follow(self, stored: StoredObject, seen: StatusObservation, before: Allocation | None) -> None:
        """Follow up a sighting of a pod with GPUs. `before` is its record until now, if its amount was known."""
        state: AllocationState = stored.memo
        end = state.allocation.end
        if end is not None:
            self._note_ended(stored)
        if not isinstance(seen, PodObservation):
            return
        if seen.shape.gpu.claims or seen.status.extended_resource_claim_status:
            changed_at = state.start if before is None else end if end != before.end else None
            self._divide(stored, seen.pod, changed_at)
        elif before is None:
            layouts = self._context.node_history.layouts.get(state.allocation.node)
            if layouts and state.start < layouts.layouts[-1].since:
                self.correct(stored, seen.pod, seen.shape.gpu)

    def _note_ended(self, stored: StoredObject) -> None:
        self._ended_on.setdefault(stored.memo.allocation.node, {})[stored.uid] = stored

    def note_deleted(self, stored: StoredObject) -> None:
        context, record = self._context, stored.memo.allocation
        self._forget(self._deleted.get(stored.uid, stored))
        layouts = context.node_history.layouts.get(record.node)
        settled = layouts and layouts.is_settled(context.cluster.now)
        if record.gpu_request and not settled and context.recorder.reports:
            kept = StoredObject(_DELETED, stored.uid, stored.manifest, context.stamp, stored.memo)
            context.store.put(kept)
            self._deleted[kept.uid] = kept
            self._note_ended(kept)
        while self._deleted:
            oldest = next(iter(self._deleted.values()))
            age = context.cluster.now - (oldest.memo.allocation.end or 0)
            if len(self._deleted) <= _DELETED_KEPT and age <= _DELETED_KEPT_FOR:
                break
            self._forget(oldest)

    def node_deleted(self, name: str) -> None:
        for stored in list(self._ended_on.get(name, {}).values()):
            self._forget(stored)

    def list_completed(self) -> None:
        """Stop waiting for nodes that a complete list has not brought."""
        for name in sorted(self._ended_on.keys() - self._context.node_history.layouts.keys()):
            self.node_deleted(name)

    def _forget(self, stored: StoredObject) -> None:
        name = stored.memo.allocation.node
        ended = self._ended_on.get(name, {})
        if ended.pop(stored.uid, None) and not ended:
            del self._ended_on[name]
        if stored.kind == _DELETED:
            del self._deleted[stored.uid]
            self._context.store.delete(stored, self._context.stamp)

    def correct_ended(self, node_name: str) -> None:
        for stored in self._ended_on.get(node_name, {}).values():
            self._correct_stored(stored)

    def _correct_stored(self, stored: StoredObject) -> None:
        pod = _decode_pod(stored.manifest)
        self.correct(stored, pod, self._shapes.of(pod).gpu)

    def correct(self, stored: StoredObject, pod: Pod, request: GpuRequest) -> None:
        """Bring a pod's segments in line with the layouts of its node."""
        state: AllocationState = stored.memo
        name, end = state.allocation.node, state.allocation.end
        layouts, info = self._context.node_history.layouts.get(name), self._context.cluster.nodes.get(name)
        if not (layouts and info and info.node):
            return
        uses_gpus = request.raw or request.claims or pod.status.extended_resource_claim_status
        if not uses_gpus and _holds_none_under(state, layouts.readings):
            return  # As most pods do, so this shortens a recovery.
        if state.node_is_known and end is not None and end < creation_time(info.node.metadata):
            return  # It ran on an earlier node of this name.
        if (request.claims or pod.status.extended_resource_claim_status) and (
            state.gpus_are_known or stored.kind != _DELETED
        ):
            # Claims change with their holders, so today's say nothing of the past.
            spans = [Span(each.layout.since, None, each.gpus.model) for each in layouts.readings]
        else:
            spans = self._spans(state, pod, request, layouts.readings)
        self._apply(stored, pod, spans)

    def present_use(self, state: AllocationState, pod: Pod, request: GpuRequest, use: GpuUse) -> GpuUse:
        """What a pod's open segment is to be billed, given the `use` that its node and claims show now."""
        if request.claims or pod.status.extended_resource_claim_status:
            # Only `_divide` changes a sharer's amount, since during recovery the others may be yet to come.
            claims = self._context.gpus.claims
            claims.note_user(pod, (state.start, state.allocation.end))
            divided = state.gpus_are_known and claims.sharers(pod)
            return replace(use, provisional=True) if divided else use
        layouts = self._context.node_history.layouts.get(state.allocation.node)
        if layouts and layouts.layouts[-1].held and not use.provisional:
            return self._spans(state, pod, request, layouts.readings)[-1].use or use
        return use

    def _spans(
        self, state: AllocationState, pod: Pod, request: GpuRequest, readings: Sequence[Reading]
    ) -> list[Span]:
        uses = [self._context.gpus.use(pod, request, each.gpus) for each in readings]
        # Under a layout that does not offer its resource, a pod holds what it did before, or else after.
        current = next((use for use in uses if not use.provisional), None)
        if current is None and not state.gpus_are_known:
            current = uses[-1]
        spans = []
        for (layout, gpus), use in zip(readings, uses, strict=True):
            if current and not use.provisional:
                current = _carried_over(use, current, request, layout) if state.start < layout.since else use
            spans.append(Span(layout.since, current, gpus.model))
        return spans

    def _divide(self, stored: StoredObject, pod: Pod, changed_at: int | None) -> None:
        """Note when a pod holds its claims. From `changed_at` on, divide its devices among their sharers anew."""
        context, state = self._context, stored.memo
        context.gpus.claims.note_user(pod, (state.start, state.allocation.end))
        if changed_at is None:
            return
        for uid in sorted(context.gpus.claims.sharers(pod)):
            if uid == stored.uid:
                self._divide_from(stored, pod, changed_at)
            elif other := context.store.by_kind["Pod"].get(uid):
                self._divide_from(other, _decode_pod(other.manifest), changed_at)

    def _divide_from(self, stored: StoredObject, pod: Pod, since: int) -> None:
        gpus, request = self._context.gpus, self._shapes.of(pod).gpu
        node = self._context.cluster.nodes.get(pod.spec.node_name)
        later = {
            time for period in gpus.claims.sharers(pod).values() for time in period if time and time > since
        }
        uses = {at: gpus.use(pod, request, node.gpus if node else None, at) for at in sorted({since, *later})}
        self._apply(stored, pod, [Span(at, use, "") for at, use in uses.items() if not use.provisional])

    def _apply(self, stored: StoredObject, pod: Pod, spans: Sequence[Span]) -> None:
        context, state = self._context, stored.memo
        before, hours = state.allocation, state.closed_gpu_hours
        if not self._ledger.recount(state, spans, context.node_history.latest.get(before.node)):
            return
        context.store.changed[stored] = None
        if context.scheduler:
            context.scheduler.note_allocation(before, state.allocation)
        job_state = self._jobs.states.get(membership(pod.metadata, before.created, pod.spec).key)
        if job_state and job_state.job.uid == before.job_uid:
            self._jobs.note_allocation(job_state, state, False, hours)


def _holds_none_under(state: AllocationState, readings: Sequence[Reading]) -> bool:
    """Whether the pod's one segment already has no GPUs, and the only model that its node has had."""
    record = state.allocation
    return (
        state.node_is_known
        and not (state.earlier or record.gpu_numerator)
        and len(readings) == 1
        and readings[0].gpus.model == record.model
    )


def _carried_over(use: GpuUse, before: GpuUse, request: GpuRequest, layout: Layout) -> GpuUse:
    """What a pod from an earlier layout holds. Where such pods outnumber the new units, they share them."""
    parts = [
        Fraction(layout.capacity[name], layout.held[name]) for name, _ in request.units if name in layout.held
    ]
    if not parts:
        return use
    return replace(use, gpus=max(use.gpus * min(parts), min(use.gpus, before.gpus)))
