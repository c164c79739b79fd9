"""What queues are owed, and who is evicted for it."""

import pytest

from streams.messages import events
from streams.messages.records import QueueState
from tests.support.builders import GPU, bound, gang, manifest, members, node, pod, pod_group, queue
from tests.support.gpus import MEMORY, share_node, sliced_node
from tests.support.scenario import Scenario

PRODUCT = "nvidia.com/gpu.product"
FENCE = [{"key": "dedicated", "effect": "NoSchedule"}]
PROTECTED = {"volcano.sh/preemptable": "false"}


def running(name, gpus, on, **options):
    return bound(pod(name, gpus, **options), on, "07:00")


def ones(owner, on, count=8, **options):
    return [running(f"{owner}-{on}-{index}", 1, on, queue=owner, **options) for index in range(count)]


def of_model(name, model, gpus=8):
    return node(name, gpus, labels={PRODUCT: model})


def guaranteed(name, gpus, **spec):
    return queue(name, guarantee={"resource": {GPU: gpus}}, **spec)


def state(cluster, name):
    cluster.advance(10)
    return [each for each in cluster.records if isinstance(each, QueueState) and each.queue == name][-1]


@pytest.mark.parametrize(
    ("part", "bound_pods"), [("H100", 2), ("h100", 2), ("NVIDIA-H100-80GB-HBM3", 2), ("H10", 8)]
)
def test_a_limit_may_name_a_model_by_a_word_of_its_name(part, bound_pods):
    cluster = Scenario(
        of_model("n", "NVIDIA-H100-80GB-HBM3"), queues=[{"name": "q", "capability": {f"gpus/{part}": 2}}]
    )

    assert len(cluster.apply([pod(f"p{index}", queue="q") for index in range(8)]).bindings) == bound_pods


def test_a_limit_that_matches_two_models_holds_for_both_together():
    nodes = [of_model("a", "NVIDIA-H100-PCIe", 2), of_model("b", "NVIDIA-H100-NVL", 2)]
    cluster = Scenario(nodes, queues=[{"name": "q", "capability": {"gpus/H100": 3}}])

    assert len(cluster.apply([pod(f"p{index}", queue="q") for index in range(4)]).bindings) == 3


def test_the_root_queues_capability_binds_every_queue_and_its_other_amounts_bind_none():
    root = queue("root", capability={GPU: 4}, reclaimable=False, guarantee={"resource": {GPU: 99}})
    cluster = Scenario(node("n"), root, queue("a", parent="root"), queue("b"))

    outcome = cluster.start(pod("a", 4, queue="a"), pod("b", 4, queue="b"))

    assert (set(outcome.bindings), outcome.waiting) == ({"a"}, {"b": "QueueLimit"})
    assert state(cluster, "root").allocated["gpus"] == 4


def test_a_gang_that_borrows_any_part_goes_whole_for_a_guarantee():
    nodes = [node(f"n{index}") for index in range(12)]
    cluster = Scenario(nodes, guaranteed("big", 32), guaranteed("small", 24))
    cluster.start(gang("all", 12, 8, queue="big"))

    assert len(cluster.apply(pod("mine", 8, queue="small")).victims) == 12


def test_a_gang_within_its_guarantee_stays():
    cluster = Scenario(node("a"), node("b"), guaranteed("big", 16), guaranteed("small", 8))
    cluster.start(gang("all", 2, 8, queue="big"))

    assert cluster.apply(pod("mine", 8, queue="small")).victims == set()


def test_a_childs_guarantee_holds_when_its_parent_states_none():
    tree = [{"name": "lab"}, {"name": "vision", "parent": "lab", "guarantee": {"gpus": 6}}, {"name": "other"}]
    cluster = Scenario(node("n"), ones("other", "n"), queues=tree)

    assert len(cluster.apply(pod("mine", 6, queue="vision")).victims) == 6
    assert state(cluster, "lab").guarantee == {"gpus": 6}


def test_a_borrowers_cpu_pod_gives_way_to_a_guarantee():
    cluster = Scenario(
        node("n"), guaranteed("mine", 8), queue("other"), running("hog", 0, "n", cpu=60, queue="other")
    )

    assert cluster.apply(pod("p", 8, cpu=8, queue="mine")).victims == {"hog"}


