"""A cluster's pruned events, as its connector would frame them."""

from collections.abc import Iterable, Iterator
from itertools import islice

import msgspec

from streams.kube.kinds import KINDS
from streams.kube.pruning import Pruner
from streams.messages.frames import Delete, Frame, FrameEvent, Put
from streams.settings import Settings
from streams.timestamps import SECOND, format_time, parse_time
from tools.stack import manifests

CLUSTER = "bench"
_START = parse_time("2026-03-02T00:00:00Z")
_FRAME_EVENTS = 500
_TEAMS = 13
NAMESPACES = [f"team-{index}" for index in range(_TEAMS)]
# Of every 16 pods, 8 are one job, 4 another, and 4 are alone.
_JOB_OFFSETS = (0,) * 8 + (8,) * 4 + (12, 13, 14, 15)
_pruner = Pruner(Settings())


def nodes(count: int) -> Iterator[FrameEvent]:
    """Events for the nodes, after those for the namespaces, which a connector lists first."""
    yield from (_event(Put, manifests.manifest("v1", "Namespace", name)) for name in NAMESPACES)
    labels = {"nvidia.com/gpu.product": "NVIDIA-A100-SXM4-80GB", "slotstream/pool": "training"}
    yield from (_event(Put, manifests.node(f"node-{index}", labels=labels)) for index in range(count))


def running_pods(count: int, node_count: int) -> Iterator[FrameEvent]:
    """Events for running pods. The first 8 on each node hold a GPU."""
    return (_event(Put, pod(n, node_count, "running", gpus=int(n < 8 * node_count))) for n in range(count))


def lifecycles(count: int, standing: int, node_count: int) -> Iterator[FrameEvent]:
    """Five events a pod, spread out as on a busy cluster: `standing` pods run at any time."""
    for newest in range(standing, standing + count):
        for age, stage in (0, "pending"), (40, "bound"), (200, "running"), (standing - 200, "succeeded"):
            if newest - age >= standing or stage == "succeeded":
                yield _event(Put, pod(newest - age, node_count, stage))
        yield _event(Delete, pod(newest - standing, node_count, "succeeded"))


class Framing:
    def __init__(self) -> None:
        self._sequence = 0

    def frames(self, events: Iterable[FrameEvent]) -> Iterator[Frame]:
        rest = iter(events)
        while batch := list(islice(rest, _FRAME_EVENTS)):
            self._sequence += 1
            time = _START + self._sequence * 20 * SECOND
            yield Frame(
                cluster=CLUSTER, term=1, sequence=self._sequence, time=time, healthy=time, events=batch
            )


def _event(shape: type[Put | Delete], manifest: dict) -> FrameEvent:
    return shape(manifest["kind"], msgspec.Raw(_pruner.prune(KINDS[manifest["kind"]], manifest)))


def pod(number: int, node_count: int, stage: str, gpus: int = 1) -> dict:
    job = number - number % 16 + _JOB_OFFSETS[number % 16]
    created, ended = (format_time(_START + (number // 10 + later) * SECOND) for later in (0, 300))
    labels = {
        "app": "train",
        "slotstream/user": f"user-{job % 47}",
        "batch.kubernetes.io/job-name": f"job-{job}",
    }
    made = manifests.pod(f"job-{job}-{number}", gpus, NAMESPACES[job % _TEAMS], labels)
    owner = {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "name": f"job-{job}",
        "uid": _uid(job, 1),
        "controller": True,
    }
    made["metadata"] |= {"uid": _uid(number, 0), "creationTimestamp": created, "ownerReferences": [owner]}
    if stage == "pending":
        return made
    made["spec"]["nodeName"] = f"node-{number % node_count}"
    made["status"] = {
        "conditions": [{"type": "PodScheduled", "status": "True", "lastTransitionTime": created}]
    }
    if stage != "bound":
        ran = {"startedAt": created}
        state = {"running": ran} if stage == "running" else {"terminated": ran | {"finishedAt": ended}}
        container = {"name": "main", "containerID": f"containerd://{number:064x}", "state": state}
        container["resources"] = made["spec"]["containers"][0]["resources"]
        made["status"] |= {"phase": stage.title(), "startTime": created, "containerStatuses": [container]}
    return made


def _uid(number: int, kind: int) -> str:
    return f"{number:08x}-{kind:04x}-4000-8000-000000000000"
