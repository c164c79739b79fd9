import pytest

from streams.messages import controls, events, frames
from tests.support.builders import (
    GPU,
    bound,
    gang,
    manifest,
    members,
    node,
    pod,
    pod_group,
    queue,
    terminating,
)
from tests.support.scenario import Scenario


def running(name, gpus, on, **options):
    return bound(pod(name, gpus, **options), on, "07:00")


def urgent(gpus=8, **options):
    return pod("urgent", gpus, priority=100, **options)


def budget(allowed, **labels):
    spec, status = {"selector": {"matchLabels": labels}}, {"disruptionsAllowed": allowed}
    return manifest("policy/v1", "PodDisruptionBudget", "keep", "ml", spec=spec, status=status)


def test_a_preemptor_is_placed_only_once_its_victim_has_gone():
    cluster = Scenario(node("a"), running("low", 8, "a"))

    decided = cluster.start(urgent())

    (event,) = decided.of(events.Preempted)
    assert (event.subject, event.data.beneficiary, event.data.reason) == ("ml/low", "ml/urgent", "Preempted")
    assert decided.bindings == {}
    assert decided.waiting == {"urgent": "WaitingForRelease"}
    assert decided.of(controls.PodsStatus)[0].pods[0].nominated_node == "a"
    assert cluster.apply(pod("sneak", 1)).bindings == {}
    assert cluster.delete("low").bindings == {"urgent": "a"}
    assert cluster.allocations()[0].outcome == "preempted"


def test_room_being_released_is_used_before_anyone_is_evicted():
    leaving = terminating(running("leaving", 8, "a"), "08:01")
    cluster = Scenario(node("a"), node("b"), leaving, running("low", 8, "b"))

    outcome = cluster.apply(urgent())

    assert (outcome.victims, outcome.waiting) == (set(), {"urgent": "WaitingForRelease"})
    assert cluster.advance("08:04").victims == set()
    # The pod is stuck, as on a dead node.
    assert cluster.advance("08:06").victims == {"low"}


def test_the_fewest_pods_are_evicted():
    small = [running(f"small-{index}", 1, "a") for index in range(8)]
    cluster = Scenario(
        node("a"), node("b"), small, running("big", 4, "b"), running("x", 2, "b"), running("y", 2, "b")
    )

    assert cluster.apply(urgent(4)).victims == {"big"}


def test_one_victim_that_frees_room_for_the_whole_gang_beats_two():
    halves = [running(name, 4, "a") for name in ("left", "right")]
    cluster = Scenario(node("a"), node("b"), halves, running("whole", 8, "b"))

    assert cluster.apply(gang("train", 2, 4, priority=100)).victims == {"whole"}


def test_nobody_is_evicted_unless_the_whole_gang_will_start():
    cluster = Scenario(node("a"), node("b"), running("low", 8, "a"), running("peer", 8, "b", priority=100))

    assert cluster.apply(gang("train", 2, 8, priority=100)).victims == set()


def test_surplus_goes_first_and_never_the_master():
    cluster = Scenario(node("a", 3), node("b", 1), pod_group("elastic", 2), running("single", 1, "b"))
    cluster.start(members("elastic", 1, role="master"), members("elastic", 2, role="worker"))

    (victim,) = cluster.apply(urgent(1)).victims

    assert victim.startswith("elastic-worker")


def test_a_gang_at_its_minimum_goes_whole_or_not_at_all():
    cluster = Scenario(node("a"), node("b"))
    cluster.start(gang("low", 2, 8))

    outcome = cluster.apply(urgent())

    assert outcome.victims == {"low-0", "low-1"}
    assert len(outcome.of(events.Preempted)) == 1


@pytest.mark.parametrize(
    "protection",
    [
        {"annotations": {"volcano.sh/preemptable": "false"}},
        {"annotations": {"volcano.sh/preemptable": "perhaps"}},
        {"labels": {"volcano.sh/preemptable": "false"}},
        {"annotations": {"karpenter.sh/do-not-disrupt": "true"}},
        {"namespace": "kube-system"},
        {"priorityClassName": "system-node-critical"},
        {"owner": ("DaemonSet", "agent")},
        {"schedulerName": "default-scheduler"},
        {"priority": 100},
    ],
    ids=str,
)
def test_protected_pods_are_not_evicted(protection):
    cluster = Scenario(node("a"), running("low", 8, "a", **protection))

    assert cluster.apply(urgent()).victims == set()


def test_one_protected_member_protects_its_gang():
    first, _ = gang("low", 2, 8)
    second = gang("low", 2, 8, annotations={"volcano.sh/preemptable": "false"})[1]
    cluster = Scenario(node("a"), node("b"), bound(first, "a"), bound(second, "b"))

    assert cluster.apply(urgent()).victims == set()


def test_a_pod_may_decline_to_preempt():
    cluster = Scenario(node("a"), running("low", 8, "a"))

    assert cluster.apply(urgent(preemptionPolicy="Never")).victims == set()


