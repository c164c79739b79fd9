import random

from tests.support.builders import bound, gang, node, pod
from tests.support.scenario import Scenario

MODEL = "nvidia.com/gpu.product"


def fraction(name, share, card=None, **options):
    devices = {} if card is None else {"slotstream/devices": str(card)}
    return pod(name, 0, annotations={"gpu-fraction": str(share), **devices}, **options)


def seen(shape, count=20):
    """Pods that teach the mix from a full node of their own."""
    return [bound(shape(f"seen-{index}"), "elsewhere") for index in range(count)]


def test_without_any_history_whole_nodes_stay_free_for_a_gang():
    cluster, chance = Scenario([node(name) for name in "abcd"]), random.Random(1)
    for index in range(14):
        cluster.start(pod(f"p{index}", cpu=chance.choice((1, 4, 8)), memory="32Gi"))

    assert len(cluster.apply(gang("train", 2, 8)).bindings) == 2


def test_a_pod_without_gpus_keeps_off_the_cpus_that_gpus_need():
    cluster = Scenario(node("a", cpu=64), node("b", cpu=128), seen(lambda name: pod(name, cpu=8)))

    assert cluster.apply(pod("etl", 0, cpu=32)).bindings == {"etl": "b"}


def test_a_frugal_pod_takes_the_node_that_is_short_of_cpus():
    cluster = Scenario(node("a", 2, cpu=64), node("b", 2, cpu=16), seen(lambda name: pod(name, cpu=12)))

    assert cluster.apply(pod("frugal", cpu=2)).bindings == {"frugal": "b"}


def test_a_model_that_others_insist_on_is_left_to_them():
    nodes = [node("a", labels={MODEL: "A100"}), node("b", labels={MODEL: "T4"})]
    cluster = Scenario(nodes, seen(lambda name: pod(name, nodeSelector={MODEL: "A100"})))

    assert cluster.apply(pod("easy")).bindings == {"easy": "b"}


def test_the_card_is_chosen_by_what_the_mix_could_use_of_the_rest():
    def card(common_share):
        held = [bound(fraction("x", 0.5, 0), "n"), bound(fraction("y", 0.2, 1), "n")]
        cluster = Scenario(node("n", 2), held, seen(lambda name: fraction(name, common_share)), mode="shadow")
        return cluster.apply(fraction("new", 0.25)).outputs.events[-1].data.placements[0].devices

    assert (card(0.5), card(0.8)) == ([1], [0])


def test_the_mix_follows_the_stream():
    nodes = [node("a", labels={MODEL: "A100"}), node("b", labels={MODEL: "T4"})]
    earlier = seen(lambda name: pod(name, nodeSelector={MODEL: "A100"}), 4)
    cluster = Scenario(nodes, earlier)
    assert cluster.apply(pod("easy")).bindings == {"easy": "b"}

    cluster.delete("easy", earlier)
    cluster.apply(
        [bound(pod(f"later-{index}", nodeSelector={MODEL: "T4"}), "elsewhere") for index in range(60)]
    )

    assert cluster.apply(pod("easy-too")).bindings == {"easy-too": "a"}