def test_cards_of_one_type_do_not_pass_for_those_of_another():
    nodes = [node(name, 0, resources={f"nvidia.com/{name}": "4"}) for name in ("a100", "t4")]
    queues = [queue(name, guarantee={"resource": {f"nvidia.com/{name}": 4}}) for name in ("a100", "t4")]
    asks = {"resources": {"nvidia.com/a100": 4}}
    config = {"gpus": {"resources": ["nvidia.com/a100", "nvidia.com/t4"]}}
    cluster = Scenario(nodes, queues, running("borrower", 0, "a100", queue="t4", **asks), config=config)

    assert cluster.apply(pod("mine", 0, queue="a100", **asks)).victims == {"borrower"}


def test_a_guarantee_of_one_model_outranks_one_of_any_model_that_sits_on_it():
    queues = [{"name": "any", "guarantee": {"gpus": 8}}, {"name": "exact", "guarantee": {"gpus/A100": 8}}]
    cluster = Scenario(
        of_model("a", "A100"), of_model("t", "T4"), running("sitter", 8, "a", queue="any"), queues=queues
    )

    assert cluster.apply(pod("mine", 8, queue="exact", nodeSelector={PRODUCT: "A100"})).victims == {"sitter"}


@pytest.mark.parametrize(
    ("guest", "options", "actions"),
    [
        ({"reclaimable": False}, {}, {}),
        ({}, {"annotations": PROTECTED}, {}),
        ({}, {"priorityClassName": "system-cluster-critical"}, {}),
        ({}, {}, {"actions": ["enqueue", "allocate"]}),
    ],
)
def test_a_guarantee_is_lent_only_to_what_can_be_evicted(guest, options, actions):
    cluster = Scenario(node("n"), guaranteed("owner", 6), queue("guest", **guest), **actions)

    outcome = cluster.apply([pod(f"p{index}", queue="guest", **options) for index in range(3)])

    assert (len(outcome.bindings), outcome.waiting) == (2, {"p2": "QueueLimit"})
    assert len(cluster.apply(pod("own", 6, queue="owner", **options)).bindings) == 1


def test_one_protected_member_makes_its_whole_gang_count_as_held_for_good():
    cluster = Scenario(node("n"), guaranteed("owner", 4), queue("guest"))
    workers, launcher = (
        gang("g", 3, 2, queue="guest"),
        gang("g", 3, 0, queue="guest", annotations=PROTECTED)[0],
    )
    assert len(cluster.start(launcher, workers[1:]).bindings) == 3

    assert cluster.apply(pod("more", queue="guest", annotations=PROTECTED)).waiting == {"more": "QueueLimit"}


@pytest.mark.parametrize(
    ("idle", "selector"),
    [
        (node("idle", taints=FENCE), {}),
        (of_model("idle", "T4"), {PRODUCT: "A100"}),
        (node("idle", labels={PRODUCT: "A100", "pool": "other"}), {"pool": "main"}),
        (of_model("idle", "A100", 2), {}),
    ],
    ids=["taint", "model", "pool", "size"],
)
def test_gpus_that_a_job_cannot_use_do_not_switch_reclaim_off(idle, selector):
    busy = node("n", labels={PRODUCT: "A100", "pool": "main"})
    cluster = Scenario(busy, idle, queue("a"), queue("b"), ones("a", "n"))

    assert len(cluster.apply(pod("b", 4, queue="b", nodeSelector=selector)).victims) == 4


def test_queues_with_equal_halves_of_two_models_do_not_swap():
    held = [*ones("a", "x"), *ones("b", "y")]
    cluster = Scenario(of_model("x", "A100"), of_model("y", "T4"), queue("a"), queue("b"), held)

    assert (
        cluster.apply([pod(f"{name}{index}", queue=name) for name in "ab" for index in range(4)]).victims
        == set()
    )


