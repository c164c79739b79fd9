"""Where the engine puts each GPU dialect, in shadow and in bind mode."""

import re

import pytest

from streams.messages.events import Placed
from tests.support import gpus as g
from tests.support.builders import queue
from tests.support.gpus import GPU, node, pod
from tests.support.scenario import Scenario

MIG = "nvidia.com/mig-1g.5gb"
VGPU = {"volcano.sh/vgpu-number": 1, "volcano.sh/vgpu-memory": 9000}
VOLCANO_NODE = node("n1", {"volcano.sh/gpu-memory": 32000, "volcano.sh/gpu-number": 2})

# The node, what each pod asks for in limits and annotations, how many fit, and whether bind mode places them.
CASES = {
    "whole": ([node("n1", {GPU: 4}, allocatable={GPU: 3})], {GPU: 1}, {}, 3, True),
    "other vendor": ([node("n1", {"amd.com/gpu": 4})], {"amd.com/gpu": 2}, {}, 2, True),
    "mig single": ([g.mig_node("n1", {GPU: 7}, "A100-MIG-1g.5gb", "single")], {GPU: 1}, {}, 7, True),
    "mig mixed": ([g.mig_node("n1", {GPU: 1, MIG: 7})], {MIG: 2}, {}, 3, True),
    "time-slicing": ([g.sliced_node("n1", 1, 4)], {GPU: 1}, {}, 4, True),
    "mps": ([g.sliced_node("n1", 2, 3, "mps", f"{GPU}.shared")], {f"{GPU}.shared": 1}, {}, 6, True),
    "gpushare": ([g.share_node("n1", 2)], {g.MEMORY: 6}, {}, 4, True),
    "topology": ([g.topology_node("n1"), g.topology_map("n1")], {"aliyun.com/gpu": 2}, {}, 2, False),
    "hami": ([g.hami_node("n1", 3, unhealthy=[1])], {GPU: 1, "nvidia.com/gpumem": 6000}, {}, 4, False),
    "hami, whole": ([g.hami_node("n1")], {GPU: 1}, {}, 2, False),
    "volcano vgpu": ([g.vgpu_node("n1", 3)], VGPU, {}, 3, False),
    "volcano gpushare": ([VOLCANO_NODE], {"volcano.sh/gpu-memory": 6000}, {}, 4, False),
    "kai": ([node("n1", {GPU: 3})], {}, {"gpu-fraction": "0.6"}, 3, False),
}


def waiting(name, limits=None, annotations=None, **options):
    return pod(name, limits, annotations, on=None, since="08:00", **options)


def running(name, limits=None, annotations=None, **options):
    return pod(name, limits, annotations, since="07:00", **options)


@pytest.mark.parametrize("mode", ["shadow", "bind"])
@pytest.mark.parametrize(("objects", "limits", "annotations", "room", "bindable"), CASES.values(), ids=CASES)
def test_as_many_pods_are_placed_as_the_cards_hold(mode, objects, limits, annotations, room, bindable):
    cluster = Scenario(*objects, mode=mode)
    outcome = cluster.apply([waiting(f"p{index}", limits, annotations) for index in range(room + 1)])
    placed = room if bindable or mode == "shadow" else 0
    assert (len(outcome.bindings), len(outcome.waiting)) == (placed, room + 1 - placed)
    if not placed:
        assert re.search("does not bind|scheduler placed", cluster.last_wait("p0").message)
    if mode == "bind":
        assert not cluster.confirm(outcome).bindings
        assert not cluster.restart().bindings


@pytest.mark.parametrize("mode", ["shadow", "bind"])
def test_a_pod_waits_for_its_claim(mode):
    cluster = Scenario(node("n1", {}), g.resource_slice("n1"), mode=mode)
    assert not cluster.apply(g.claiming_pod("p", "c", on=None, since="08:00")).bindings
    assert "the ResourceClaim c does not exist" in cluster.last_wait("p").message


