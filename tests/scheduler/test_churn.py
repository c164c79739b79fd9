"""Every feature at once, on a cluster that changes in the middle of evictions. Only safety is checked."""

import itertools
import random
from collections import Counter

import pytest

from streams.messages import events
from tests.support import constraints, gpus
from tests.support.builders import GPU, bound, gang, manifest, node, pod, pod_group, queue, terminating
from tests.support.scenario import Scenario

MIG, SLICE = "nvidia.com/mig-3g.20gb", f"{GPU}.shared"
HOST = "kubernetes.io/hostname"
CONFIGURED = [
    {"name": "org", "capability": {"gpus/H100": 12}},
    {"name": "a", "parent": "org", "guarantee": {"gpus": 4}},
    {"name": "b", "parent": "org", "weight": 2},
    {"name": "c", "guarantee": {"gpus/A100": 2}, "priority": 1},
]
SIZES = [
    *[{"gpus_each": count} for count in (1, 1, 2, 4, 8)],
    {"gpus_each": 0, "cpu": 24},
    {"gpus_each": 0, "resources": {MIG: 1}},
    {"gpus_each": 0, "resources": {SLICE: 1}},
    {"gpus_each": 0, "resources": {gpus.MEMORY: 8}},
    {"gpus_each": 0, "annotations": {"gpu-fraction": "0.6"}},
]


def name_of(made):
    return made["metadata"]["name"]


def is_leaving(made):
    return "deletionTimestamp" in made["metadata"]


