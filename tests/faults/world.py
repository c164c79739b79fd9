"""The truth: an API server with its kubelets and job controllers. It knows nothing of the engine."""

import asyncio
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field

from tests.support.builders import at, bound, finished, gang, manifest, node, terminating

TICK = 1000
START = at("08:00")


@dataclass
class Job:
    name: str
    size: int
    gpus: int
    priority: int
    ticks: int
    pods: dict = field(default_factory=dict)
    """The UID of each member."""
    progress: int = 0


class World:
    def __init__(self, chance):
        self.chance = chance
        self.now = START
        self.nodes = {
            f"n{index}": chance.choice((4, 8)) if index else 8 for index in range(chance.randint(1, 3))
        }
        self.objects = {}
        self.changes = []
        """(deleted, manifest), which a watch follows. A resourceVersion is a length of this list."""
        self._changed = asyncio.Event()
        for name in "kube-system", "ml":
            self.show(manifest("v1", "Namespace", name))
        for item in self.nodes.items():
            self.show(node(*item))
        self.lease = None
        self.overfilled = []
        self.completed = set()
        self.jobs = {}
        self.held = {}
        """By UID: [gpus, start, end]."""
        self._due = []
        self._made = 0

    @property
    def version(self):
        return len(self.changes)

    def objects_at(self, version):
        if version == self.version:
            return self.objects
        last = {each["metadata"]["uid"]: (deleted, each) for deleted, each in self.changes[:version]}
        return {uid: each for uid, (deleted, each) in last.items() if not deleted}

    def has_pods(self):
        return any(each["kind"] == "Pod" for each in self.objects.values())

    async def wait_for_change(self, kind, seconds):
        """Only pods change."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await (self._changed if kind == "Pod" else asyncio.Event()).wait()

    def submit(self):
        chance, name = self.chance, f"job{self._made}"
        self.jobs[name] = Job(
            name,
            chance.randint(1, 2),
            chance.choice((1, 2, 4)),
            chance.choice((0, 0, 9)),
            chance.randint(2, 20),
        )
        self._fill(self.jobs[name])

    def tick(self):
        self.now += TICK
        due, self._due = (
            [uid for when, uid in self._due if when <= self.now],
            [d for d in self._due if d[0] > self.now],
        )
        for uid in due:
            self.delete(uid)
        for job in list(self.jobs.values()):
            self._fill(job)
            job.progress += len(self.running(job)) == job.size
            if job.progress >= job.ticks:
                del self.jobs[job.name]
                for uid in job.pods.values():
                    self.held[uid][2] = self.now
                    self.completed.add(uid)
                    self.show(finished(self.objects[uid], self.now))
                    self._due.append((self.now + self.chance.randint(1, 5) * TICK, uid))

    def running(self, job):
        return [uid for uid in job.pods.values() if uid in self.held and not self._is_leaving(uid)]

    def bind(self, uid, node_name):
        """Like the real one, this server does not check that the pod fits."""
        found = self.objects[uid]
        gpus = int(found["spec"]["containers"][0]["resources"]["requests"].get("nvidia.com/gpu", 0))
        self.held[uid] = [gpus, self.now, None]
        self.show(bound(found, node_name, self.now))
        if self.used()[node_name] > self.nodes[node_name]:
            self.overfilled.append((node_name, uid))

    def evict(self, uid):
        if uid in self.held and self.held[uid][2] is None and not self._is_leaving(uid):
            self.show(terminating(self.objects[uid], self.now + 30 * TICK, grace=30))
            self._due.append((self.now + self.chance.randint(1, 3) * TICK, uid))

    def delete(self, uid):
        if uid in self.objects:
            if uid in self.held:
                self.held[uid][2] = self.held[uid][2] or self.now
            self.show(self.objects[uid], deleted=True)

    def used(self):
        used = Counter()
        for uid, (gpus, _, end) in self.held.items():
            if end is None:
                used[self.objects[uid]["spec"]["nodeName"]] += gpus
        return used

    def _is_leaving(self, uid):
        return uid not in self.objects or "deletionTimestamp" in self.objects[uid]["metadata"]

    def _fill(self, job):
        for index in range(job.size):
            if job.pods.get(index) not in self.objects:
                self._made += 1
                job.pods[index] = uid = f"u{self._made}"
                self.show(gang(job.name, job.size, job.gpus, priority=job.priority, uid=uid)[index])

    def show(self, shown, deleted=False):
        shown = shown | {"metadata": shown["metadata"] | {"resourceVersion": str(self.version + 1)}}
        self.objects[shown["metadata"]["uid"]] = shown
        if deleted:
            del self.objects[shown["metadata"]["uid"]]
        self.changes.append((deleted, shown))
        self._changed.set()
        self._changed = asyncio.Event()
