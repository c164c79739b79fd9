"""Each kind's gang, name and bill."""

import pytest

from streams.connector.execute.statuses import group_status
from streams.messages import controls, events
from tests.support.builders import (
    GPU,
    at,
    bound,
    finished,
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
from tests.support.workloads import (
    KUEUE,
    batch_job,
    job_set,
    job_set_pods,
    kueue_workload,
    lws_pod,
    nodes,
    owned,
    ray_cluster,
    ray_job,
    ray_pods,
    replicated_job,
    training_job,
    training_pods,
)


def native(version, **spec):
    group = manifest(f"scheduling.k8s.io/{version}", "PodGroup", "g", "ml", spec=spec)
    return [group, *(pod(f"p{index}", 8, schedulingGroup={"podGroupName": "g"}) for index in range(4))]


def four_nodes_worth():
    policy = {"gang": {"minCount": 4}}
    yield "native-1.37", native("v1beta1", schedulingPolicy=policy)
    yield "native-1.36", native("v1alpha2", schedulingPolicy=policy)
    spec = {"podGroups": [{"name": "all", "policy": policy}]}
    pods = [pod(f"p{index}", 8, workloadRef={"name": "w", "podGroup": "all"}) for index in range(4)]
    yield "native-1.35", [manifest("scheduling.k8s.io/v1alpha1", "Workload", "w", "ml", spec=spec), *pods]
    yield "JobSet", [job_set("set", replicated_job("w", 2, 2)), *job_set_pods("set", "w", 4)]
    yield "LeaderWorkerSet", [lws_pod(0, worker, size=4) for worker in range(4)]
    yield "RayCluster", [ray_cluster("ray", replicas=2, numOfHosts=2), *ray_pods("ray", 4)]
    yield "JAXJob", [training_job("JAXJob", 4), *training_pods("JAXJob", 4)]
    group = manifest("scheduling.run.ai/v2alpha2", "PodGroup", "pg-x", "ml", spec={"minMember": 4})
    yield "KAI", [group, *(pod(f"p{index}", 8, annotations={"pod-group-name": "pg-x"}) for index in range(4))]
    job = batch_job("sweep", 4, labels={f"{KUEUE}queue-name": "lab"})
    yield "Kueue", [job, kueue_workload(job, 4), *(owned(pod(f"p{index}", 8), job) for index in range(4))]


@pytest.mark.parametrize("objects", [pytest.param(objects, id=name) for name, objects in four_nodes_worth()])
def test_a_gang_starts_whole_or_not_at_all_without_our_annotations(objects):
    cluster = Scenario(nodes(3), objects)
    assert cluster.first.bindings == {}
    assert cluster.restart().bindings == {}

    assert len(cluster.apply(node("n3")).bindings) == sum(each["kind"] == "Pod" for each in objects)


def test_a_plain_job_and_a_basic_group_are_no_gangs():
    job = batch_job("sweep", 4, 4)
    pods = [owned(pod(f"p{index}", 8), job) for index in range(4)]
    assert len(Scenario(nodes(3), job, pods).first.bindings) == 3
    assert len(Scenario(nodes(3), native("v1beta1", schedulingPolicy={"basic": {}})).first.bindings) == 3


def test_pods_wait_for_the_object_that_tells_their_size():
    cluster = Scenario(nodes(4))
    cluster.versions = {"JobSet.jobset.x-k8s.io": "1"}
    assert cluster.apply(job_set_pods("set", "w", 4)).waiting == {"set": "PodGroupNotFound"}
    assert len(cluster.apply(job_set("set", replicated_job("w", 2, 2))).bindings) == 4


def test_each_stage_of_a_job_set_is_a_gang_of_its_own():
    later = replicated_job("w", 2, 2, dependsOn=[{"name": "fetch", "status": "Complete"}])
    cluster = Scenario(nodes(3), job_set("set", replicated_job("fetch", 1, 1), later))
    assert list(cluster.start(job_set_pods("set", "fetch", 1)).bindings) == ["set-fetch-0"]
    cluster.finish("set-fetch-0", time="08:10")

    assert cluster.apply(job_set_pods("set", "w", 4), time="08:11").bindings == {}
    assert len(cluster.apply(node("n3")).bindings) == 4


def test_four_leader_worker_groups_on_four_nodes_give_two_whole_ones_billed_as_one_workload():
    cluster = Scenario(nodes(4), [lws_pod(group, 0) for group in range(4)])
    assert cluster.first.bindings == {}

    started = cluster.start([lws_pod(group, 1) for group in range(4)])
    assert set(started.bindings) == {"llm-0", "llm-0-1", "llm-1", "llm-1-1"}
    bills = {(each.workload_kind, each.workload, *each.labels) for each in cluster.allocations()}
    assert bills == {("LeaderWorkerSet", "llm")}


def test_a_leader_that_must_be_ready_first_does_not_wait_for_its_workers():
    spec = {"startupPolicy": "LeaderReady"}
    declared = manifest("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", "llm", "ml", spec=spec)
    assert list(Scenario(nodes(2), declared, lws_pod(0, 0)).first.bindings) == ["llm-0"]


def test_a_ray_jobs_cluster_goes_by_the_jobs_name_and_survives_scaling_up():
    job = manifest("ray.io/v1", "RayJob", "tune", "ml")
    cluster = Scenario(nodes(2), job, owned(ray_cluster("tune-x7", replicas=2, minReplicas=2), job))
    cluster.start(ray_pods("tune-x7", 2))
    assert {(each.workload_kind, each.workload, each.job) for each in cluster.allocations()} == {
        ("RayJob", "tune", "tune")
    }

    cluster.apply(owned(ray_cluster("tune-x7", replicas=3, minReplicas=3), job), ray_pods("tune-x7", 3)[-1])
    assert cluster.job("tune").ready()


def spark(name, role, gpus=1, **options):
    labels = {"spark-role": role, "spark-app-selector": "spark-1", "sparkoperator.k8s.io/app-name": "etl"}
    return pod(name, gpus, labels=labels, **options)


def test_room_is_made_by_evicting_a_spark_executor_and_not_its_driver():
    cluster = Scenario(node("n", 4, cpu=48))
    cluster.start(spark("driver", "driver", 0, cpu=12))
    cluster.start([spark(f"exec-{n}", "executor", cpu=12, owner=("Pod", "driver")) for n in range(3)])
    assert {(each.workload_kind, each.job, *each.labels) for each in cluster.allocations()} == {
        ("SparkApplication", "etl")
    }

    (victim,) = cluster.apply(pod("urgent", cpu=8, priority=100), time="10:00").victims
    assert victim.startswith("exec-")


def test_a_pod_that_owns_others_of_its_job_leads_it():
    head, *others = gang("g", 3, size=1)
    cluster = Scenario(nodes(1), head, [owned(each, head) for each in others])
    assert [task.name for task in cluster.job("g").tasks.values() if task.is_leader] == ["g-0"]


def test_a_jobs_waves_are_one_run_and_each_starts_whole_even_the_smaller_last():
    job = batch_job("train", 4, 10)
    pods = [owned(each, job) for each in gang("train", 10, 8, size=4)]
    cluster = Scenario(nodes(4), job)
    cluster.finish(list(cluster.start(pods[:4]).bindings), time="09:00")
    cluster.start(pod("other", 8, priority=100))

    assert cluster.apply(pods[4:8], time="09:01").bindings == {}
    second = cluster.finish("other")
    cluster.confirm(second)
    cluster.finish(list(second.bindings), time="10:00")
    last = cluster.start(pods[8:], time="10:01")
    assert (len(second.bindings), len(last.bindings)) == (4, 2)
    cluster.finish(list(last.bindings), time="11:00")
    cluster.apply(
        batch_job("train", 4, 10, succeeded=10, conditions=[{"type": "Complete", "status": "True"}])
    )

    (end,) = [e.data for e in cluster.events if isinstance(e, events.Finished) and e.subject == "ml/train"]
    assert (end.outcome, end.pods, end.gpus) == ("succeeded", 4, 32)


def test_members_that_exit_with_zero_when_told_to_stop_do_not_count_for_the_next_start():
    first = members("train", 4, 2, owner=("Job", "train"))
    cluster = Scenario(node("n"), pod_group("train", 4), [bound(each, "n", "08:00") for each in first])
    cluster.advance("10:00")
    cluster.apply([finished(terminating(cluster.pod(f"train-{n}"), "10:00:30"), "10:00") for n in range(2)])
    cluster.delete([f"train-{n}" for n in range(4)])
    cluster.apply(bound(pod("other", 4, priority=100), "n", "10:00"))

    again = members("train", 4, 2, role="again", owner=("Job", "train"))
    assert cluster.apply(again, time="10:01").bindings == {}


def test_a_gang_is_submitted_with_the_gpus_of_all_its_pods():
    (submitted,) = Scenario(gang("train", 8, 8)[0]).first.of(events.Submitted)
    assert (submitted.data.pods, submitted.data.gpus) == (8, 64)


@pytest.mark.parametrize(
    ("labels", "billed"),
    [
        ({f"{KUEUE}local-queue-name": "lab", f"{KUEUE}cluster-queue-name": "research"}, "research"),
        ({f"{KUEUE}queue-name": "lab"}, "lab"),
        ({"kai.scheduler/queue": "vision"}, "vision"),
    ],
)
def test_pods_are_billed_by_the_queues_of_kueue_and_kai(labels, billed):
    cluster = Scenario(nodes(1), bound(pod("p", labels=labels), "n0", "08:00"), mode="observe")
    assert [each.queue for each in cluster.allocations()] == [billed]


def test_a_job_that_kueue_admits_neither_evicts_nor_is_evicted():
    job = batch_job("sweep", 1, labels={f"{KUEUE}queue-name": "lab"})
    cluster = Scenario(nodes(1), job, kueue_workload(job, 1))
    cluster.start(pod("low", 8, priority=-5))
    assert cluster.apply(owned(pod("p", 8, priority=5), job), time="09:00").victims == set()

    cluster.confirm(cluster.delete("low"))
    assert cluster.allocations()[-1].queue == "research"
    assert cluster.apply(pod("urgent", 8, priority=100), time="10:00").victims == set()


def test_kueues_labels_alone_do_not_protect_a_pod():
    cluster = Scenario(nodes(1))
    cluster.start(pod("p", 8, labels={f"{KUEUE}cluster-queue-name": "mine"}))
    assert cluster.apply(pod("urgent", 8, priority=100), time="10:00").victims == {"p"}


@pytest.mark.parametrize("name", ["research", "another"])
def test_our_queues_neither_limit_nor_lose_a_job_that_kueue_admits(name):
    job = batch_job("sweep", 1, labels={f"{KUEUE}queue-name": "lab"})
    cluster = Scenario(job, kueue_workload(job, 1), owned(pod("p", 8), job))
    cluster.apply(queue(name, capability={GPU: "1"}))

    assert cluster.apply(nodes(1)).bindings == {"p": "n0"}


@pytest.mark.parametrize(
    ("deployment", "status", "outcome"),
    [
        ("Complete", "SUCCEEDED", "succeeded"),
        ("Complete", "FAILED", "failed"),
        ("Failed", "RUNNING", "failed"),
        ("Complete", "STOPPED", "deleted"),
        ("Retrying", "FAILED", "deleted"),
    ],
)
def test_a_ray_job_ends_as_it_says_although_its_pods_are_deleted(deployment, status, outcome):
    job, cluster = ray_job("tune"), Scenario(nodes(1))
    pods = cluster.start(job, owned(ray_cluster("ray", replicas=1), job), ray_pods("ray", 1)).bindings
    cluster.apply(ray_job("tune", jobDeploymentStatus=deployment, jobStatus=status), time="09:00")
    assert [each.data.outcome for each in cluster.delete(set(pods)).of(events.Finished)] == [outcome]


@pytest.mark.parametrize(("condition", "outcome"), [("Completed", "succeeded"), ("Failed", "failed")])
def test_a_job_set_ends_as_it_says(condition, outcome):
    made, cluster = job_set("set", replicated_job("w", 2, 1)), Scenario(nodes(2))
    cluster.start(made, job_set_pods("set", "w", 2))
    cluster.finish("set-w-0", time="09:00")
    cluster.apply(made | {"status": {"conditions": [{"type": condition, "status": "True"}]}})
    assert [each.data.outcome for each in cluster.delete("set-w-1").of(events.Finished)] == [outcome]


@pytest.mark.parametrize(
    ("version", "name"), [("v1alpha2", "PodGroupScheduled"), ("v1beta1", "PodGroupInitiallyScheduled")]
)
def test_a_native_group_is_unschedulable_until_it_is_placed_and_then_stays_scheduled(version, name):
    group, *pods = native(version, schedulingPolicy={"gang": {"minCount": 4}})
    cluster = Scenario(nodes(3), group, pods)

    def conditions():
        cluster.advance(60)
        wanted = [each for each in cluster.controls if isinstance(each, controls.GroupStatus)][-1]
        group["status"] = group_status(group, wanted)
        return [(each["type"], each["status"], each["reason"]) for each in group["status"]["conditions"]]

    assert conditions() == [(name, "False", "Unschedulable")]
    cluster.start(node("n3"))
    assert conditions() == [(name, "True", "Scheduled")]
    cluster.delete("p0", "p1", "p2", "p3")
    assert conditions() == [(name, "True", "Scheduled")]


@pytest.mark.parametrize(
    ("workflow", "billed"),
    [("etl-x7k2p", ("Workflow", "etl-x7k2p")), (f"etl-{at('08:00') // 1000}", ("CronWorkflow", "etl"))],
)
def test_argos_steps_are_no_gang_and_one_workload(workflow, billed):
    owner = manifest("argoproj.io/v1alpha1", "Workflow", workflow, "ml")
    labels = {"workflows.argoproj.io/workflow": workflow, "team": "data"}
    cluster = Scenario(nodes(2))
    steps = [owned(pod(f"step-{index}", 8, labels=labels), owner) for index in range(3)]

    assert len(cluster.start(steps).bindings) == 2
    assert {(each.workload_kind, each.workload) for each in cluster.allocations()} == {billed}
    assert [each.labels for each in cluster.allocations()] == [["team=data"]] * 2


@pytest.mark.parametrize(("limit", "gpus"), [("8", 16), ("many", 0)])
def test_a_ray_cluster_is_submitted_with_the_gpus_of_its_templates_if_they_can_be_read(limit, gpus):
    template = {"spec": {"containers": [{"name": "main", "resources": {"limits": {GPU: limit}}}]}}
    cluster = Scenario(ray_cluster("ray", replicas=2, template=template), ray_pods("ray", 0))
    assert [each.data.gpus for each in cluster.first.of(events.Submitted)] == [gpus]