def test_a_victim_keeps_its_node_for_the_minimum_run_time():
    cluster = Scenario(node("a"), running("low", 8, "a"), minRunTime="2h")

    assert cluster.apply(urgent()).victims == set()
    assert cluster.advance("08:59").victims == set()
    assert cluster.advance("09:00").victims == {"low"}


def test_disruption_budgets_limit_how_many_go():
    served = [running(f"serve-{index}", 4, "a", labels={"app": "serve"}) for index in range(2)]
    cluster = Scenario(node("a"), served, budget(1, app="serve"))

    assert cluster.apply(urgent()).victims == set()
    assert cluster.apply(budget(2, app="serve")).victims == {"serve-0", "serve-1"}


def test_evictions_in_flight_count_against_a_budget():
    served = [running(f"serve-{index}", 4, "a", labels={"app": "serve"}) for index in range(2)]
    cluster = Scenario(node("a"), served, budget(1, app="serve"))

    assert len(cluster.apply(pod("one", 4, priority=9), pod("two", 4, priority=9)).victims) == 1


def test_a_refused_eviction_frees_the_nomination_and_another_victim_is_found():
    cluster = Scenario(node("a"), node("b"), running("x", 8, "a"), running("y", 8, "b"))
    first = cluster.apply(urgent())
    (name,) = first.victims

    refusal = frames.EvictResult(first.of(events.Preempted)[0].id, [frames.Refusal(f"uid-{name}", "429")])

    assert cluster.send(refusal).victims == {"x", "y"} - {name}


def test_a_more_important_job_takes_over_a_nomination_without_evicting():
    cluster = Scenario(node("a"), running("low", 8, "a"))
    cluster.start(pod("middle", 8, priority=50))

    assert cluster.apply(urgent()).victims == set()
    assert cluster.delete("low").bindings == {"urgent": "a"}


def test_a_queue_at_its_capability_makes_room_within_itself():
    capped = queue("q", capability={GPU: 4})
    cluster = Scenario(node("a"), capped, running("x", 2, "a", queue="q"), running("y", 2, "a", queue="q"))

    decided = cluster.start(urgent(2, queue="q"))

    (victim,) = decided.victims
    assert cluster.advance(5).bindings == {}
    assert cluster.delete(victim).bindings == {"urgent": "a"}


def test_equal_jobs_never_evict_each_other():
    """https://github.com/volcano-sh/volcano/issues/377"""
    cluster = Scenario(node("a", 6))
    first = cluster.start([pod(f"job-{index}") for index in range(12)])
    second = cluster.finish(set(first.bindings), time="08:10")

    assert len(first.bindings) == len(second.bindings) == 6
    assert not [event for event in cluster.events if isinstance(event, events.Preempted)]


@pytest.mark.parametrize("weight", [0, 10_000_000])
def test_queues_whose_shares_tie_never_evict_each_other(weight):
    """https://github.com/kubernetes-sigs/kueue/issues/6774"""
    cluster = Scenario(node("n"), queue("a", weight=weight), queue("b", weight=weight))
    cluster.start(pod("first", 8, queue="a"))

    rounds = [cluster.apply(pod("second", 8, queue="b")), *(cluster.advance(60) for _ in range(100))]

    assert not any(outcome.victims for outcome in rounds)


def borrowed_cluster(**lender):
    pods = [running(f"a-{index}", 2, "n", queue="a") for index in range(4)]
    return Scenario(node("n"), queue("a", **lender), queue("b"), pods)


def test_a_queue_reclaims_its_share_and_no_more():
    cluster = borrowed_cluster()

    decided = cluster.start([pod(f"b-{index}", 2, queue="b") for index in range(4)])

    assert len(decided.victims) == 2
    assert {event.data.reason for event in decided.of(events.Preempted)} == {"Reclaimed"}
    cluster.confirm(cluster.delete(decided.victims))
    assert (
        cluster.apply([pod(f"back-{index}", 2, queue="a", uid=f"b{index}") for index in range(2)]).victims
        == set()
    )


@pytest.mark.parametrize("lender", [{"reclaimable": False}, {"guarantee": {"resource": {GPU: 8}}}], ids=str)
def test_some_queues_give_nothing_back(lender):
    assert borrowed_cluster(**lender).apply(pod("b", 2, queue="b")).victims == set()


def test_priority_does_not_reach_across_queues():
    assert borrowed_cluster().apply(pod("b", 8, queue="b", priority=1000)).victims == set()


def test_reclaim_respects_the_share_of_a_whole_branch():
    tree = [queue("left"), queue("right"), queue("l1", parent="left"), queue("l2", parent="left")]
    held = [running("l1", 4, "n", queue="l1"), running("right", 4, "n", queue="right")]
    cluster = Scenario(node("n"), tree, held)

    assert cluster.apply(pod("l2", 2, queue="l2")).victims == {"l1"}


