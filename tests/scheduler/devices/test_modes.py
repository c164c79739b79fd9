"""DRA devices in shadow mode, where another scheduler allocates them, and on the simulator's cluster."""

from collections import Counter
from functools import partial

import msgspec
import pytest

from streams.kubetypes.devices import ResourceClaimSpec
from streams.kubetypes.pod import Pod
from streams.messages import events
from streams.settings import Settings
from streams.simulator.virtual_cluster import VirtualCluster, VirtualPod
from streams.timestamps import HOUR, MINUTE
from tests.support import devices as d
from tests.support.builders import GPU, at, bound, node, pod, queue
from tests.support.devices import claimant, exactly, given
from tests.support.scenario import Scenario, best_allocations, gpu_hours

START = at("08:00")


def shadowed(cards, *others):
    return Scenario(node("n1", 0), d.cards("n1", cards), d.device_class(), *others, mode="shadow")


def placed_by_another(made, device):
    claim, own = made
    result = {"request": "gpu", "driver": d.NVIDIA, "pool": "n1", "device": device}
    holder = {"resource": "pods", "name": own["metadata"]["name"], "uid": own["metadata"]["uid"]}
    status = {"allocation": {"devices": {"results": [result]}}, "reservedFor": [holder]}
    return [{**claim, "status": status}, bound(own, "n1", "08:00")]


def test_shadow_mode_follows_the_devices_that_were_really_allocated():
    cluster = shadowed(2)
    assert given(cluster.apply(claimant("a"))) == {"a": ["gpu-0"]}
    cluster.apply(placed_by_another(claimant("a"), "gpu-1"))
    assert given(cluster.apply(claimant("b"), claimant("c"))) == {"b": ["gpu-0"]}
    cluster.advance("09:00")
    assert cluster.gpu_hours() == 1


def test_shadow_mode_names_the_victims_and_then_the_devices():
    cluster = shadowed(2, queue("a"), queue("b", guarantee={"resource": {"gpus": "1"}}))
    cluster.apply(*(placed_by_another(claimant(f"a{i}", queue="a"), f"gpu-{i}") for i in range(2)))
    cluster.advance(120)
    (victim,) = cluster.apply(claimant("p", queue="b")).victims
    assert not cluster.advance(600).victims
    cluster.delete(victim)
    assert given(cluster.apply(d.cleared(cluster, victim))) == {"p": [f"gpu-{victim[1]}"]}


class Simulation:
    """Nodes by name with their cards and model. It notes the minute at which each pod starts."""

    def __init__(self, nodes, *objects, mode, **scheduling):
        settings = msgspec.convert({"scheduling": scheduling}, Settings)
        self.cluster = VirtualCluster("test", settings, START, mode=mode)
        for name, cards in nodes.items():
            objects += (node(name, 0), d.cards(name, *cards))
        for each in (d.device_class(extendedResourceName=GPU), *objects):
            self.cluster.put(each)
        self.starts, self.events = {}, []

    def submit(self, name, gpus, *, minute=0, hours=1, members=1, extended=False, **options):
        gang = {"slotstream/gang": name, "slotstream/gang-size": str(members)} if members > 1 else {}
        spec = msgspec.convert(d.claim("", exactly(gpus))["spec"], ResourceClaimSpec)
        templates = {} if extended else {"gpus": spec}
        entries = [{"name": each, "resourceClaimTemplateName": each} for each in templates]
        pods = [
            VirtualPod(
                msgspec.convert(
                    pod(f"{name}-{i}", gpus * extended, annotations=gang, resourceClaims=entries, **options),
                    Pod,
                ),
                hours * HOUR,
                keeps_progress=True,
                on_start=partial(self._started, name),
                claim_templates=templates,
            )
            for i in range(members)
        ]
        self.cluster.at(START + minute * MINUTE, partial(self.cluster.submit, pods))

    def _started(self, name):
        self.starts.setdefault(name, []).append((self.cluster.now - START) // MINUTE)

    def run(self):
        """Return the GPU-hours of each queue."""
        records, hours = [], Counter()
        for outputs in self.cluster.run(START + 6 * HOUR):
            records += outputs.records
            self.events += outputs.events
        for each in best_allocations(records + self.cluster.engine.checkpoint().records):
            hours[each.queue] += gpu_hours(each, self.cluster.now)
        return hours

    def waits(self, name):
        return [e.data for e in self.events if isinstance(e, events.Waiting) and e.subject == f"ml/{name}"]


@pytest.fixture(params=["bind", "shadow"])
def simulation(request):
    return partial(Simulation, mode=request.param)


@pytest.mark.parametrize("extended", [False, True])
def test_a_gang_reserves_its_devices_starts_whole_and_is_billed_for_them(simulation, extended):
    run = simulation({"n1": [4], "n2": [4]})
    run.submit("first", 1, extended=extended)
    run.submit("gang", 4, minute=1, members=2, extended=extended)
    run.submit("late", 1, minute=10, hours=2, extended=extended)
    assert run.run() == {"default": 1 + 8 + 2}
    assert run.starts == {"first": [0], "gang": [60, 60], "late": [120]}
    assert "1 of the 2 pods that must start together fit" in run.waits("gang")[0].message
    assert [(each.needed, each.available) for each in run.waits("gang")[0].shortfalls] == [(4, 3)]


@pytest.mark.parametrize("extended", [False, True])
def test_a_guarantee_evicts_no_more_than_it_takes(simulation, extended):
    run = simulation({"n1": [4]}, queue("a"), queue("b", guarantee={"resource": {"gpus": "2"}}))
    for index in range(4):
        run.submit(f"a{index}", 1, hours=3, queue="a", extended=extended)
    run.submit("owed", 2, minute=30, queue="b", extended=extended)
    assert run.run() == {"a": 12, "b": 2}
    assert run.starts.pop("owed") == [30]
    assert sorted(run.starts.values()) == [[0], [0], [0, 90], [0, 90]]


def test_a_cap_by_model_holds_over_time(simulation):
    run = simulation({"h": [4, "NVIDIA H100"]}, queue("default", capability={"gpus/H100": "2"}))
    for name in "abc":
        run.submit(name, 1)
    assert run.run() == {"default": 3}
    assert sorted(run.starts.values()) == [[0], [0], [60]]


def test_a_role_keeps_to_one_model(simulation):
    run = simulation({"a": [1], "h1": [1, "NVIDIA H100"], "h2": [1, "NVIDIA H100"]})
    run.submit("gang", 1, members=2)
    run.run()
    (placed,) = (each for each in run.events if isinstance(each, events.Placed))
    assert {each.node for each in placed.data.placements} == {"h1", "h2"}
