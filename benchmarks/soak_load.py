"""A busy cluster in simulated time, which answers the engine as a connector and kubelets would.

Names hardly ever repeat, so whatever the engine remembers by name or by shape shows as growth.
"""

import itertools
import random
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import msgspec

from streams.kube.kinds import kind_of
from streams.kube.pruning import Pruner
from streams.messages import frames
from streams.messages.controls import Control, Epoch
from streams.messages.events import Event, Placed, Preempted
from streams.settings import Settings
from streams.timestamps import SECOND, format_time, parse_time
from tools.stack import manifests
from tools.stack.admin import Manifest

CLUSTER = "bench"
_START = parse_time("2026-03-02T00:00:00Z")
# (pods, GPUs each)
_SHAPES = ((1, 1), (1, 1), (1, 2), (2, 1), (4, 1), (4, 2), (8, 1), (2, 8))
_SECONDS_RUN = (20, 180)
_SECONDS_KEPT, _SECONDS_TO_GIVE_UP = 30, 300
_SECONDS_PER_NODE, _SECONDS_PER_TEAM, _SECONDS_PER_SNAPSHOT = 10, 60, 60
_HOST = "kubernetes.io/hostname"


@dataclass
class _Job:
    objects: list[Manifest]
    seconds: int
    started: bool = False


