"""Beside Volcano's controller."""

import pytest

from streams.messages import controls, events
from tests.support.builders import finished, manifest, members, node, pod, pod_group, terminating
from tests.support.scenario import Scenario
from tests.support.workloads import nodes, owned

REPLICA_SET = manifest("apps/v1", "ReplicaSet", "web-5d8f", "ml")
GROUP = f"podgroup-{REPLICA_SET['metadata']['uid']}"


def replicas(count, **annotations):
    options = {
        "labels": {"pod-template-hash": "5d8f"},
        "annotations": annotations,
        "schedulerName": "volcano",
    }
    return [owned(pod(f"web-{index}", 8, **options), REPLICA_SET) for index in range(count)]


def beside_volcano(*manifests):
    cluster = Scenario(*manifests, schedulerNames=["slotstream", "volcano"])
    cluster.versions = {"PodGroup.scheduling.volcano.sh": "1"}
    return cluster


def phases(cluster):
    return [each.phase for each in cluster.controls if isinstance(each, controls.GroupStatus)]


def test_a_deployment_waits_for_its_late_podgroup_and_is_one_job_of_its_own_name():
    cluster = beside_volcano(nodes(4))
    cluster.apply(replicas(6))
    cluster.apply(owned(pod_group(GROUP, 6), REPLICA_SET), time="08:00:01")
    cluster.apply(replicas(6, **{"scheduling.k8s.io/group-name": GROUP}))
    cluster.advance(120)
    assert not any(isinstance(each, events.Placed) for each in cluster.events)

    assert len(cluster.apply(node("n4"), node("n5")).bindings) == 6
    assert {(each.subject, each.data.job_uid) for each in cluster.events} == {("ml/web", "uid-web-0")}


def test_without_the_controller_pods_wait_only_briefly():
    cluster = beside_volcano(nodes(1))
    assert cluster.apply(replicas(1)).bindings == {}
    assert cluster.advance(5).bindings == {"web-0": "n0"}


def test_groups_that_old_replica_sets_left_behind_hold_no_quota():
    hard = {"hard": {"requests.nvidia.com/gpu": "8"}}
    quota = manifest("v1", "ResourceQuota", "gpus", "ml", spec=hard)
    stale = pod_group("old", 1, minResources={"nvidia.com/gpu": "8"}) | {"status": {"phase": "Inqueue"}}
    cluster = Scenario(nodes(1), quota, owned(stale, REPLICA_SET))

    cluster.apply(pod_group("new", 1, minResources={"nvidia.com/gpu": "8"}))
    assert [(job.name, job.admitted) for job in cluster.cluster.jobs.values()] == [("new", True)]


def test_a_volcano_job_goes_by_its_own_name():
    job = manifest("batch.volcano.sh/v1alpha1", "Job", "ve", "ml", uid="317794ee")
    cluster = Scenario(nodes(1), owned(pod_group("ve-317794ee", 1), job))
    cluster.start([owned(each, job) for each in members("ve-317794ee", 1)])

    assert {each.subject for each in cluster.events} == {"ml/ve"}
    assert [(each.job, each.workload_kind) for each in cluster.allocations()] == [("ve", "VolcanoJob")]


def test_a_gang_whose_lost_member_cannot_be_replaced_has_the_phase_unknown():
    cluster = Scenario(nodes(2), pod_group("g", 2))
    cluster.start(members("g", 2, 8))
    lost = cluster.pod("g-1")
    cluster.delete(lost, node(lost["spec"]["nodeName"]))
    cluster.apply(members("g", 3, 8)[2])

    assert phases(cluster)[-1] == "Unknown"


def test_a_preempted_gang_is_never_completed():
    cluster = Scenario(nodes(2), pod_group("g", 2))
    cluster.start(members("g", 2, 8))
    cluster.start(pod("urgent", 8, priority=100), time="09:00")
    cluster.apply(
        [finished(terminating(cluster.pod(n), "09:00:30"), "09:00", "Failed") for n in ("g-0", "g-1")]
    )
    cluster.delete("g-0", "g-1")

    assert set(phases(cluster)) == {"Running", "Inqueue"}