@pytest.mark.parametrize(
    "idle_demand",
    [
        lambda: pod("gated", 8, queue="c", schedulingGates=[{"name": "later"}]),
        lambda: pod("elsewhere", 8, queue="c", nodeSelector={"no": "such"}),
        lambda: gang("huge", 9, queue="c"),
    ],
    ids=["gated", "no node", "too large"],
)
def test_demand_that_cannot_run_takes_no_share(idle_demand):
    cluster = Scenario(node("n"), [queue(name) for name in "abc"], ones("a", "n"), idle_demand())

    assert len(cluster.apply(pod("b", 4, queue="b")).victims) == 4


def test_reclaim_for_a_share_never_takes_a_queue_far_below_its_own():
    nodes = [*(node(f"n{index}") for index in range(3)), node("small", 1), node("spare", 1)]
    cluster = Scenario(
        nodes, queue("owner", deserved={GPU: 20}), queue("guest"), running("nb", 1, "small", queue="owner")
    )
    cluster.start(gang("train", 3, 8, queue="owner"))

    assert cluster.apply(pod("visitor", 2, queue="guest")).victims == set()
    assert cluster.last_wait("visitor").message.endswith(
        "the queue guest is guaranteed 0 GPUs, and of those that this job could use it deserves 2 and holds 0; "
        "nobody is evicted, because making room would take another queue too far below its share, "
        "or below its guarantee"
    )


def test_a_pod_without_gpus_never_costs_a_queue_gpus_within_its_share():
    owed = queue("cpu", deserved={"cpu": 2}, guarantee={"resource": {"cpu": 2}})
    cluster = Scenario(node("n", 1, cpu=4), queue("gpu"), owed, running("train", 1, "n", cpu=4, queue="gpu"))

    assert cluster.apply(pod("p", 0, cpu=1, queue="cpu")).victims == set()


def test_a_pod_without_gpus_reclaims_its_share_of_cpu():
    held = [running(f"h{index}", 0, "n", cpu=1, queue="a") for index in range(4)]
    cluster = Scenario(node("n", 0, cpu=4), queue("a"), queue("b"), held)

    assert len(cluster.apply(pod("p", 0, cpu=2, queue="b")).victims) == 2


def test_the_queue_of_lower_priority_loses_first():
    held = [*ones("high", "n", 2), *ones("low", "n", 2, priority=50)]
    cluster = Scenario(node("n", 4), queue("high", priority=10), queue("low", priority=5), queue("new"), held)

    (victim,) = cluster.apply(pod("p", queue="new")).victims

    assert victim.startswith("low")


def test_a_job_of_a_closed_queue_starts_on_free_room_and_evicts_nobody():
    group = pod_group("g", 1, queue="shut") | {"status": {"phase": "Inqueue"}}
    cluster = Scenario(node("n"), queue("a"), queue("shut", state="Closed"), ones("a", "n"), group)

    assert cluster.apply(members("g", 1)).victims == set()
    assert cluster.delete("a-n-0").bindings == {"g-0": "n"}


@pytest.mark.parametrize(("size", "starts"), [(2, "small"), (3, "wide-0")])
def test_no_borrower_starts_that_a_job_further_back_in_another_line_would_at_once_evict(size, starts):
    nodes = [node(name) for name in ("n0", "n1", "n2")]
    held = [running("stays", 8, "n2", queue="a"), running("ends", 8, "n0", queue="a", annotations=PROTECTED)]
    cluster = Scenario(nodes, queue("a", weight=2), queue("b"), held, actions=["allocate", "reclaim"])
    cluster.apply(bound(pod("ends-too", 8, queue="a", annotations=PROTECTED), "n1", "08:00"))
    cluster.apply(gang("borrower", size, 8, queue="b"), time="08:01")
    cluster.apply(gang("wide", 2, 8, queue="a"), time="08:02")
    cluster.apply(pod("small", 8, queue="a"), time="08:03")

    outcome = cluster.finish("ends", "ends-too", time="08:04")

    assert starts in outcome.bindings
    assert not cluster.confirm(outcome).victims


def test_one_plan_preempts_and_reclaims():
    held = [running("own", 4, "n", queue="owner"), running("borrower", 4, "n", queue="guest")]
    cluster = Scenario(node("n"), guaranteed("owner", 8), queue("guest"), held)

    decided = cluster.apply(pod("urgent", 8, queue="owner", priority=100)).of(events.Preempted)

    assert {each.subject: each.data.reason for each in decided} == {
        "ml/own": "Preempted",
        "ml/borrower": "Reclaimed",
    }


