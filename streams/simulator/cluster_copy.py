"""A virtual cluster that goes on from a live one's checkpoint."""

from collections.abc import Callable, Iterable
from functools import partial

import msgspec
from msgspec.structs import replace

from streams.engine import Engine
from streams.kube.gpu import DEVICES_ANNOTATION
from streams.kubetypes.devices import ResourceClaim
from streams.kubetypes.pod import Pod
from streams.messages.events import Placement
from streams.messages.frames import Delete
from streams.model import TaskInfo
from streams.model.task import FINISHED_STATUSES, RELEASING
from streams.scheduler.devices.catalog import CLAIM
from streams.settings import Settings
from streams.simulator.virtual_cluster import VirtualCluster, VirtualPod
from streams.timestamps import MINUTE, SECOND, parse_time

_STUCK_AFTER = MINUTE
_decode_pod = msgspec.json.Decoder(Pod).decode


class ClusterCopy(VirtualCluster):
    """Its future is what can be known now.

    A pod runs to its time limit, or for ever. One that is told to stop takes its whole grace period, and its
    controller, if it has one, replaces it. Nothing else arrives.
    """

    def __init__(self, name: str, settings: Settings, rows: Iterable[tuple[str, bytes]]) -> None:
        engine = Engine(name, settings, "bind", objects=rows, simulated=True)
        super().__init__(name, settings, engine.cursor.time, engine=engine)
        self.context = engine.state.context
        cluster = self.context.cluster
        self._claims.adopt(
            each for each in cluster.objects[CLAIM].values() if isinstance(each, ResourceClaim)
        )
        for job in cluster.jobs.values():
            for task in job.tasks.values():
                if task.status not in FINISHED_STATUSES:
                    self._adopt(task)

    def remove(self, chosen: Callable[[Pod], bool]) -> None:
        """Delete these pods at once, and let none replace them."""
        for pod in [pod for pod in (*self._pods.values(), *self._leaving) if chosen(pod.current)]:
            self._pods.pop(pod.current.metadata.uid, None)
            self._leaving.pop(pod, None)
            self._emit(Delete, pod, pod.current)

    def _adopt(self, task: TaskInfo) -> None:
        current = _decode_pod(task.manifest)
        annotations = {k: v for k, v in current.metadata.annotations.items() if k != DEVICES_ANNOTATION}
        metadata = replace(
            current.metadata,
            annotations=annotations,
            deletion_timestamp=None,
            deletion_grace_period_seconds=None,
        )
        template = Pod(metadata, replace(current.spec, node_name=""))
        pod = VirtualPod(template, None, claim_templates=self._claims.templates_of(current))
        pod.current, pod.started = current, task.started
        if deleted := current.metadata.deletion_timestamp:
            self._leaving[pod] = None
            pod.evictions = int(self._awaits_replacement(task, parse_time(deleted) - self._time_to_stop(pod)))
            if parse_time(deleted) + _STUCK_AFTER >= self.now:
                self.at(max(self.now, parse_time(deleted)), partial(self._vanish, pod))
            return
        self._pods[task.uid] = pod
        if task.status is RELEASING:
            self._evict(task.uid)
        elif task.node_name and task.deadline and task.deadline + self._time_to_stop(pod) >= self.now:
            self.at(max(self.now, task.deadline), partial(self._end, task.uid))

    def _awaits_replacement(self, stopping: TaskInfo, since: int) -> bool:
        """Whether it was evicted, not deleted. Some controllers replace a pod at once, others when it has gone."""
        allocation = self.context.store.by_kind["Pod"][stopping.uid].memo
        siblings = self.context.cluster.jobs[stopping.job].tasks.values()
        replaced = any(each.created >= since and each.status is not RELEASING for each in siblings)
        return bool(allocation and allocation.preempted and not replaced)

    def _start(self, placement: Placement) -> None:
        deadline = self.context.cluster.nodes[placement.node].tasks[placement.uid].deadline
        self._pods[placement.uid].duration = deadline and deadline - self.now
        super()._start(placement)

    def _time_to_stop(self, pod: VirtualPod) -> int:
        return pod.current.spec.termination_grace_period_seconds * SECOND

    def _is_replaced(self, pod: VirtualPod) -> bool:
        return bool(pod.evictions and pod.template.metadata.owner_references)
