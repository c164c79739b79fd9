import csv
from collections import Counter

from tests.support.builders import bound, gang, node, pod
from tests.support.scenario import Scenario


def racks(**sizes):
    """Nodes `<rack><index>`. A rack's block is its first letter."""
    return [
        node(f"{rack}{index}", labels={"rack": rack[1], "block": rack[0]})
        for rack, size in sizes.items()
        for index in range(size)
    ]


def train(size, topology="block,rack", mode="required", name="train", **options):
    marks = {"slotstream/topology": topology, "slotstream/topology-mode": mode}
    return gang(name, size, 8, annotations=marks, **options)


def used(outcome):
    return {name[:2] for name in outcome.bindings.values()}


def test_the_tightest_domain_that_holds_the_gang_is_chosen():
    assert used(Scenario(racks(ax=4, ay=1, bx=2), node("unlabelled", 64)).apply(train(2))) == {"bx"}


def test_a_required_domain_is_waited_for():
    cluster = Scenario(racks(ax=2, bx=2), bound(pod("x"), "ax0"), bound(pod("y"), "bx0"))

    assert cluster.apply(train(2)).waiting == {"train": "NotEnoughResources"}
    assert cluster.apply(train(3, name="huge")).waiting == {"huge": "TooLarge"}
    assert used(cluster.finish("y")) == {"bx"}


def test_a_preference_widens_one_level_at_a_time():
    nodes = racks(ax=2, ay=1, bx=2, bz=2)

    assert used(Scenario(nodes).apply(train(3, mode="preferred"))) == {"ax", "ay"}
    assert len(Scenario(nodes).apply(train(7, mode="preferred")).bindings) == 7


def test_a_replacement_stays_in_its_gangs_domain():
    cluster = Scenario(racks(ax=2, bx=3))
    node_name = cluster.start(train(2)).bindings["train-1"]
    cluster.apply(node(node_name, labels={"rack": "x", "block": "a"}, unschedulable=True))
    cluster.delete("train-1")

    assert cluster.apply(train(2, uid="again")[1]).bindings == {}
    assert cluster.apply(racks(ax=3)[2]).bindings == {"train-1": "ax2"}


def test_eviction_clears_the_cheapest_domain():
    held = {"ax0": ("a", "b"), "ax1": ("c",), "bx0": ("d",), "bx1": ("e",)}
    pods = [bound(pod(name, 4), on) for on, names in held.items() for name in names]

    assert Scenario(racks(ax=2, bx=2), pods).apply(train(2, priority=9)).victims == {"d", "e"}


def test_gangs_stay_within_the_racks_of_a_real_network(shared_data):
    with (shared_data / "traces/lingjun/topo.csv").open() as file:
        rack_of = {row["ip"][:40]: (row["PSW"], row["ASW"]) for row in csv.DictReader(file)}
    hosts = Counter(rack_of.values())
    cluster = Scenario([node(name, labels={"psw": psw, "asw": asw}) for name, (psw, asw) in rack_of.items()])

    for size in sorted(set(hosts.values())):
        (rack,) = {
            rack_of[name] for name in cluster.start(train(size, "psw,asw", name=f"g{size}")).bindings.values()
        }
        assert hosts[rack] == size
    assert cluster.apply(train(9, "psw,asw")).waiting == {"train": "TooLarge"}
    spread = cluster.apply(train(40, "psw,asw", "preferred", name="wide")).bindings
    assert (len(spread), len({rack_of[name][0] for name in spread.values()})) == (40, 1)


def test_victims_are_found_in_any_of_many_domains():
    nodes = [node(f"n{index}", labels={"rack": str(index)}) for index in range(12)]
    held = [bound(pod(f"p{index}", 8, priority=0 if index == 11 else 99), f"n{index}") for index in range(12)]

    assert Scenario(nodes, held).apply(train(1, "rack", priority=50)).victims == {"p11"}