def test_a_queue_does_not_get_under_its_guarantee_by_moving_its_own_pods():
    held = [running("own", 2, "side", queue="owner"), running("borrower", 2, "main", queue="guest")]
    nodes = [node("main", 2, labels={"pool": "main"}), node("side", 2)]
    cluster = Scenario(nodes, guaranteed("owner", 2), queue("guest"), held)

    assert (
        cluster.apply(pod("urgent", 2, queue="owner", priority=9, nodeSelector={"pool": "main"})).victims
        == set()
    )


def test_another_queues_reservation_does_not_hold_against_a_guarantee():
    held = [running("keeps", 4, "n", queue="a", annotations=PROTECTED)]
    cluster = Scenario(
        node("n"), guaranteed("a", 12, priority=5), guaranteed("b", 2), held, pod("large", 8, queue="a")
    )

    assert cluster.apply(pod("mine", 2, queue="b")).bindings == {"mine": "n"}


@pytest.mark.parametrize("mode", ["observe", "bind"])
def test_top_queue_shows_the_share_of_what_a_queue_can_use(mode):
    cluster = Scenario(
        node("n"), node("fenced", taints=FENCE), queue("a"), queue("b"), mode=mode, actions=["allocate"]
    )
    cluster.apply(ones("a", "n"), [pod(f"b{index}", queue="b") for index in range(8)])

    assert [state(cluster, name).deserved["gpus"] for name in "ab"] == [4, 4]


def test_a_pod_stuck_on_a_dead_node_stops_using_its_queues_limit():
    cluster = Scenario(
        node("dead"), node("alive"), queue("q", capability={GPU: 8}), running("old", 8, "dead", queue="q")
    )
    stuck = cluster.pod("old")
    stuck["metadata"]["deletionTimestamp"] = "2026-03-02T08:00:30Z"

    assert cluster.apply(node("dead", ready=False), stuck, pod("new", 8, queue="q")).bindings == {}
    assert "alive" not in cluster.last_wait("new").message
    assert cluster.advance("08:06").bindings == {"new": "alive"}


def test_a_groups_class_is_the_priority_with_which_all_its_pods_evict():
    high = manifest("scheduling.k8s.io/v1", "PriorityClass", "high", value=100)
    cluster = Scenario(node("n"), high, running("middle", 8, "n", priority=50))

    assert (
        cluster.apply(pod_group("plain", 2), members("plain", 1, 0, role="a", priority=100)).victims == set()
    )
    assert cluster.apply(members("plain", 1, role="b", priority=0)).victims == set()
    assert cluster.apply(pod_group("plain", 2, priorityClassName="high")).victims == {"middle"}


@pytest.mark.parametrize(("other_model", "share"), [([], 4), ([of_model("m", "T4", 4)], 8 / 3)])
def test_a_gang_above_its_limit_for_the_only_model_that_it_could_use_takes_no_share(other_model, share):
    queues = [{"name": "a"}, {"name": "b"}, {"name": "c", "capability": {"gpus/H100": 3}}]
    taken = [running("other", 4, "m", schedulerName="other") for _ in other_model]
    cluster = Scenario(of_model("n", "NVIDIA-H100-PCIe"), other_model, taken, ones("a", "n"), queues=queues)

    cluster.apply(gang("big", 4, queue="c"), pod("b", 8, queue="b"))

    assert state(cluster, "b").deserved["gpus"] == pytest.approx(share)


@pytest.mark.parametrize(("options", "marks"), [({"reclaimable": False}, {}), ({}, PROTECTED)])
def test_a_wait_does_not_deny_that_gpus_are_borrowed_when_they_cannot_be_taken(options, marks):
    cluster = Scenario(node("n"), queue("a", **options), queue("b"), ones("a", "n", annotations=marks))

    cluster.apply(pod("b", 4, queue="b"))

    assert cluster.last_wait("b").message.endswith(
        "not counting protected pods and queues that are not reclaimable"
    )


