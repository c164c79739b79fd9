"""Bills and capacity when the evidence about a node's cards is late, early, stale or missing."""

import random
from fractions import Fraction as F
from typing import NamedTuple

import pytest

from streams.messages.records import NodeChange
from streams.timestamps import HOUR, MINUTE
from tests.support import gpus as g
from tests.support.builders import at, stamp
from tests.support.gpus import GPU, finished, node, pod
from tests.support.scenario import Scenario, gpu_hours

MODEL = "NVIDIA-A100-SXM4-40GB"
SHARED, MIG = f"{GPU}.shared", "nvidia.com/mig-"
CLOUD = {"karpenter.k8s.aws/instance-gpu-name": "a100"}


def observing(*objects, **options):
    return Scenario(*objects, mode="observe", start="09:00", **options)


def bills(cluster):
    """GPU-hours by pod and model."""
    found = {}
    for each in cluster.allocations():
        if hours := gpu_hours(each, cluster.now):
            found[each.pod, each.model] = found.get((each.pod, each.model), 0) + hours
    return found


def history(cluster):
    """The node records that the warehouse keeps."""
    records = [each for each in cluster.records if isinstance(each, NodeChange)]
    best = {each.time: each for each in sorted(records, key=lambda each: each.revision)}
    return [best[time] for time in sorted(best)]


def discovered(resource, product, count, replicas):
    strategy = "time-slicing" if replicas > 1 else "none"
    values = {"product": product, "count": count, "replicas": replicas, "sharing-strategy": strategy}
    return {f"{resource}.{key}": str(value) for key, value in values.items()}


class Truth(NamedTuple):
    """A layout as NVIDIA's device plugin and GPU Feature Discovery show it, and what a unit really is."""

    resource: str
    units: int
    worth: F
    labels: dict


def layout(kind, cards, replicas):
    suffix = "-SHARED" if replicas > 1 else ""
    if kind in ("plain", "renamed"):
        renamed = kind == "renamed" and replicas > 1
        labels = discovered(GPU, MODEL + ("" if renamed else suffix), cards, replicas)
        return Truth(SHARED if renamed else GPU, cards * replicas, F(1, replicas), labels)
    strategy, profile = kind.split()
    each, slices = {"1g.5gb": (7, 1), "3g.20gb": (2, 3)}[profile]
    resource = GPU if strategy == "single" else MIG + profile
    labels = discovered(GPU, MODEL, cards, 0)
    labels |= discovered(resource, f"{MODEL}-MIG-{profile}{suffix}", cards * each, replicas)
    labels["nvidia.com/mig.strategy"] = strategy
    return Truth(resource, cards * each * replicas, F(slices, 7 * replicas), labels)


KINDS = ["plain", "plain", "renamed", "single 1g.5gb", "single 3g.20gb", "mixed 1g.5gb", "mixed 3g.20gb"]


def clock(minute):
    return f"{9 + minute // 60:02}:{minute % 60:02}"


def make_world(chance):
    """A node that is laid out anew at minute 120, and pods that never hold more units than it offers."""
    cards = chance.choice([1, 2, 8])
    first = second = layout(chance.choice(KINDS), cards, chance.choice([1, 2, 4]))
    while second[:2] == first[:2]:
        second = layout(chance.choice(KINDS), cards, chance.choice([1, 2, 4]))
    pods, right, staying = [], {}, 0
    for truth, begins in (first, 0), (second, 120):
        free = truth.units - staying
        while free > 0 and len(pods) < (8 if begins else 4):
            units, name = chance.randint(1, free), f"p{len(pods)}"
            free -= units
            start = begins + chance.randint(1, 50)
            end = chance.choice([start + chance.randint(1, 5), begins + 119])
            minutes = (end - start) * truth.worth
            if not begins and first.resource == second.resource and staying + units <= second.units:
                staying, end = staying + units, 239
                minutes = (120 - start) * first.worth + 119 * second.worth
            pods.append((pod(name, {truth.resource: units}, since=clock(start)), start, end))
            right[name, MODEL] = float(units * minutes / 60)
    return cards, first, second, pods, right


def scramble(chance, cards, first, second, pods):
    """The world's events as one watch might show them: (minute, what, value)."""
    labelled, relabelled = chance.choice([0, chance.randint(0, 99)]), chance.randint(100, 230)
    events = [(labelled, "labels", first.labels), (relabelled, "labels", second.labels)]
    events += [(chance.choice([0, chance.randint(0, 60)]), "layout", first), (120, "layout", second)]
    for _ in range(chance.randint(0, 3)):
        gone = chance.randint(0, 235)
        what = chance.choice(["discovery away", "plugin away"])
        if what == "discovery away" and not {labelled, relabelled} & {*range(gone, gone + 4)}:
            events += [(gone, what, True), (gone + 3, what, False)]
        elif gone > 60 and not 116 < gone <= 120:
            events += [(gone, "plugin away", True), (gone + 3, "plugin away", False)]
    events += [(chance.randint(0, 240), "restart", None) for _ in range(2)]
    for made, start, end in pods:
        events.append((chance.choice([start, chance.randint(start, end - 1)]), "pod", made))
        events.append((end, chance.choice(["pod", "pod", "delete"]), finished(made, clock(end))))
    chance.shuffle(events)
    return sorted(events, key=lambda event: event[0])