class BusyCluster:
    def __init__(self, nodes: int, pods_per_second: int) -> None:
        self.live: dict[str, Manifest] = {}
        """By UID."""
        self.second = self.pods = self.binds = self.events = 0
        self._pods_per_second = pods_per_second
        self._chance = random.Random(1)
        self._pruner = Pruner(Settings())
        self._numbers = itertools.count()
        self._agenda: defaultdict[int, list[Callable[[], None]]] = defaultdict(list)
        self._unsent: list[frames.FrameEvent] = [frames.Synced()]
        self._jobs: dict[str, _Job] = {}
        """By pod UID."""
        self._teams: list[str] = []
        self._nodes = [self._new_node() for _ in range(nodes)]

    def next_frame(self) -> frames.Frame:
        """One second's events."""
        if self.second % _SECONDS_PER_TEAM == 0:
            self._new_team()
        if self.second % _SECONDS_PER_SNAPSHOT == 0:
            uses = [frames.PastUse(team, "user-1", 1e9, {}) for team in self._teams]
            self._unsent.append(frames.UsageSnapshot(_START + self.second * SECOND, uses))
        if self.second % _SECONDS_PER_NODE == 0:
            self._replace_node()
        self.second += 1
        while self.pods < self.second * self._pods_per_second:
            self._submit()
        for action in self._agenda.pop(self.second, ()):
            action()
        return self._frame()

    def last_frame(self) -> frames.Frame:
        """A frame that deletes every object."""
        self.second += 1
        self._delete(*self.live.values())
        return self._frame()

    def handle(self, message: Event | Control) -> None:
        if isinstance(message, Epoch):
            self._unsent += [frames.Acknowledged(message.epoch), frames.Synced(message.epoch)]
        elif isinstance(message, Placed):
            self._bind(message)
        elif isinstance(message, Preempted):
            for victim in message.data.victims:
                if victim.uid in self._jobs:
                    self._delete(*self._jobs[victim.uid].objects)

    def _frame(self) -> frames.Frame:
        events, self._unsent = self._unsent, []
        self.events += len(events)
        now = _START + self.second * SECOND
        return frames.Frame(
            cluster=CLUSTER, term=1, sequence=self.second, time=now, healthy=now, events=events
        )

    def _new_node(self) -> Manifest:
        return self._put(
            manifests.node(f"node-{next(self._numbers)}", labels={"nvidia.com/gpu.product": "A100"})
        )

    def _replace_node(self) -> None:
        old = self._nodes.pop(0)
        name = old["metadata"]["name"]
        for job in [job for uid, job in self._jobs.items() if self.live[uid]["spec"].get("nodeName") == name]:
            self._delete(*job.objects)
        self._delete(old)
        self._nodes.append(self._new_node())

    def _new_team(self) -> None:
        name = f"team-{next(self._numbers)}"
        quota = {"hard": {f"requests.{manifests.GPU}": "100000"}}
        objects = [
            self._put(manifests.manifest("v1", "Namespace", name)),
            self._put(manifests.manifest(manifests.VOLCANO, "Queue", name, spec={"weight": 1})),
            self._put(manifests.manifest("v1", "ResourceQuota", "gpus", name, spec=quota)),
        ]
        self._teams = [*self._teams[-3:], name]
        self._after(4 * _SECONDS_PER_TEAM + 2 * _SECONDS_TO_GIVE_UP, self._delete, *objects)

    def _submit(self) -> None:
        rng, number = self._chance, next(self._numbers)
        name, team, (size, gpus) = f"job-{number}", rng.choice(self._teams), rng.choice(_SHAPES)
        marks = {"slotstream/user": f"user-{rng.randrange(200)}", "slotstream/queue": team}
        spec: Manifest = {"priority": 1000 if rng.random() < 0.05 else 0}
        objects = []
        if number % 3 == 0:
            marks["scheduling.k8s.io/group-name"] = name
            objects.append(
                manifests.manifest(
                    manifests.VOLCANO, "PodGroup", name, team, spec={"minMember": size, "queue": team}
                )
            )
        if number % 20 == 0:
            apart = [{"topologyKey": _HOST, "labelSelector": {"matchLabels": {"job": name}}}]
            spec["affinity"] = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": apart}}
        memory = {"memory": f"{2**20 + number}Ki"}
        pods = manifests.gang(
            name, size, marks, gpus=gpus, namespace=team, labels={"job": name}, resources=memory, **spec
        )
        job = _Job([self._put(each) for each in (*objects, *pods)], rng.randint(*_SECONDS_RUN))
        self._jobs |= {pod["metadata"]["uid"]: job for pod in pods}
        self.pods += size
        self._after(_SECONDS_TO_GIVE_UP, self._give_up, job)

    def _give_up(self, job: _Job) -> None:
        if not job.started:
            self._delete(*job.objects)

    def _bind(self, event: Placed) -> None:
        placements = [each for each in event.data.placements if each.uid in self.live]
        if event.data.mode == "bind" and self._chance.random() < 0.01:
            self._unsent.append(
                frames.BindResult(event.id, [frames.Refusal(each.uid, "no") for each in placements])
            )
            return
        for placement in placements:
            pod, job = self.live[placement.uid], self._jobs[placement.uid]
            if "nodeName" not in pod["spec"]:
                pod["spec"]["nodeName"], job.started = placement.node, True
                scheduled = {
                    "type": "PodScheduled",
                    "status": "True",
                    "lastTransitionTime": self._timestamp(),
                }
                pod["status"] = {"conditions": [scheduled]}
                self._put(pod)
                self.binds += 1
                self._after(2, self._report, pod, "Running", "running", "startedAt")
                self._after(job.seconds, self._report, pod, "Succeeded", "terminated", "finishedAt")
                self._after(job.seconds + _SECONDS_KEPT, self._delete, *job.objects)

    def _report(self, pod: Manifest, phase: str, state: str, moment: str) -> None:
        if pod["metadata"]["uid"] in self.live:
            container = {"name": "main", "state": {state: {moment: self._timestamp()}}}
            pod["status"] |= {"phase": phase, "containerStatuses": [container]}
            self._put(pod)

    def _after(self, seconds: int, action: Callable[..., None], *arguments: object) -> None:
        self._agenda[self.second + seconds].append(partial(action, *arguments))

    def _put(self, manifest: Manifest) -> Manifest:
        metadata = manifest["metadata"]
        if "uid" not in metadata:
            metadata |= {"uid": f"{next(self._numbers):036}", "creationTimestamp": self._timestamp()}
        self.live[metadata["uid"]] = manifest
        self._send(frames.Put, manifest)
        return manifest

    def _delete(self, *objects: Manifest) -> None:
        for manifest in objects:
            if self.live.pop(manifest["metadata"]["uid"], None):
                self._jobs.pop(manifest["metadata"]["uid"], None)
                self._send(frames.Delete, manifest)

    def _send(self, shape: type[frames.Put | frames.Delete], manifest: Manifest) -> None:
        kind = kind_of(manifest["apiVersion"], manifest["kind"])
        self._unsent.append(shape(kind.name, msgspec.Raw(self._pruner.prune(kind, manifest))))

    def _timestamp(self) -> str:
        return format_time(_START + self.second * SECOND)
