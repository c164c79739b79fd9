"""Pods as each operator makes them, through the real engine."""

import pytest

from streams.messages import events
from tests.support.builders import bound, manifest, node
from tests.support.scenario import Scenario
from tests.support.training import (
    job,
    job_set_pods,
    kubeflow_pods,
    pod_group,
    replica_specs,
    template,
    volcano_group_name,
    volcano_job_pods,
    with_uids,
)

KINDS = {
    "pytorch": {"kind": "pytorch", "roles": {"Master": 1, "Worker": 2}},
    "tensorflow": {"kind": "tensorflow", "roles": {"Chief": 1, "PS": 1, "Worker": 2}},
    "mpi-v1": {"kind": "mpi", "roles": {"Launcher": 1, "Worker": 3}, "mpi_version": "v1"},
    "mpi-v2beta1": {"kind": "mpi", "roles": {"Launcher": 1, "Worker": 3}},
}
GANG_SCHEDULERS = pytest.mark.parametrize("gang_scheduler", [None, "volcano", "scheduler-plugins"])


def by_hand(made):
    """Without what `slotstream job` adds, but for the scheduler's name and the user."""
    del made["spec"]["runPolicy"]["schedulingPolicy"]
    for each in replica_specs(made).values():
        each["template"]["metadata"]["annotations"] = {"slotstream/user": "ann"}
    return made


def names(pods):
    return {pod["metadata"]["name"] for pod in pods}


def assert_one_bill(cluster, workload_kind, gpu_hours):
    rows = cluster.allocations()
    assert {(row.workload, row.workload_kind, row.user) for row in rows} == {("tune", workload_kind, "ann")}
    [ending] = [event.data for event in cluster.events if isinstance(event, events.Finished)]
    assert {row.job_uid for row in rows} == {ending.job_uid}
    assert cluster.gpu_hours() == ending.gpu_hours == gpu_hours


@GANG_SCHEDULERS
@pytest.mark.parametrize("source", ["generated", "generated, job not watched", "by hand"])
@pytest.mark.parametrize("kind", KINDS)
def test_a_kubeflow_job_is_placed_whole_or_not_at_all_and_billed_once(kind, source, gang_scheduler):
    made = job(**KINDS[kind], gpus=8, user="ann")
    [made] = with_uids([by_hand(made) if source == "by hand" else made])
    *early, last = pods = with_uids(kubeflow_pods(made, gang_scheduler))
    declared = [] if "not watched" in source else [made]
    declared += with_uids([pod_group(made, gang_scheduler)]) if gang_scheduler else []
    cluster = Scenario(node("a"), node("b"), *declared)

    assert cluster.apply(early).bindings == {}
    assert cluster.apply(last).bindings == {}
    placed = cluster.start(node("c"), time="09:00")

    assert (len(placed.of(events.Placed)), set(placed.bindings)) == (1, names(pods))
    cluster.finish(names(pods), time="11:00")
    assert_one_bill(cluster, made["kind"], 24 * 2)
    assert {row.role for row in cluster.allocations()} == {role.lower() for role in KINDS[kind]["roles"]}


@GANG_SCHEDULERS
@pytest.mark.parametrize("source", ["generated", "by hand"])
def test_a_launcher_that_waits_for_its_workers_does_not_deadlock_them(source, gang_scheduler):
    waits = {"launcherCreationPolicy": "WaitForWorkersReady"}
    made = job("mpi", {"Launcher": 1, "Worker": 2}, 8, user="ann", options=waits)
    [made] = with_uids([by_hand(made) if source == "by hand" else made])
    launcher, first, second = with_uids(kubeflow_pods(made, gang_scheduler))
    group = with_uids([pod_group(made, gang_scheduler)]) if gang_scheduler else []
    cluster = Scenario(node("a"), node("b"), made, *group)

    assert cluster.apply(first).bindings == {}
    assert set(cluster.start(second).bindings) == names([first, second])
    # Workers may pull their image for longer than a short gang is tolerated.
    assert cluster.advance("08:30").victims == set()
    assert set(cluster.start(launcher).bindings) == names([launcher])

    cluster.finish(names([launcher, first, second]), time="09:00")
    assert_one_bill(cluster, "MPIJob", 16)


def test_an_elastic_job_starts_with_its_fewest_workers_and_grows():
    [made] = with_uids(
        [job("pytorch", {"Worker": 3}, 8, options={"elasticPolicy": {"minReplicas": 2, "maxReplicas": 3}})]
    )
    cluster = Scenario(node("a"), made)
    assert cluster.apply(with_uids(kubeflow_pods(made))).bindings == {}
    assert len(cluster.start(node("b")).bindings) == 2
    assert len(cluster.start(node("c")).bindings) == 1


def other_operators_pods(kind, with_group):
    pod_template = template("node", 8) | {"metadata": {"annotations": {"slotstream/user": "ann"}}}
    pod_template["spec"]["schedulerName"] = "slotstream"
    if kind == "VolcanoJob":
        tasks = [{"name": "worker", "replicas": 2, "template": pod_template}]
        made = manifest("batch.volcano.sh/v1alpha1", "Job", "tune", "default", spec={"tasks": tasks})
        return volcano_job_pods(made), [pod_group(made, "volcano", volcano_group_name(made), 2)]
    made = manifest("jobset.x-k8s.io/v1alpha2", "JobSet", "tune", "default", spec={})
    marks = {"scheduling.k8s.io/group-name": "tune"} if with_group else {}
    pods = job_set_pods(made, "node" if kind == "TrainJob" else "workers", 2, pod_template, marks)
    return pods, [pod_group(made, "volcano", min_member=2)] if with_group else []


@pytest.mark.parametrize("kind", ["TrainJob", "JobSet", "VolcanoJob"])
def test_other_operators_pods_are_one_gang_under_their_pod_group(kind):
    pods, group = map(with_uids, other_operators_pods(kind, with_group=True))
    cluster = Scenario(node("a"), *group)
    assert cluster.apply(pods).bindings == {}
    assert set(cluster.start(node("b")).bindings) == names(pods)
    cluster.finish(names(pods), time="09:00")
    assert_one_bill(cluster, kind, 16)


@pytest.mark.parametrize("kind", ["TrainJob", "JobSet"])
def test_a_job_sets_pods_are_billed_to_one_job_without_a_pod_group(kind):
    pods = with_uids(other_operators_pods(kind, with_group=False)[0])
    cluster = Scenario(node("a", 16), *(bound(pod, "a", "08:00") for pod in pods), mode="observe")
    cluster.finish(names(pods), time="09:00")
    assert_one_bill(cluster, kind, 16)
