"""Gangs whose head makes the other pods once it runs."""

import pytest

from streams.messages import events
from tests.support.builders import GPU, manifest, members, node, pod, pod_group, queue
from tests.support.scenario import Scenario
from tests.support.workloads import LWS, job_set, job_set_pods, lws_pod, nodes, replicated_job


def spark(name, role, gpus=1, **options):
    marks = {"scheduling.k8s.io/group-name": name}
    return pod(f"{name}-{role}", gpus, labels={"spark-role": role}, annotations=marks, **options)


def leader(group, **options):
    return lws_pod(group, 0, annotations={f"{LWS}exclusive-topology": "rack"}, **options)


def test_two_spark_jobs_that_each_need_the_whole_queue_run_one_after_the_other():
    groups = [pod_group(name, 1, queue="etl", minResources={GPU: "2"}) for name in "ab"]
    cluster = Scenario(nodes(1), queue("etl", capability={GPU: "2"}))
    assert list(cluster.start(groups, spark("a", "driver"), spark("b", "driver")).bindings) == ["a-driver"]
    assert list(cluster.start(spark("a", "executor"), time="08:01").bindings) == ["a-executor"]

    assert list(cluster.finish("a-driver", "a-executor", time="09:00").bindings) == ["b-driver"]


def test_only_as_many_leaders_start_as_have_room_for_their_workers():
    cluster = Scenario(nodes(4))
    assert set(cluster.start([leader(group) for group in range(4)]).bindings) == {"llm-0", "llm-1"}
    assert cluster.apply(pod("other", 8)).bindings == {}

    workers = [lws_pod(group, 1) for group in range(2)]
    assert set(cluster.apply(workers, time="08:01").bindings) == {"llm-0-1", "llm-1-1"}


def test_room_is_held_for_a_heads_workers_only_until_the_gang_timeout():
    cluster = Scenario(nodes(2), gangTimeout="5m")
    cluster.start(leader(0))
    assert cluster.apply(pod("other", 8), time="08:04").bindings == {}
    assert list(cluster.advance("08:05").bindings) == ["other"]


def test_cpu_that_is_held_for_a_heads_workers_shields_no_gpus_from_preemption():
    cluster = Scenario(node("n"), queue("etl"))
    cluster.start(pod_group("a", 1, queue="etl", minResources={"cpu": "3"}), spark("a", "driver", 0, cpu=1))
    cluster.start(pod("low", 8))

    assert cluster.apply(pod("urgent", 8, priority=9)).victims == {"low"}


def test_a_head_starts_if_its_workers_could_preempt():
    cluster = Scenario(node("n", 2), pod_group("a", 1, minResources={GPU: "2"}))
    cluster.start(pod("low", 2))
    assert list(cluster.start(spark("a", "driver", 0, priority=9), time="09:00").bindings) == ["a-driver"]


def test_real_pods_outrank_a_stale_minimum_of_resources():
    stale = pod_group("g", 2, queue="etl", minResources={GPU: "64"})
    assert (
        len(Scenario(nodes(1), queue("etl", capability={GPU: "8"}), stale, members("g", 2)).first.bindings)
        == 2
    )


def test_executors_do_not_evict_on_the_strength_of_their_drivers_priority():
    cluster = Scenario(node("n", 1), pod_group("a", 1))
    cluster.start(pod("serving", priority=50), spark("a", "driver", 0, priority=100))
    assert cluster.apply(spark("a", "executor", priority=0), time="10:00").victims == set()


def test_a_resource_that_no_node_advertises_does_not_hold_a_head_back():
    group = pod_group("a", 1, minResources={GPU: "2", "nvidia.com/gpumem": "8000", "pods": "2"})
    assert list(Scenario(nodes(1), group, spark("a", "driver")).first.bindings) == ["a-driver"]


@pytest.mark.parametrize(("priority", "placed"), [(0, ["small"]), (9, ["large"])])
def test_a_queues_capability_is_held_for_a_heads_workers_unless_a_job_outranks_it(priority, placed):
    group = pod_group("a", 1, queue="etl", minResources={GPU: "3"})
    cluster = Scenario(nodes(2), queue("etl", capability={GPU: "4"}))
    cluster.start(group, spark("a", "driver"))
    labels = {"slotstream/queue": "etl"}
    pods = [pod("large", 3, labels=labels, priority=priority), pod("small", 1, labels=labels)]
    assert list(cluster.start(pods).bindings) == placed


def test_capability_is_given_back_if_the_workers_do_not_come():
    group = pod_group("a", 1, queue="etl", minResources={GPU: "3"})
    cluster = Scenario(nodes(2), queue("etl", capability={GPU: "4"}), gangTimeout="5m")
    cluster.start(group, spark("a", "driver"))
    assert cluster.apply(pod("large", 3, labels={"slotstream/queue": "etl"})).waiting == {
        "large": "QueueLimit"
    }
    assert "holds for the workers of a" in cluster.last_wait("large").message
    assert list(cluster.advance("08:05").bindings) == ["large"]


def leader_worker_set(**spec):
    template = {"spec": {"containers": [{"name": "main", "resources": {"limits": {GPU: "8"}}}], **spec}}
    spec = {"startupPolicy": "LeaderReady", "leaderWorkerTemplate": {"workerTemplate": template}}
    return manifest("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", "llm", "ml", spec=spec)


def test_room_is_counted_and_held_only_on_nodes_that_the_workers_can_use():
    pool = {"pool": "serving"}
    cluster = Scenario(nodes(2), node("s0", labels=pool), leader_worker_set(nodeSelector=pool))
    assert cluster.apply(lws_pod(0, 0, size=3, gpus=0)).bindings == {}

    cluster.apply(node("s1", labels=pool))
    cluster.confirm(cluster.advance(10))
    assert cluster.pod("llm-0")["spec"]["nodeName"]
    assert set(cluster.apply([pod(f"p{index}", 8) for index in range(3)]).bindings.values()) == {"n0", "n1"}


def test_scattered_gpus_are_no_room_for_a_worker():
    assert Scenario(nodes(4, gpus=4), leader_worker_set(), lws_pod(0, 0, gpus=0)).first.bindings == {}


def test_a_group_is_submitted_with_the_workers_that_its_leader_will_make():
    (event,) = Scenario(nodes(2), leader_worker_set(), lws_pod(0, 0, size=3, gpus=0)).first.of(
        events.Submitted
    )
    assert (event.data.pods, event.data.gpus) == (3, 16)


def exclusive_job_set(name, replicas):
    made = job_set(name, replicated_job("w", replicas, 2))
    made["metadata"]["annotations"] = {"alpha.jobset.sigs.k8s.io/exclusive-topology": "rack"}
    return made


@pytest.mark.parametrize("replicas", [1, 2])
def test_job_sets_whose_first_pods_must_be_bound_first_run_one_after_the_other(replicas):
    a, b = (job_set_pods(name, "w", 2 * replicas) for name in "ab")
    cluster = Scenario(nodes(2 * replicas), [exclusive_job_set(name, replicas) for name in "ab"])
    firsts = cluster.start(a[:replicas], b[:replicas]).bindings
    assert set(firsts) == {f"a-w-{index}" for index in range(replicas)}
    assert cluster.apply(pod("other", 8)).bindings == {}
    cluster.delete("other")
    followers = cluster.start(a[replicas:]).bindings
    assert len(followers) == replicas

    after = cluster.finish(*firsts, *followers, time="08:02")
    assert set(after.bindings) == {f"b-w-{index}" for index in range(replicas)}
