"""A cluster that exists only as events. It carries out the real engine's decisions, on a virtual clock."""

import heapq
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from typing import Any

import msgspec
from msgspec.structs import replace

from streams.engine import Engine
from streams.engine.outputs import Outputs
from streams.errors import InvalidInputError
from streams.kube.gpu import DEVICES_ANNOTATION
from streams.kube.kinds import kind_of
from streams.kube.pruning import Pruner
from streams.kubetypes.devices import ResourceClaimSpec
from streams.kubetypes.meta import Condition
from streams.kubetypes.pod import (
    ContainerState,
    ContainerStatus,
    Pod,
    PodSpec,
    Running,
    Terminated,
)
from streams.messages.base import Mode, encode
from streams.messages.events import Placed, Placement, Preempted
from streams.messages.frames import Cycle, Delete, Frame, FrameEvent, Put
from streams.scheduler.framework.reasons import EvictionReason
from streams.settings import Settings
from streams.simulator.virtual_claims import VirtualClaims
from streams.timestamps import LATEST, format_time

_EVICTED = Condition("DisruptionTarget", "True", "PreemptionByScheduler")


@dataclass(slots=True, eq=False)
class VirtualPod:
    """A pod, and the replacements that its controller makes when it is evicted."""

    template: Pod
    """Unbound, with a UID. Replacements add `.1`, `.2` and so on to that."""
    duration: int | None
    """How long it runs once bound; None for ever."""
    succeeds: bool = True
    keeps_progress: bool = False
    """A replacement runs for the time that was left, not for all of it again."""
    on_start: Callable[[], None] | None = None
    on_end: Callable[[], None] | None = None
    on_evict: Callable[[], None] | None = None
    claim_templates: Mapping[str, ResourceClaimSpec] = field(default_factory=dict)
    """By the name of an entry of its `resourceClaims`."""
    checkpoint_every: int = 0
    """With `keeps_progress`, only the work up to the last multiple of this is kept. 0 keeps all of it."""
    lost: int = field(default=0, init=False)
    """The running time that evictions have undone."""
    placement: Placement | None = field(default=None, init=False)
    evictions: int = field(default=0, init=False)
    started: int = field(default=0, init=False)
    current: Pod = field(init=False)


