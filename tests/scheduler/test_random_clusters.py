"""Safety on random clusters, checked from the manifests alone."""

import random
from collections import Counter
from fractions import Fraction

import pytest

from streams.engine import Engine
from streams.messages import events
from tests.support.builders import GPU, gang, node, pod
from tests.support.scenario import Scenario

TAINT = {"key": "repair", "effect": "NoSchedule"}
QUEUES = [
    {"name": "a", "weight": 2},
    {"name": "b", "capability": {GPU: 10}},
    {"name": "c", "guarantee": {GPU: 4}},
]


def asked(manifest, name):
    return int(manifest["spec"]["containers"][0]["resources"]["requests"].get(name, 0))


def mark(manifest, key):
    return manifest["metadata"]["annotations"].get(key)


def job_of(manifest):
    return mark(manifest, "slotstream/gang") or manifest["metadata"]["name"]


def minimum(manifest):
    return int(mark(manifest, "slotstream/gang-size") or 1)


class RandomCluster:
    def __init__(self, seed, **policy):
        self.chance = random.Random(seed)
        self.nodes = {
            f"n{index}": self.random_node(f"n{index}") for index in range(self.chance.randint(2, 6))
        }
        self.scenario = Scenario(*self.nodes.values(), queues=QUEUES, gangTimeout="1000h", **policy)
        self.jobs = self.evictions = self.placements = 0

    def random_node(self, name):
        chance = self.chance
        labels = {"zone": chance.choice("xy"), "rack": chance.choice("12")}
        taints = [TAINT] * (chance.random() < 0.15)
        size = {
            "gpus": chance.choice((2, 4, 8, 8)),
            "cpu": chance.choice((16, 64)),
            "pods": chance.choice((4, 110)),
        }
        return node(name, **size, labels=labels, taints=taints, unschedulable=chance.random() < 0.1)

    def random_job(self):
        chance, name = self.chance, f"j{self.jobs}"
        self.jobs += 1
        options = {
            "cpu": chance.choice((1, 8)),
            "priority": chance.choice((0, 0, 5, 9)),
            "queue": chance.choice("abc"),
        }
        options["annotations"] = marks = {}
        if chance.random() < 0.2:
            options["nodeSelector"] = {"zone": chance.choice("xy")}
        if chance.random() < 0.2:
            options["tolerations"] = [{"operator": "Exists", "key": "repair"}]
        if chance.random() < 0.1:
            marks["volcano.sh/preemptable"] = "false"
        if chance.random() < 0.5:
            return [pod(name, chance.choice((0, 1, 1, 2, 4, 8)), **options)]
        if chance.random() < 0.2:
            marks["slotstream/topology"] = "rack"
        if chance.random() < 0.2:
            term = {
                "topologyKey": "kubernetes.io/hostname",
                "labelSelector": {"matchLabels": {"apart": name}},
            }
            options["labels"] = {"apart": name}
            options["affinity"] = {
                "podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}
            }
        size = chance.randint(2, 4)
        return gang(name, size + chance.choice((0, 0, 2)), chance.choice((1, 2, 4)), size=size, **options)

    def pods(self):
        return [each for each in self.scenario.objects.values() if each["kind"] == "Pod"]

    def holders(self):
        return [each for each in self.pods() if "nodeName" in each["spec"]]

    def step(self):
        chance, scenario = self.chance, self.scenario
        scenario.now += 10_000
        roll, jobs = chance.random(), sorted({job_of(each) for each in self.holders()})
        if roll < 0.6 or not jobs:
            self.settle(scenario.apply(self.random_job()))
        elif roll < 0.9:
            ending = chance.choice(jobs)
            self.settle(scenario.delete([each for each in self.pods() if job_of(each) == ending]))
        else:
            name = f"n{len(self.nodes)}"
            self.nodes[name] = self.random_node(name)
            self.settle(scenario.apply(self.nodes[name]))

    def settle(self, outcome):
        """Carry out decisions until there are none, checking each round of them."""
        scenario, outcomes, beneficiaries = self.scenario, [outcome], set()
        placed = set()
        for _ in range(50):
            if not outcomes:
                started = {job_of(each) for each in self.holders()}
                for name in beneficiaries - started:
                    assert self.was_overtaken(name, placed), "pods were evicted for a job that did not start"
                return
            outcome = outcomes.pop(0)
            placed |= {each.subject for each in outcome.of(events.Placed)}
            decided = outcome.of(events.Preempted)
            self.check_evictions(decided)
            beneficiaries |= {each.data.beneficiary.split("/")[1] for each in decided}
            # A later eviction may rightly take what an earlier one won.
            beneficiaries -= {each.subject.split("/")[1] for each in decided}
            self.placements += len(outcome.bindings)
            if outcome.bindings or decided:
                outcomes.append(scenario.confirm(outcome))
                self.check_placements(outcome)
            if decided:
                outcomes.append(scenario.delete(sorted(outcome.victims)))
        raise AssertionError("decisions go on without end")

    def was_overtaken(self, name, placed):
        """Whether a job of higher priority, or of another queue, was placed in its stead."""
        waiter = next(each for each in self.pods() if job_of(each) == name)
        return any(
            each["spec"]["priority"] > waiter["spec"]["priority"]
            or mark(each, "slotstream/queue") != mark(waiter, "slotstream/queue")
            for each in self.holders()
            if f"ml/{job_of(each)}" in placed
        )

    def check_evictions(self, decided):
        for event in decided:
            self.evictions += 1
            gainer = next(each for each in self.pods() if f"ml/{job_of(each)}" == event.data.beneficiary)
            for victim in (self.scenario.pod(each.pod) for each in event.data.victims):
                assert mark(victim, "volcano.sh/preemptable") != "false"
                if mark(victim, "slotstream/queue") == mark(gainer, "slotstream/queue"):
                    assert victim["spec"]["priority"] < gainer["spec"]["priority"]
                else:
                    assert event.data.reason == "Reclaimed"

    def check_placements(self, outcome):
        holders = self.holders()
        for name, found in self.nodes.items():
            here = [each for each in holders if each["spec"]["nodeName"] == name]
            room = found["status"]["allocatable"]
            assert len(here) <= int(room["pods"])
            assert all(
                sum(asked(each, resource) for each in here) <= int(room[resource])
                for resource in (GPU, "cpu")
            )
            assert (
                max(
                    Counter(each["metadata"]["labels"].get("apart") or id(each) for each in here).values(),
                    default=1,
                )
                == 1
            )
        assert sum(asked(each, GPU) for each in holders if mark(each, "slotstream/queue") == "b") <= 10
        for name, node_name in outcome.bindings.items():
            placed, found = self.scenario.pod(name), self.nodes[node_name]
            assert not found["spec"]["unschedulable"]
            assert not found["spec"]["taints"] or placed["spec"].get("tolerations")
            assert placed["spec"].get("nodeSelector", {}).items() <= found["metadata"]["labels"].items()
        staying = [each for each in holders if "deletionTimestamp" not in each["metadata"]]
        for job in {job_of(each) for each in staying}:
            members = [each for each in staying if job_of(each) == job]
            assert len(members) >= minimum(members[0]), "a partial gang"
            if mark(members[0], "slotstream/topology"):
                assert (
                    len(
                        {
                            self.nodes[each["spec"]["nodeName"]]["metadata"]["labels"]["rack"]
                            for each in members
                        }
                    )
                    == 1
                )


