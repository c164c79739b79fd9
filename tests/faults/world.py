"""The truth: an API server with its kubelets and job controllers. It knows nothing of the engine."""

from collections import Counter
from dataclasses import dataclass, field

from tests.support.builders import at, bound, finished, gang, node, terminating

TICK = 1000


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
        self.now = at("08:00")
        self.nodes = {
            f"n{index}": chance.choice((4, 8)) if index else 8 for index in range(chance.randint(1, 3))
        }
        self.objects = {
            each["metadata"]["uid"]: each for each in (node(*item) for item in self.nodes.items())
        }
        self.changes = []
        """(time, deleted, manifest), which a watch follows."""
        self.jobs = {}
        self.held = {}
        """By UID: [gpus, start, end]."""
        self._due = []
        self._made = 0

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
                    self._show(finished(self.objects[uid], self.now))
                    self._due.append((self.now + self.chance.randint(1, 5) * TICK, uid))

    def running(self, job):
        return [uid for uid in job.pods.values() if uid in self.held and not self._is_leaving(uid)]

    def bind(self, uid, node_name):
        """Whether the pod is now on that node. Like the real one, this server does not check that it fits."""
        found = self.objects.get(uid)
        if found is None or "nodeName" in found["spec"]:
            return found is not None and found["spec"]["nodeName"] == node_name
        gpus = int(found["spec"]["containers"][0]["resources"]["requests"]["nvidia.com/gpu"])
        self.held[uid] = [gpus, self.now, None]
        self._show(bound(found, node_name, self.now))
        assert self.used()[node_name] <= self.nodes[node_name], f"{node_name} is overcommitted"
        return True

    def evict(self, uid):
        if uid in self.held and self.held[uid][2] is None and not self._is_leaving(uid):
            self._show(terminating(self.objects[uid], self.now + 30 * TICK, grace=30))
            self._due.append((self.now + self.chance.randint(1, 3) * TICK, uid))

    def delete(self, uid):
        if uid in self.objects:
            if uid in self.held:
                self.held[uid][2] = self.held[uid][2] or self.now
            self.changes.append((self.now, True, self.objects.pop(uid)))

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
                self._show(gang(job.name, job.size, job.gpus, priority=job.priority, uid=uid)[index])

    def _show(self, manifest):
        self.objects[manifest["metadata"]["uid"]] = manifest
        self.changes.append((self.now, False, manifest))
