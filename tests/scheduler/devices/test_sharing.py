"""DRA devices count in queues, reservations and eviction like any other GPU."""

import pytest

from tests.support import devices as d
from tests.support.builders import GPU, gang, node, pod, queue
from tests.support.devices import claimant, exactly, given
from tests.support.scenario import Scenario


def cluster_of(cards, *others, **options):
    supply = [each for name, count in cards.items() for each in (node(name, 0), d.cards(name, count))]
    return Scenario(supply, d.device_class(extendedResourceName=GPU), *others, **options)


def test_a_cap_by_model_holds():
    limited = queue("default", capability={"gpus/H100": "1"})
    cluster = cluster_of({"a": 2}, node("h", 0), d.cards("h", 4, "NVIDIA H100"), limited)
    outcome = cluster.apply(*(claimant(f"p{i}") for i in range(5)))
    assert sorted(outcome.bindings.values()) == ["a", "a", "h"]
    assert set(outcome.waiting.values()) == {"QueueLimit"}


def test_a_cap_counts_the_devices_chosen_and_not_the_fewest_possible():
    cluster = cluster_of({"n1": 4}, queue("default", capability={"gpus": "3"}))
    assert cluster.apply(claimant("p", exactly("All"))).waiting == {"p": "QueueLimit"}


def test_partitions_count_as_parts_of_a_card():
    cluster = Scenario(
        node("n1", 0), d.mig_cards("n1", 2), d.device_class(), queue("default", capability={"gpus": "1"})
    )
    assert len(d.start(cluster, *(claimant(f"p{i}", d.mig("1g.5gb")) for i in range(9))).bindings) == 7
    cluster.advance("09:00")
    assert cluster.gpu_hours() == pytest.approx(1)


def test_queues_share_by_weight():
    cluster = cluster_of({"n1": 8}, queue("a", weight=3), queue("b", weight=1))
    outcome = cluster.apply(*(claimant(f"{name}{i}", queue=name) for name in "ba" for i in range(8)))
    assert "".join(sorted(name[0] for name in outcome.bindings)) == "aaaaaabb"


@pytest.mark.parametrize(("half_life", "winner"), [("3d", "bob"), ("0", "alice")])
def test_the_user_who_has_had_fewer_devices_goes_first(half_life, winner):
    cluster = cluster_of({"n1": 1}, fairShare={"halfLife": half_life})
    d.start(cluster, claimant("first", namespace="alice"))
    cluster.apply(claimant("alice", namespace="alice"), time="09:00")
    cluster.apply(claimant("bob", namespace="bob"), time="10:00")
    cluster.finish("first", time="12:00")
    assert list(cluster.apply(d.cleared(cluster, "first", "alice")).bindings) == [winner]


@pytest.mark.parametrize("extended", [False, True])
def test_a_guarantee_is_reclaimed_and_bound_only_once_the_claims_are_cleared(extended):
    cluster = cluster_of({"n1": 4}, queue("a"), queue("b", guarantee={"resource": {"gpus": "2"}}))
    held = given(d.start(cluster, *(claimant(f"a{i}", queue="a") for i in range(4))))
    cluster.advance(120)
    outcome = cluster.start(gang("g", 2, queue="b") if extended else d.gang_with_claims("g", 2, queue="b"))
    victims = sorted(outcome.victims)
    assert (len(victims), outcome.bindings) == (2, {})
    gone = cluster.delete(victims)
    assert (gone.victims, gone.bindings) == (set(), {})
    assert not cluster.advance(5).victims
    started = given(cluster.apply(*(d.cleared(cluster, name) for name in victims)))
    assert sorted(started.values()) == sorted(held[name] for name in victims)


def test_only_the_partitions_in_the_way_are_preempted():
    cluster = Scenario(node("n1", 0), d.mig_cards("n1", 1), d.device_class())
    held = given(d.start(cluster, *(claimant(f"p{i}", d.mig("1g.5gb"), priority=1) for i in range(7))))
    outcome = cluster.apply(claimant("urgent", d.mig("3g.20gb"), priority=9))
    assert sorted(held[name][0] for name in outcome.victims) == ["gpu-0-1g-4", "gpu-0-1g-5", "gpu-0-1g-6"]


@pytest.mark.parametrize(("priority", "victims"), [(1, {"a", "b"}), (9, set())])
def test_a_shared_claim_comes_free_only_with_all_its_pods(priority, victims):
    cluster = cluster_of({"n1": 1}, d.claim("c"))
    d.start(
        cluster, pod("a", 0, priority=1, **d.naming("c")), pod("b", 0, priority=priority, **d.naming("c"))
    )
    assert cluster.apply(claimant("urgent", priority=5)).victims == victims


def test_nobody_is_evicted_for_devices_that_are_about_to_be_cleared():
    cluster = cluster_of({"n1": 1, "n2": 1})
    d.start(cluster, claimant("a", priority=1), claimant("b", priority=1))
    cluster.finish("a")
    assert not cluster.apply(claimant("urgent", priority=9)).victims
    assert list(cluster.apply(d.cleared(cluster, "a")).bindings) == ["urgent"]


def test_a_large_claim_reserves_its_node():
    cluster = cluster_of({"n1": 2})
    d.start(cluster, claimant("a"))
    assert not cluster.apply(claimant("large", exactly(2))).bindings
    cluster.advance(5)
    assert not cluster.apply(claimant("small")).bindings
    assert "reserved for ml/large" in cluster.last_wait("small").message
    cluster.finish("a")
    assert list(cluster.apply(d.cleared(cluster, "a")).bindings) == ["large"]


def test_devices_that_are_not_gpus_are_not_counted():
    nics = d.resource_slice("n1", [d.device("eth0")], driver="dra.net")
    cluster = Scenario(node("n1", 0), nics, d.device_class(), queue("default", capability={"gpus": "0"}))
    assert given(cluster.apply(claimant("p"))) == {"p": ["eth0"]}


def test_a_channel_goes_with_cards_of_the_device_plugin():
    channels = [
        d.resource_slice(name, [d.device("channel-0")], driver="compute-domain.nvidia.com") for name in "ab"
    ]
    cluster = Scenario(node("a"), node("b"), channels, d.device_class(), d.claim("c0"), d.claim("c1"))
    outcome = cluster.apply(*(pod(f"p{i}", 4, **d.naming(f"c{i}")) for i in range(2)))
    assert sorted(outcome.bindings.values()) == ["a", "b"]