# The last three are seeds in which one cycle's evictions get in each other's way.
@pytest.mark.parametrize("seed", [*range(40), 78, 110, 132])
def test_decisions_are_safe(seed):
    cluster = RandomCluster(seed)

    for _ in range(40):
        cluster.step()

    assert cluster.placements


def test_the_random_clusters_do_provoke_evictions():
    clusters = [RandomCluster(seed) for seed in range(8)]
    for cluster in clusters:
        for _ in range(40):
            cluster.step()

    assert sum(cluster.evictions for cluster in clusters) > 10


@pytest.mark.parametrize("seed", range(20))
def test_no_job_sleeps_through_its_chance(seed):
    """An engine that starts afresh looks at every job, so it must find nothing that this one missed."""
    cluster = RandomCluster(seed, actions=["enqueue", "allocate", "preempt", "reclaim"])
    for _ in range(30):
        cluster.step()
        scenario = cluster.scenario
        fresh = Engine("test", scenario.settings, "shadow", objects=list(scenario.table.items()))

        assert [
            each for each in fresh.schedule().events if isinstance(each, events.Placed | events.Preempted)
        ] == []


@pytest.mark.parametrize("seed", range(40))
def test_no_victim_could_have_been_spared(seed):
    chance = random.Random(seed)
    scenario = Scenario([node(f"n{index}") for index in range(3)], actions=["allocate", "preempt"])
    scenario.start([pod(f"low-{index}", chance.choice((1, 1, 2, 3, 4))) for index in range(20)])
    holders = [each for each in scenario.objects.values() if each.get("spec", {}).get("nodeName")]
    members, each_gpus = chance.randint(1, 3), chance.choice((2, 3, 4, 8))

    def fits_without(names):
        used = Counter()
        for each in holders:
            used[each["spec"]["nodeName"]] += asked(each, GPU) * (each["metadata"]["name"] not in names)
        return sum((8 - used[f"n{index}"]) // each_gpus for index in range(3)) >= members

    victims = scenario.apply(gang("high", members, each_gpus, priority=9)).victims

    assert fits_without(victims)
    assert not any(fits_without(victims - {spared}) for spared in victims)


@pytest.mark.parametrize("seed", range(20))
def test_no_card_is_overfilled_when_fractions_and_whole_gpus_mix(seed):
    chance = random.Random(seed)
    scenario = Scenario(node("a", 4), node("b", 2), mode="shadow")
    shares, held = {}, {}
    for index in range(60):
        if held and chance.random() < 0.3:
            outcome = scenario.delete(leaving := chance.choice(sorted(held)))
            del held[leaving]
        else:
            name, share = f"p{index}", chance.choice(("0.2", "0.25", "0.5", "0.7", "1", "1"))
            shares[name] = Fraction(share)
            whole = pod(name, chance.choice((1, 2)))
            outcome = scenario.apply(
                whole if share == "1" else pod(name, 0, annotations={"gpu-fraction": share})
            )
        held |= {each.pod: each for event in outcome.of(events.Placed) for each in event.data.placements}
        cards = Counter()
        for name, placement in held.items():
            assert len(placement.devices) == max(1, asked(scenario.pod(name), GPU))
            cards.update({(placement.node, device): shares[name] for device in placement.devices})
        assert max(cards.values(), default=0) <= 1
    assert held


def test_many_different_requests_compete_for_freed_room_in_order():
    scenario = Scenario(node("a", 2), node("b", 1))
    scenario.start(pod("two", 2, priority=9), pod("one", 1, priority=9))
    scenario.apply([pod(f"p{index}", cpu=f"{1000 + index}m") for index in range(30)])

    assert list(scenario.delete("two").bindings) == ["p0", "p1"]
    assert list(scenario.delete("one").bindings) == ["p2"]