class VirtualCluster:
    """Schedule actions with `at`, then iterate over `run`. `put`, `delete` and `submit` act at `now`."""

    def __init__(
        self,
        name: str,
        settings: Settings,
        start: int,
        eviction_delay: int = 0,
        mode: Mode = "bind",
        engine: Engine | None = None,
    ) -> None:
        """An evicted pod stays on its node for `eviction_delay` milliseconds. `engine` is one to go on with."""
        self.engine = engine or _new_engine(name, settings, mode)
        self._term, self._unavailable = self.engine.cursor.term + 1, self.engine.cursor.unavailable
        self.now = start
        self._name = name
        self.eviction_delay = eviction_delay
        self.reports_containers = True
        """Without their containers' times, pods end when they are seen to. That is the same time here."""
        self._pruner = Pruner(settings)
        self._agenda: list[tuple[int, int, Callable[[], None]]] = []
        self._order, self._sequence = count(), count(1)
        self._events: list[FrameEvent] = []
        self._claims = VirtualClaims()
        self._pods: dict[str, VirtualPod] = {}
        """By the UID of its current pod, until that ends or is evicted."""
        self._leaving: dict[VirtualPod, None] = {}

    def at(self, time: int, action: Callable[[], None]) -> None:
        """Schedule an action. Those of one time run in the order given, followed by one scheduling cycle."""
        heapq.heappush(self._agenda, (time, next(self._order), action))

    def put(self, manifest: Mapping[str, Any]) -> None:
        """Create or change an object, such as a node, a queue or a training job."""
        self._events.append(Put(*self._pruned(manifest)))

    def delete(self, manifest: Mapping[str, Any]) -> None:
        self._events.append(Delete(*self._pruned(manifest)))

    def submit(self, pods: Sequence[VirtualPod]) -> None:
        for pod in pods:
            metadata = pod.template.metadata
            uid = f"{metadata.uid}.{pod.evictions}" if pod.evictions else metadata.uid
            self._pods[uid] = pod
            created = replace(metadata, uid=uid, creation_timestamp=format_time(self.now))
            state = replace(pod.template, metadata=created)
            if pod.claim_templates:
                state = self._claims.create(state, pod.claim_templates, self._events)
            self._emit(Put, pod, state)

    def withdraw(self, pods: Sequence[VirtualPod]) -> None:
        """Delete pods, bound or not, without replacing them."""
        for pod in pods:
            del self._pods[pod.current.metadata.uid]
            self._emit(Delete, pod, pod.current)

    def run(self, until: int | None = None, *, prompt: bool = True) -> Iterator[Outputs]:
        """Yield the outputs of each step, up to `until` or until nothing more can happen.

        Queue states and the mark come from `engine.checkpoint()`, which may be called between steps. Without
        `prompt`, the engine sees a binding only with the next step, which gives the same decisions in fewer
        cycles.
        """
        last = LATEST - 1 if until is None else until
        while (due := self.next_due(prompt)) <= last:
            yield self.step(due)
        if until is not None and self.now < until:
            yield self.step(until)
            yield from self.run(until)

    def next_due(self, prompt: bool = True) -> int:
        if self._events and (prompt or not self._agenda):
            return self.now
        return min(self._agenda[0][0] if self._agenda else LATEST, self.engine.next_deadline or LATEST)

    def step(self, time: int) -> Outputs:
        """Do what is due by that time, run one cycle, and act on its decisions."""
        self.now = max(self.now, time)
        while self._agenda and self._agenda[0][0] <= self.now:
            heapq.heappop(self._agenda)[2]()
        events, self._events = [*self._events, Cycle()], []
        sequence = next(self._sequence)
        outputs = self.engine.apply(
            Frame(
                cluster=self._name,
                term=self._term,
                sequence=sequence,
                time=self.now,
                replay="shadow",
                unavailable=self._unavailable,
                events=events,
            )
        )
        if outputs.dead_letters:
            raise InvalidInputError(f"the engine refused a generated object: {outputs.dead_letters[0].cause}")
        for event in outputs.events:
            if isinstance(event, Placed):
                for placement in event.data.placements:
                    self._start(placement)
            elif isinstance(event, Preempted):
                for victim in event.data.victims:
                    self._evict(victim.uid, event.data.reason)
        return outputs

    def _start(self, placement: Placement) -> None:
        pod, time = self._pods[placement.uid], format_time(self.now)
        pending = pod.current
        if placement.resource_claims:
            pending = self._claims.allocate(pending, placement.resource_claims, self._events)
        annotations = pending.metadata.annotations | placement.annotations
        if not placement.devices:
            # A kubelet picks whole cards itself. This one picks those that the scheduler has counted on.
            task = self.engine.state.context.cluster.nodes[placement.node].tasks[placement.uid]
            placement = replace(placement, devices=[index for index, _ in task.cards])
        if placement.devices:
            annotations[DEVICES_ANNOTATION] = ",".join(map(str, placement.devices))
        scheduled = Condition("PodScheduled", "True", last_transition_time=time)
        status = replace(pending.status, phase="Running", conditions=[scheduled])
        if self.reports_containers:
            status.container_statuses = _containers(pending, ContainerState(running=Running(time)))
        metadata = replace(pending.metadata, annotations=annotations)
        self._emit(Put, pod, Pod(metadata, replace(pending.spec, node_name=placement.node), status))
        pod.started, pod.placement = self.now, placement
        if pod.duration is not None:
            self.at(self.now + pod.duration, partial(self._end, placement.uid))
        if pod.on_start:
            pod.on_start()

    def _end(self, uid: str) -> None:
        pod = self._pods.pop(uid, None)
        if pod is None:  # It was evicted.
            return
        status = replace(pod.current.status, phase="Succeeded" if pod.succeeds else "Failed")
        if self.reports_containers:
            ended = Terminated(format_time(pod.started), format_time(self.now))
            status.container_statuses = _containers(pod.current, ContainerState(terminated=ended))
        self._emit(Delete, pod, replace(pod.current, status=status))
        if pod.on_end:
            pod.on_end()

    def _evict(self, uid: str, reason: str = "") -> None:
        pod = self._pods.pop(uid, None)
        if pod is None:  # It is leaving already.
            return
        running, gone = pod.current, self.now + self._time_to_stop(pod)
        metadata = replace(running.metadata, deletion_timestamp=format_time(gone))
        status = replace(running.status, conditions=[*running.status.conditions, _EVICTED])
        self._emit(Put, pod, Pod(metadata, running.spec, status))
        pod.evictions += 1
        ran = self.now - pod.started
        kept = ran - ran % (pod.checkpoint_every or 1) if pod.keeps_progress else 0
        # A job that is longer than its queue's `maxTime` saves its work when warned, or it might never end.
        kept = ran if reason == EvictionReason.TIME_LIMIT_EXCEEDED else kept
        pod.lost += ran - kept
        if pod.duration is not None:
            pod.duration -= kept
        self._leaving[pod] = None
        self.at(gone, partial(self._vanish, pod))
        if pod.on_evict:
            pod.on_evict()

    def _time_to_stop(self, pod: VirtualPod) -> int:
        return self.eviction_delay

    def _is_replaced(self, pod: VirtualPod) -> bool:
        return True

    def _vanish(self, pod: VirtualPod) -> None:
        if pod in self._leaving:
            del self._leaving[pod]
            self._emit(Delete, pod, pod.current)
            if self._is_replaced(pod):
                self.submit([pod])

    def _emit(self, change: type[Put | Delete], pod: VirtualPod, state: Pod) -> None:
        pod.current = state
        self._events.append(change("Pod", msgspec.Raw(encode(state))))
        if change is Delete:
            self._claims.delete(state, self._events)

    def _pruned(self, manifest: Mapping[str, Any]) -> tuple[str, msgspec.Raw]:
        kind = kind_of(manifest["apiVersion"], manifest["kind"])
        if kind is None:
            raise InvalidInputError(f"objects of kind {manifest['kind']} are not watched")
        return kind.name, msgspec.Raw(self._pruner.prune(kind, manifest))


def _new_engine(name: str, settings: Settings, mode: Mode) -> Engine:
    """Return an engine that also places the pods of the default scheduler, and GPUs of every dialect."""
    scheduling = settings.scheduling
    names = (*scheduling.scheduler_names, PodSpec().scheduler_name)
    settings = replace(settings, scheduling=replace(scheduling, scheduler_names=names))
    engine = Engine(name, settings, mode, simulated=True)
    engine.state.context.gpus.binds_every_dialect = True
    return engine


def _containers(pod: Pod, state: ContainerState) -> list[ContainerStatus]:
    return [ContainerStatus(container.name, state=state) for container in pod.spec.containers]