class Churn:
    def __init__(self, seed):
        chance = self.chance = random.Random(seed)
        self.names = (f"n{index}" for index in itertools.count())
        self.scenario = Scenario(
            [self.node(next(self.names)) for _ in range(chance.randint(2, 5))],
            mode=chance.choice(("bind", "bind", "shadow")),
            queues=CONFIGURED,
            minRunTime=chance.choice(("0s", "0s", "1m")),
        )
        self.jobs, self.undone = 0, []

    def some(self, kind):
        return [each for each in self.scenario.objects.values() if each["kind"] == kind]

    def node(self, name):
        chance = self.chance
        made = chance.choice(
            [
                node(name, 8, labels={gpus.PRODUCT: "NVIDIA-H100-80GB-HBM3"}),
                node(name, 8, labels={gpus.PRODUCT: "NVIDIA-H100-80GB-HBM3"}),
                node(name, 4, labels={gpus.PRODUCT: "A100-SXM4-40GB"}),
                node(name, 0),
                gpus.mig_node(name, {MIG: 2}),
                gpus.sliced_node(name, 1, 2, resource=SLICE),
                gpus.share_node(name, 2),
            ]
        )
        made["metadata"]["labels"] |= {HOST: name, "rack": chance.choice("12")}
        return made

    def job(self):
        chance, name = self.chance, f"j{self.jobs}"
        self.jobs += 1
        app = {"app": chance.choice("xy")}
        options = {"labels": app, "priority": chance.choice((0, 5, 9)), "queue": chance.choice("aabbccde")}
        marks = chance.choice(
            [
                *[{}] * 3,
                {"slotstream/time-limit": "2m"},
                {"slotstream/time-limit": "1h"},
                {"slotstream/topology": "rack"},
                {"slotstream/topology": "rack", "slotstream/topology-mode": "preferred"},
                {"volcano.sh/preemptable": "false"},
            ]
        )
        options |= chance.choice(
            [
                *[{}] * 5,
                {"affinity": constraints.apart(constraints.term(chance.choice((HOST, "rack")), app))},
                {"affinity": constraints.near(constraints.term("rack", app))},
                {"topologySpreadConstraints": constraints.spread("rack", app)},
                {"volumes": constraints.mounts(f"data-{app['app']}")},
                {"nodeSelector": {"rack": "1"}},
                {"owner": ("ReplicaSet", name)},
            ]
        )
        count, made = chance.choice((1, 1, 1, 2, 3, 4)), []
        least, sizes = chance.randint(1, count), chance.choices(SIZES, k=chance.choice((1, 1, 2)))
        in_group = chance.random() < 0.3
        for index in range(count):
            size = sizes[index % len(sizes)]
            annotations = marks | size.get("annotations", {})
            if in_group:
                annotations["scheduling.k8s.io/group-name"] = name
                each = {key: size[key] for key in size.keys() & {"cpu", "resources"}}
                made.append(
                    pod(f"{name}-{index}", size["gpus_each"], annotations=annotations, **each, **options)
                )
            else:
                made.append(
                    gang(name, count, size=least, **size | {"annotations": annotations}, **options)[index]
                )
        if in_group:
            made.append(pod_group(name, least, queue=options["queue"]))
        if "volumes" in options:
            made += constraints.bound_claim(f"data-{app['app']}", mode="ReadWriteOncePod", on=("rack", ["2"]))
        return made

    def queue(self):
        chance = self.chance
        spec = chance.choice(
            [
                {"weight": 3},
                {"parent": chance.choice(("org", "d", "e", "gone"))},
                {"reclaimable": False},
                {"capability": {GPU: "6"}},
                {"guarantee": {"resource": {chance.choice((GPU, MIG, "cpu")): "2"}}},
                {"deserved": {GPU: "4"}},
            ]
        )
        made = queue(name := chance.choice(("a", "c", "d", "d", "e", "e", "root")), **spec)
        if chance.random() < 0.15:
            path = {"volcano.sh/hierarchy": f"root/eng/{name}", "volcano.sh/hierarchy-weights": "1/2/3"}
            made["metadata"]["annotations"] = path
        return made | {"status": {"state": chance.choice(("Open",) * 5 + ("Closed",))}}

    def budget(self):
        spec = {"selector": {"matchLabels": {"app": "x"}}, "unhealthyPodEvictionPolicy": "IfHealthyBudget"}
        status = {"disruptionsAllowed": self.chance.randint(0, 2)}
        return manifest("policy/v1", "PodDisruptionBudget", "x", "ml", spec=spec, status=status)

    def step(self):
        chance, scenario = self.chance, self.scenario
        if chance.random() < 0.6:
            # Time passes only with no decision outstanding, as a late one is made anew.
            while self.carry_out():
                self.check_room()
            scenario.now += chance.choice((1_000, 20_000, 200_000))

        def one(kind):
            return chance.sample(self.some(kind), min(1, len(self.some(kind))))

        def cordoned(made):
            return made | {"spec": {"unschedulable": not made.get("spec", {}).get("unschedulable")}}

        changes = [
            *[lambda: scenario.apply(self.job())] * 9,
            *[lambda: scenario.apply(self.queue())] * 2,
            lambda: scenario.apply(self.budget()),
            lambda: scenario.apply(self.node(next(self.names))),
            lambda: scenario.apply([cordoned(each) for each in one("Node")]),
            lambda: scenario.delete(one(chance.choice(("Node", "Queue", "PodGroup")))),
            lambda: scenario.delete(one("Pod")),
            lambda: scenario.delete([each for each in self.some("Pod") if is_leaving(each)]),
            self.restart,
        ]
        outcome = chance.choice(changes)()
        self.undone.append(outcome)

    def restart(self):
        self.undone = []
        return self.scenario.restart()

    def carry_out(self):
        """Bind and evict as decided so far. Return whether there was anything to do."""
        scenario, outcomes, self.undone = self.scenario, self.undone, []
        shown = {}
        for outcome in outcomes:
            for each in (each for event in outcome.of(events.Placed) for each in event.data.placements):
                if (made := scenario.objects.get(each.uid)) and "nodeName" not in made["spec"]:
                    made = shown[each.uid] = bound(made, each.node, scenario.now)
                    marks = made["metadata"]["annotations"] | each.annotations
                    made["metadata"] = made["metadata"] | {"annotations": marks}
            for each in (each for event in outcome.of(events.Preempted) for each in event.data.victims):
                if made := shown.get(each.uid) or scenario.objects.get(each.uid):
                    shown[each.uid] = terminating(made, scenario.now + 30_000)
        if shown:
            self.undone.append(scenario.apply(list(shown.values())))
        return bool(shown)

    def check_room(self):
        for each in self.some("Node"):
            asked = Counter()
            for made in self.some("Pod"):
                if made["spec"].get("nodeName") == name_of(each):
                    requests = made["spec"]["containers"][0]["resources"]["requests"]
                    asked.update({resource: int(amount) for resource, amount in requests.items()})
            room = each["status"]["allocatable"]
            assert all(amount <= int(room[resource]) for resource, amount in asked.items()), name_of(each)

    def come_to_rest(self):
        scenario, quiet = self.scenario, 0
        for _ in range(60):
            busy = self.carry_out()
            self.check_room()
            leaving = [each for each in self.some("Pod") if is_leaving(each)]
            quiet = 0 if busy or leaving else quiet + 1
            if quiet == 3:
                return
            self.undone.append(scenario.delete(leaving, time=scenario.now + 20_000))
        raise AssertionError("decisions go on without end")

    def run(self):
        for _ in range(50):
            self.step()
            self.check_room()
        self.come_to_rest()


@pytest.mark.parametrize("seed", range(10))
def test_nothing_raises_no_node_is_overfilled_and_all_comes_to_rest(seed):
    churn = Churn(seed)

    churn.run()

    assert not churn.scenario.dead_letters