def test_gpushare_binding_names_the_fullest_card_that_has_room():
    taken = [
        running(f"r{card}", {g.MEMORY: size}, {g.INDEX: str(card)}) for card, size in enumerate((2, 13, 9))
    ]
    cluster = Scenario(g.share_node("n1"), *taken)
    (placement,) = cluster.apply(waiting("p", {g.MEMORY: 5})).of(Placed)[0].data.placements
    assert placement.annotations[g.INDEX] == "2"
    assert placement.annotations["ALIYUN_COM_GPU_MEM_ASSIGNED"] == "false"
    assert placement.annotations["ALIYUN_COM_GPU_MEM_ASSUME_TIME"] == str(cluster.now * 10**6)


@pytest.mark.parametrize(
    ("held", "groups", "largest"),
    [
        (["0.5", "0.5"], "  ", "1"),
        (["0.6", "0.6"], "  ", "0.4"),
        (["0.3", "0.3"], "aa", "1"),
        (["0.3", "0.3"], "ab", "0.7"),
    ],
)
def test_fractions_on_unrecorded_cards_each_sit_on_one(held, groups, largest):
    holders = [
        running(f"r{index}", {}, {"gpu-fraction": share}, labels={"runai-gpu-group": group.strip()})
        for index, (share, group) in enumerate(zip(held, groups, strict=True))
    ]
    cluster = Scenario(node("n1", {GPU: 2}), *holders, mode="shadow")
    assert not cluster.apply(waiting("more", {}, {"gpu-fraction": str(float(largest) + 0.01)})).bindings
    assert cluster.apply(waiting("fits", {}, {"gpu-fraction": largest})).bindings == {"fits": "n1"}


def test_whole_gpus_need_untouched_cards_and_mix_with_fractions():
    quarters = [
        running(f"q{card}", {}, {"gpu-fraction": "0.25", "slotstream/devices": str(card)}) for card in (0, 1)
    ]
    cluster = Scenario(node("n1", {GPU: 3}), *quarters, mode="shadow")
    assert not cluster.apply(waiting("two", {GPU: 2})).bindings
    cluster.delete("two")
    assert set(
        cluster.apply(waiting("one", {GPU: 1}), waiting("most", {}, {"gpu-fraction": "0.75"})).bindings
    ) == {
        "one",
        "most",
    }
    assert not cluster.apply(waiting("too-much", {}, {"gpu-fraction": "0.76"})).bindings


def test_kai_reservation_holds_its_card_once():
    half = running("half", {}, {"gpu-fraction": "0.5"}, labels={"runai-gpu-group": "a"})
    cluster = Scenario(node("n1", {GPU: 2}), g.reservation_pod("a", since="07:00"), half, mode="shadow")
    assert cluster.apply(waiting("whole", {GPU: 1})).bindings == {"whole": "n1"}
    assert cluster.apply(waiting("other-half", {}, {"gpu-fraction": "0.5"})).bindings == {"other-half": "n1"}
    assert not cluster.apply(waiting("more", {GPU: 1}), waiting("bit", {}, {"gpu-fraction": "0.1"})).bindings


def test_cards_held_by_claims_are_not_handed_out_again():
    holder = g.claiming_pod("holder", "c", since="07:00")
    cluster = Scenario(
        node("n1", {GPU: 2}), g.resource_slice("n1"), g.claim("c", ["gpu-0"], ["holder"]), holder
    )
    assert not cluster.apply(waiting("p", {GPU: 2})).bindings


def test_pods_without_gpus_are_bound_to_any_node():
    assert Scenario(g.hami_node("n1")).apply(waiting("p")).bindings == {"p": "n1"}


def test_two_units_are_kept_off_an_mps_node():
    cluster = Scenario(g.sliced_node("a", 1, 4, "mps"), g.sliced_node("b", 1, 2))
    assert list(cluster.apply(waiting("p", {GPU: 2}), waiting("q", {GPU: 2})).bindings.values()) == ["b"]


def test_queue_limit_counts_physical_gpus():
    limited = queue("default", capability={"gpus": "1"})
    cluster = Scenario(g.sliced_node("n1", 2, 4), limited)
    assert len(cluster.apply([waiting(f"p{index}", {GPU: 1}) for index in range(8)]).bindings) == 4