def test_a_wait_says_that_the_job_itself_may_not_evict():
    cluster = Scenario(node("n"), queue("a"), guaranteed("b", 8), ones("a", "n"))

    cluster.apply(pod("b", 4, queue="b", preemptionPolicy="Never"))

    assert "because this job may not evict, as with preemptionPolicy Never" in cluster.last_wait("b").message


def test_room_for_pods_that_cannot_be_evicted_follows_those_that_come_and_go():
    queues = [queue("org"), queue("a", parent="org"), queue("b", reclaimable=False), guaranteed("owner", 4)]
    cluster = Scenario(node("n"), queues)
    cluster.start(pod("first", 3, queue="a", annotations=PROTECTED))

    assert cluster.apply(pod("second", 2, queue="b")).waiting == {"second": "QueueLimit"}
    assert list(cluster.delete("first").bindings) == ["second"]
    assert cluster.apply(pod("third", 3, queue="a", annotations=PROTECTED)).waiting == {"third": "QueueLimit"}


@pytest.mark.parametrize(("limit", "promised"), [({GPU: 4}, 1), ({"gpus/H100": 4}, 1), ({GPU: 8}, 2)])
def test_expected_starts_keep_to_a_queues_capability(limit, promised):
    hours = {"slotstream/time-limit": "2h"}
    blocker = running("blocker", 8, "n", annotations=hours | PROTECTED)
    cluster = Scenario(of_model("n", "H100"), blocker, queues=[{"name": "a", "capability": limit}])

    outcome = cluster.apply([pod(f"w{index}", 4, queue="a", annotations=hours) for index in range(2)])

    assert sum(bool(each.data.expected_start) for each in outcome.of(events.Waiting)) == promised


@pytest.mark.parametrize("card", [8, 12, 16, 80])
def test_a_pod_that_asks_for_gpu_memory_is_owed_what_that_is_worth_on_the_nodes(card):
    half = {"resources": {MEMORY: card // 2}}
    cluster = Scenario(share_node("n", 2, card), queue("a"), queue("b"))
    cluster.start([pod(f"a{index}", 0, queue="a", **half) for index in range(4)])

    assert len(cluster.apply(pod("b", 0, queue="b", **half)).victims) == 1


def test_a_waiting_time_slice_does_not_count_as_a_whole_gpu():
    cluster = Scenario(sliced_node("n", 1, 8), [queue(name) for name in "abc"], ones("a", "n"))
    cluster.apply(pod("modest", 1, queue="c", preemptionPolicy="Never"))

    assert state(cluster, "c").deserved["gpus"] == 1 / 8


def test_expected_starts_do_not_put_two_fractions_on_a_card_that_holds_one():
    hour = {"annotations": {"slotstream/time-limit": "1h"}}
    cluster = Scenario(share_node("n", 2, 16))
    cluster.start([pod(f"old{index}", 0, resources={MEMORY: 16}, **hour) for index in range(2)])

    outcome = cluster.apply([pod(f"w{index}", 0, resources={MEMORY: 10}, **hour) for index in range(3)])

    starts = sorted(each.data.expected_start[11:16] for each in outcome.of(events.Waiting))
    assert starts == ["09:00", "09:00", "10:00"]


@pytest.mark.parametrize("full", [False, True], ids=["placing", "reclaiming"])
def test_hierarchy_annotations_divide_the_gpus(full):
    queues = {"sci": ("root/sci", "1/3"), "dev": ("root/eng/dev", "1/1/9"), "ops": ("root/eng/ops", "1/1/9")}
    cluster = Scenario(node("n"))
    for name, (path, weights) in queues.items():
        made = queue(name)
        made["metadata"]["annotations"] = {
            "volcano.sh/hierarchy": path,
            "volcano.sh/hierarchy-weights": weights,
        }
        cluster.apply(made)
    cluster.apply(ones("dev", "n") if full else [])

    outcome = cluster.start([pod(f"{name}-{index}", queue=name) for name in queues for index in range(8)])
    bindings = cluster.delete(outcome.victims).bindings | outcome.bindings

    assert len([name for name in bindings if name.startswith("sci")]) == 6