def play(events, cloud):
    cluster, state = observing(), {"labels": {}}
    capacity = {}
    for minute, what, value in events:
        cluster.advance(clock(minute))
        if what == "restart":
            cluster.restart()
        elif what in ("pod", "delete"):
            (cluster.apply if what == "pod" else cluster.delete)(value)
        else:
            state[what] = value
            if what == "layout":
                # The kubelet keeps a resource that has gone, with an amount of 0.
                capacity = dict.fromkeys(capacity, 0) | {value.resource: value.units}
            labels = {} if state.get("discovery away") else state["labels"]
            offered = dict.fromkeys(capacity, 0) if state.get("plugin away") else capacity
            made = node("n1", offered, cloud | labels)
            made["metadata"]["creationTimestamp"] = stamp("09:00")
            cluster.apply(made)
    cluster.advance(clock(240))
    return cluster


# In the last three, both layouts have as many units, and only the resource's name tells them apart.
@pytest.mark.parametrize("seed", [*range(60), 65, 98, 290])
def test_bill_and_capacity_do_not_depend_on_the_order_or_timing_of_the_evidence(seed):
    chance = random.Random(seed)
    cards, first, second, pods, right = make_world(chance)
    for _ in range(3):
        counted = CLOUD | {"karpenter.k8s.aws/instance-gpu-count": str(cards)}
        cluster = play(scramble(chance, cards, first, second, pods), chance.choice([{}, CLOUD, counted]))
        assert bills(cluster) == pytest.approx(right)
        segments = cluster.allocations()
        for moment in {each.start for each in segments}:
            held = [each for each in segments if each.start <= moment < each.end]
            assert sum(F(each.gpu_numerator, each.gpu_denominator) for each in held) <= cards
        offering = [each for each in history(cluster) if each.gpus]
        assert {(each.gpus, each.model) for each in offering} == {(cards, MODEL)}
        assert offering == history(cluster)[-len(offering) :]
        assert "warnings" not in offering[-1].gpu_details


def test_late_labels_correct_one_allocation_from_its_start():
    cluster = observing(node("n1", {GPU: 10}), pod("p", {GPU: 1}, since="09:00"))
    cluster.apply(g.sliced_node("n1", 1, 10), time="09:03")
    [only] = cluster.allocations()
    assert (only.start, only.gpu_denominator, only.model) == (at("09:00"), 10, "Tesla-T4")


def test_discoverys_model_replaces_the_clouds_from_the_start_and_outlasts_its_label():
    bare = node("n1", {GPU: 8}, CLOUD)
    cluster = observing(bare, pod("p", {GPU: 8}, since="09:00"))
    cluster.apply(node("n1", {GPU: 8}, CLOUD | discovered(GPU, MODEL, 8, 1)), time="09:01")
    cluster.apply(bare, time="12:00")
    cluster.restart()
    cluster.advance("19:00")
    assert bills(cluster) == {("p", MODEL): 80}


def test_slices_that_outnumber_a_new_layouts_units_share_them():
    pods = [pod(name, {GPU: 1}, since="09:00") for name in "abcd"]
    cluster = observing(g.sliced_node("n1", 1, 4), *pods)
    cluster.apply(node("n1", {GPU: 1}, discovered(GPU, "Tesla-T4", 1, 1)), time="10:00")
    cluster.restart()
    cluster.advance("11:00")
    assert cluster.gpu_hours() == 2


def test_pod_that_ended_unseen_before_a_new_layout_pays_only_to_its_end():
    holder = pod("p", {GPU: 1}, since="09:00")
    cluster = observing(g.sliced_node("n1", 1, 2), holder)
    cluster.apply(g.sliced_node("n1", 1, 4), time="12:00")
    cluster.apply(finished(holder, "10:00"))
    assert cluster.gpu_hours() == 0.5


def test_same_capacity_cut_another_way_is_a_new_layout():
    sliced, halved = layout("plain", 1, 2), layout("single 3g.20gb", 1, 1)
    cluster = observing(node("n1", {GPU: 2}, sliced.labels), pod("p", {GPU: 1}, since="09:00"))
    cluster.apply(node("n1", {GPU: 2}, halved.labels), time="10:00")
    cluster.advance("11:00")
    assert cluster.gpu_hours() == pytest.approx(1 / 2 + 3 / 7)


def test_a_card_swapped_later_leaves_the_past_alone():
    cluster = observing(node("n1", {GPU: 1}, discovered(GPU, "Tesla-T4", 1, 1)))
    cluster.apply(pod("p", {GPU: 1}, since="09:00"))
    cluster.apply(finished(cluster.pod("p"), "10:00"), time="10:00")
    cluster.apply(node("n1", {GPU: 1}, discovered(GPU, MODEL, 1, 1)), time=at("10:00") + 72 * HOUR)
    assert bills(cluster) == {("p", "Tesla-T4"): 1}
    assert [each.model for each in history(cluster)] == ["Tesla-T4", MODEL]