def test_surplus_pods_are_placed_in_the_order_of_their_index():
    pods = members("g", 5, 8)
    for index, each in enumerate(pods):
        each["metadata"]["annotations"]["volcano.sh/task-index"] = str(index)
    cluster = Scenario(pod_group("g", 2))
    for each in reversed(pods):
        cluster.apply(each, time=cluster.now + 1000)

    assert set(cluster.apply(nodes(3)).bindings) == {"g-0", "g-1", "g-2"}


def hyper_node(name, tier, member_type, selector, **spec):
    spec = {"tier": tier, "members": [{"type": member_type, "selector": each} for each in selector], **spec}
    return manifest("topology.volcano.sh/v1alpha1", "HyperNode", name, spec=spec)


TREE = [
    hyper_node("s0", 1, "Node", [{"exactMatch": {"name": name}} for name in ("n0", "n1")], tierName="leaf"),
    hyper_node("s1", 1, "Node", [{"regexMatch": {"pattern": "^n[23]$"}}], tierName="leaf"),
    hyper_node("s2", 2, "HyperNode", [{"exactMatch": {"name": name}} for name in ("s0", "s1")]),
]


@pytest.mark.parametrize(
    ("free", "limit", "expected"),
    [
        ("123", {"highestTierAllowed": 1}, "23"),
        ("123", {"highestTierAllowed": 2}, "23"),
        ("12", {"highestTierAllowed": 1}, ""),
        ("12", {"highestTierName": "leaf"}, ""),
        ("12", {"highestTierAllowed": 2}, "12"),
        ("12", {"highestTierAllowed": 1, "mode": "soft"}, "12"),
        ("19", {"highestTierAllowed": 2}, ""),
    ],
)
def test_a_gang_lies_under_one_hyper_node_of_an_allowed_tier(free, limit, expected):
    cluster = Scenario([node(f"n{each}") for each in free], pod_group("g", 2, networkTopology=limit))
    cluster.apply(TREE)

    assert sorted(cluster.apply(members("g", 2, 8)).bindings.values()) == [f"n{each}" for each in expected]


def test_a_hard_topology_waits_until_there_are_hyper_nodes():
    cluster = Scenario(
        nodes(2), pod_group("g", 2, networkTopology={"highestTierAllowed": 1}), members("g", 2, 8)
    )
    assert cluster.first.waiting == {"g": "Unsupported"}
    assert len(cluster.apply(TREE).bindings) == 2


@pytest.mark.parametrize(
    ("free", "minimum", "expected"),
    [
        ("0123", 4, [["n0", "n1"], ["n2", "n3"]]),
        ("0123", 2, [["n0", "n1"], ["n2", "n3"]]),
        ("123", 2, [["n2", "n3"]]),
        ("123", 4, []),
        ("12", 2, []),
    ],
)
def test_each_subgroup_is_placed_whole_under_one_hyper_node(free, minimum, expected):
    policy = {"name": "part", "matchLabelKeys": ["part"], "subGroupSize": 2, "minSubGroups": minimum // 2}
    policy["networkTopology"] = {"highestTierAllowed": 1}
    group = pod_group("g", minimum, networkTopology={"highestTierAllowed": 2}, subGroupPolicy=[policy])
    pods = members("g", 4, 8)
    for index, each in enumerate(pods):
        each["metadata"]["labels"]["part"] = str(index % 2)

    placed = Scenario([node(f"n{each}") for each in free], pods, group, TREE).first.bindings
    parts = [
        sorted(placed[name] for name in part if name in placed) for part in (("g-0", "g-2"), ("g-1", "g-3"))
    ]
    assert sorted(filter(None, parts)) == expected


def test_a_deployment_that_got_over_a_preemption_does_not_end_as_preempted():
    def replica(name):
        return pod(name, 8, owner=("ReplicaSet", "web"))

    cluster = Scenario(nodes(2))
    cluster.start(replica("a"), replica("b"))
    (victim,) = cluster.start(pod("urgent", 8, priority=100), time="09:00").victims
    cluster.confirm(cluster.delete(victim, time="09:01"))
    cluster.finish("urgent", time="10:00")
    cluster.start(replica("c"))

    ended = cluster.delete({"a", "b", "c"} - {victim}, time="11:00").of(events.Finished)
    assert [each.data.outcome for each in ended] == ["deleted"]
