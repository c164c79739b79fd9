"""A random cluster with a past, around a live engine that is never rebuilt.

It plays the API server, the kubelets and the operators from manifests, and shares no code with a forecast.
"""

import heapq
from collections import Counter
from itertools import count
from math import exp, log
from random import Random

from streams.messages.events import Placed, Preempted
from streams.messages.frames import Delete, Frame, PastUse, Put, UsageSnapshot
from streams.timestamps import DAY, MINUTE, SECOND
from tests.support.builders import bound, finished, gang, manifest, node, pod, stamp, terminating
from tests.support.scenario import Scenario
from tests.support.training import job, kubeflow_pods, replica_specs, with_uids

GPU_PRICES = {"NVIDIA-A100": 2.5, "NVIDIA-H100": 4}
CPU_PRICE, MEMORY_PRICE = 0.04, 0.005
PRIORITIES = {"low": -10, "high": 100}
QUEUES = ("vision", "speech", "capped")
LIMIT = "slotstream/time-limit"


class World:
    def __init__(self, seed):
        random = self.random = Random(seed)
        nodes = [
            node(
                f"n{index}",
                random.choice((4, 8, 8)),
                labels={"nvidia.com/gpu.product": random.choice([*GPU_PRICES])},
            )
            for index in range(random.randint(2, 5))
        ]
        queues = [
            {"name": "vision", "guarantee": {"gpus": random.choice((0, 8))}},
            {"name": "speech", "weight": random.randint(1, 3), "reclaimable": random.random() < 0.8},
            {"name": "capped", "capability": {"gpus": random.choice((4, 8, 16))}},
        ]
        classes = [
            manifest("scheduling.k8s.io/v1", "PriorityClass", name, value=value)
            for name, value in PRIORITIES.items()
        ]
        self.cluster = Scenario(
            nodes,
            classes,
            queues=queues,
            reservation={"timeout": "10m"},
            minRunTime=random.choice(("0", "0", "10m")),
        )
        self._agenda, self._numbers = [], count()
        self._limited = random.choice((0.5, 0.9, 1))
        for index in range(random.randint(2, 12)):
            self.act(self.cluster.apply(self._other_job(f"job{index}")))
            self.pass_time(self.cluster.now + random.choice((0, 10, 60, 240)) * SECOND)
        self._send_usage()

    def _send_usage(self):
        """The history's snapshot, which comes once a minute and so is up to that old."""
        cluster, uses = self.cluster, Counter()
        until, mean_life = cluster.now // MINUTE * MINUTE, 3 * DAY / log(2)
        for each in cluster.allocations():
            start, end = (
                exp((min(time, until) - until) / mean_life) for time in (each.start, each.end or until)
            )
            uses[each.queue, each.user] += each.gpu_numerator * mean_life * (end - start)
        snapshot = UsageSnapshot(until, [PastUse(*key, used, {}) for key, used in uses.items()])
        cluster.engine.apply(Frame(cluster="test", term=0, sequence=0, time=until, events=[snapshot]))
        self.act(cluster.send())

    def _other_job(self, name):
        random = self.random
        annotations = {"slotstream/user": random.choice(("ann", "bob"))}
        if random.random() < self._limited:
            annotations[LIMIT] = f"{random.randint(5, 25)}m"
        options = {
            "queue": random.choice(QUEUES),
            "annotations": annotations,
            "priority": random.choice((0, 0, 0, *PRIORITIES.values())),
            "terminationGracePeriodSeconds": random.choice((30, 30, 120)),
            "owner": random.choice((None, ("Job", name))),
        }
        gpus, members = random.choice((1, 2, 4, 4, 8)), random.choice((1, 1, 2, 3))
        return gang(name, members, gpus, **options) if members > 1 else pod(name, gpus, **options)

    def new_job(self):
        random = self.random
        kind, leader = random.choice((("pytorch", "Master"), ("tensorflow", "Chief"), ("mpi", "Launcher")))
        made = job(
            kind,
            {leader: 1, "Worker": random.choice((1, 1, 1, 2, 3))},
            random.choice((1, 2, 2, 4, 4, 8)),
            user="ann",
            queue=random.choice((*QUEUES * 8, "visoin")),
            priority_class=random.choice(("", "", *PRIORITIES)),
            active_deadline_seconds=random.choice((None, 300, 3600)),
        )
        for role in replica_specs(made).values():
            resources = role["template"]["spec"]["containers"][0].setdefault("resources", {})
            resources["requests"] = {"cpu": "1500m", "memory": "8Gi"}
        return made

    def submit(self, made):
        self.act(self.cluster.apply(with_uids([made])))
        pods = with_uids(kubeflow_pods(made))
        for each in pods:
            each["spec"]["priority"] = PRIORITIES.get(each["spec"].get("priorityClassName"), 0)
        self.act(self.cluster.apply(pods))

    def start_of(self, name):
        return next(
            (each.time for each in self.cluster.events if isinstance(each, Placed) and each.subject == name),
            None,
        )

    def act(self, outcome):
        """Carry out the engine's decisions, and those that follow from them."""
        cluster, changes = self.cluster, []
        for event in outcome.of(Placed):
            for each in event.data.placements:
                changes.append(running := bound(cluster.objects[each.uid], each.node, cluster.now))
                if limit := running["metadata"]["annotations"].get(LIMIT):
                    self._at(int(limit[:-1]) * {"m": MINUTE, "s": SECOND}[limit[-1]], self._end, each.uid)
        for event in outcome.of(Preempted):
            for each in event.data.victims:
                victim = cluster.objects[each.uid]
                grace = victim["spec"].get("terminationGracePeriodSeconds", 30) * SECOND
                changes.append(terminating(victim, cluster.now + grace))
                self._at(grace, self._remove, each.uid)
        if changes:
            self.act(cluster.apply(changes))

    def pass_time(self, until, done=lambda: False):
        cluster = self.cluster
        while cluster.now < until and not done():
            due = self._agenda[0][0] if self._agenda else until
            cluster.now = max(cluster.now + 1, min(due, cluster.engine.next_deadline or until, until))
            shown = []
            while self._agenda and self._agenda[0][0] <= cluster.now:
                _, _, action, uid = heapq.heappop(self._agenda)
                shown += action(cluster.objects[uid]) if uid in cluster.objects else []
            self.act(cluster.send(*shown))

    def play_out(self, done):
        """Until no pod is left that will end, and every time-out has passed."""
        while not done():
            if self._agenda:
                self.pass_time(max(self._agenda[0][0], self.cluster.now + 1), done)
            else:
                self.pass_time(self.cluster.now + 11 * MINUTE, lambda: done() or self._agenda)
                if not self._agenda:
                    return

    def delete_others(self, namespace):
        others = [
            each
            for each in self.cluster.objects.values()
            if each["metadata"].get("namespace", namespace) != namespace
        ]
        self._agenda.clear()
        self.act(self.cluster.delete(others))

    def _at(self, delay, action, uid):
        heapq.heappush(self._agenda, (self.cluster.now + delay, next(self._numbers), action, uid))

    def _end(self, running):
        if "deletionTimestamp" in running["metadata"]:
            return []
        return [self._show(finished(running, self.cluster.now))]

    def _remove(self, victim):
        cluster, metadata = self.cluster, dict(victim["metadata"])
        del cluster.objects[metadata["uid"]], metadata["deletionTimestamp"]
        shown = [cluster.event(Delete, victim)]
        if "ownerReferences" in metadata:
            metadata |= {"uid": f"{metadata['uid']}+", "creationTimestamp": stamp(cluster.now)}
            spec = {key: value for key, value in victim["spec"].items() if key != "nodeName"}
            shown.append(
                self._show(victim | {"metadata": metadata, "spec": spec, "status": {"phase": "Pending"}})
            )
        return shown

    def _show(self, changed):
        self.cluster.objects[changed["metadata"]["uid"]] = changed
        return self.cluster.event(Put, changed)