def test_a_new_node_of_the_same_name_corrects_nothing():
    first, holder = node("n1", {GPU: 4}), pod("p", {GPU: 1}, since="09:00")
    cluster = observing(first, holder)
    cluster.apply(finished(holder, "10:00"), time="10:00")
    cluster.delete(first)
    second = g.sliced_node("n1", 1, 4)
    second["metadata"]["uid"] = "second"
    cluster.apply(second, time="11:00")
    cluster.restart()
    assert (cluster.gpu_hours(), history(cluster)[0].gpus) == (1, 4)


def test_editing_a_fraction_does_not_lessen_the_past():
    cluster = observing(node("n1", {GPU: 1}), pod("p", {}, {"gpu-fraction": "1"}, since="09:00"))
    cluster.apply(pod("p", {}, {"gpu-fraction": "0.5"}, since="09:00"), time="10:00")
    cluster.apply(node("n1", {GPU: 1}, discovered(GPU, MODEL, 1, 1)), time="11:00")
    assert bills(cluster) == {("p", MODEL): 1.5}


def test_late_hami_register_corrects_a_deleted_pod():
    holder = pod("p", {GPU: 1, "nvidia.com/gpumem": 4000}, {g.HAMI_RECORD: "GPU-0,NVIDIA,4000,0:;"})
    cluster = observing(node("n1", {GPU: 20}))
    cluster.apply(holder, time="10:00")
    cluster.delete(finished(holder, "14:00"), time="14:00")
    cluster.apply(g.hami_node("n1"), time="14:05")
    assert bills(cluster) == {("p", "Tesla-T4"): 1}
    assert {each.gpus for each in history(cluster)} == {2}


def test_deleted_pods_are_kept_only_while_their_node_may_be_corrected():
    cluster = observing(g.sliced_node("n1", 1, 4), pod("early", {GPU: 1}), pod("late", {GPU: 1}))
    cluster.delete("early", time="11:00")
    assert [key for key in cluster.table if "DeletedPod" in key] == ["test/DeletedPod/uid-early"]
    cluster.delete("late", time=at("11:00") + 7 * 24 * HOUR + MINUTE)
    assert not [key for key in cluster.table if "DeletedPod" in key]


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("shared_by", ["a PodGroup", "shares that consume nothing"])
def test_pods_on_one_dra_device_pay_for_one_card_together(shared_by, seed):
    chance = random.Random(seed)
    if shared_by == "a PodGroup":
        names, claims = ["c"] * 4, [g.claim("c", ["gpu-0"], [])]
        claims[0]["status"]["reservedFor"] = [{"resource": "podgroups", "name": "g", "uid": "g"}]
    else:
        names = [f"c{n}" for n in range(4)]
        claims = [g.claim(f"c{n}", ["gpu-0"], [f"p{n}"], shareID=f"s{n}") for n in range(4)]
    cluster = observing(node("n1", {}), g.resource_slice("n1"), *claims)
    starts = ["09:00", "09:00", "10:00", "10:00"]
    pods = [g.claiming_pod(f"p{n}", names[n], since=starts[n]) for n in range(4)]
    for minute, each in enumerate(chance.sample(pods, 4)):
        cluster.apply(each, time=f"10:3{minute}")
    cluster.delete(finished(pods[0], "11:00"), time="11:00")
    cluster.restart()
    cluster.advance("14:00")
    by_pod = {name: hours for (name, _), hours in bills(cluster).items()}
    assert by_pod == pytest.approx({"p0": 0.75, "p1": 1.75, "p2": 1.25, "p3": 1.25})


def test_hami_card_takes_no_more_pods_than_its_split_count():
    register = "".join(f"GPU-{n},2,16000,100,NVIDIA-Tesla T4,0,true:" for n in range(2))
    holders = [
        pod(name, {GPU: 1, "nvidia.com/gpumem": size}, {g.HAMI_RECORD: f"GPU-{card},NVIDIA,{size},0:;"})
        for name, card, size in (("a", 0, 1000), ("b", 0, 1000), ("c", 1, 15000))
    ]
    cluster = Scenario(node("n1", {GPU: 4}, annotations={g.HAMI_REGISTER: register}), *holders, mode="shadow")
    assert not cluster.apply(pod("third", {GPU: 1, "nvidia.com/gpumem": 4000}, on=None)).bindings
    assert cluster.delete("a").bindings == {"third": "n1"}


def test_volcanos_whole_card_mode_is_billed_and_placed_on():
    number = "volcano.sh/gpu-number"
    made = node("n1", {number: 4, "volcano.sh/gpu-memory": 0})
    cluster = Scenario(made, pod("a", {number: 2}, since="09:00"), mode="shadow", start="09:00")
    assert cluster.apply(pod("b", {number: 1}, on=None), time="13:00").bindings == {"b": "n1"}
    assert cluster.gpu_hours() == 8