def test_shadow_mode_announces_an_eviction_once_and_waits_for_real_room():
    cluster = Scenario(node("a"), running("low", 8, "a"), mode="shadow")

    assert cluster.apply(urgent()).victims == {"low"}
    later = [cluster.advance("09:00"), cluster.apply(running("low", 8, "a", labels={"x": "y"}))]
    later += [cluster.delete("urgent"), cluster.apply(urgent(uid="again"))]
    assert not any(outcome.victims or outcome.bindings for outcome in later)
    assert cluster.finish("low").bindings == {"urgent": "a"}
    assert cluster.allocations()[0].outcome == "succeeded"


def priority_class(**fields):
    return manifest("scheduling.k8s.io/v1", "PriorityClass", "high", value=100, **fields)


@pytest.mark.parametrize(("policy", "victims"), [("Never", set()), ("PreemptLowerPriority", {"low"})])
def test_a_groups_class_says_whether_it_preempts(policy, victims):
    cluster = Scenario(node("a"), running("low", 8, "a"), priority_class(preemptionPolicy=policy))

    assert cluster.apply(pod_group("g", 1, priorityClassName="high"), members("g", 1, 8)).victims == victims


def test_a_group_that_is_protected_or_unknown_loses_no_member():
    protected = pod_group("g", 2)
    protected["metadata"]["annotations"]["volcano.sh/preemptable"] = "false"
    cluster = Scenario(node("a"), [bound(each, "a") for each in members("g", 2, 4)])

    assert cluster.apply(urgent(1)).victims == cluster.apply(protected).victims == set()
    assert cluster.apply(pod_group("g", 2)).victims == {"g-0", "g-1"}


def test_a_pod_does_not_preempt_at_a_siblings_priority():
    cluster = Scenario(node("a"), running("middle", 8, "a", priority=50))
    cluster.start(pod("step-1", 0, priority=100, owner=("Workflow", "w")))

    assert cluster.apply(pod("step-2", 8, priority=0, owner=("Workflow", "w"))).victims == set()


def test_one_lone_pod_goes_before_many_replicas():
    replicas = [running(f"r{index}", 1, "b", owner=("ReplicaSet", "r")) for index in range(9)]
    cluster = Scenario(node("a"), node("b", 9), running("lone", 8, "a"), replicas)

    assert cluster.apply(urgent()).victims == {"lone"}


def test_jobs_of_one_cycle_share_their_victims():
    held = [running("eight", 8, "a"), running("four", 4, "b"), running("keep", 4, "b", priority=9)]
    cluster = Scenario(node("a"), node("b"), held)

    assert cluster.start(pod("one", 4, priority=9), pod("two", 4, priority=9)).victims == {"eight"}
    assert cluster.delete("eight").bindings == {"one": "a", "two": "a"}


def test_a_job_is_not_placed_only_to_be_reclaimed():
    cluster = Scenario(node("n"), queue("a"), queue("b"))

    placed = cluster.apply(pod("big", 8, queue="a"), pod("small", 2, queue="b"))

    assert (placed.bindings, cluster.confirm(placed).victims) == ({"small": "n"}, set())


def test_a_refused_eviction_is_tried_again_whatever_happens_in_between():
    cluster = Scenario(node("a"), running("low", 8, "a"))
    (event,) = cluster.apply(urgent()).of(events.Preempted)
    cluster.send(frames.EvictResult(event.id, [frames.Refusal("uid-low", "429")]))

    assert cluster.apply(node("a", labels={"new": "label"})).victims == set()
    assert cluster.advance(60).victims == {"low"}


@pytest.mark.parametrize("idle", [node("idle", unschedulable=True), node("idle", labels={"model": "other"})])
def test_a_guarantee_is_reclaimed_although_useless_nodes_are_idle(idle):
    held = [running(f"a-{index}", 1, "n", queue="a") for index in range(8)]
    guaranteed = queue("b", guarantee={"resource": {GPU: 4}})
    cluster = Scenario(node("n", labels={"model": "best"}), idle, queue("a"), guaranteed, held)

    assert len(cluster.apply(pod("b", 4, queue="b", nodeSelector={"model": "best"})).victims) == 4


def test_a_sibling_reclaims_under_their_parents_capability():
    tree = [queue("p", capability={GPU: 4}), queue("a", parent="p"), queue("b", parent="p")]
    cluster = Scenario(node("n"), tree, [running(f"a-{index}", 1, "n", queue="a") for index in range(4)])

    assert len(cluster.apply(pod("b", 2, queue="b")).victims) == 2


def test_a_share_of_cpu_does_not_stop_a_reclaim_of_gpus():
    held = [running(f"a-{index}", 1, "n", cpu=2, queue="a") for index in range(8)]
    line = [pod(f"w-{index}", cpu=2, queue="a") for index in range(20)]
    cluster = Scenario(node("n"), queue("a"), queue("b"), held, line)

    assert len(cluster.apply(pod("b", 4, cpu=40, queue="b")).victims) == 4
