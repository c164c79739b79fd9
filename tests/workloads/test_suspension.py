import pytest

from streams.messages import controls, events, frames
from tests.support.builders import manifest, pod
from tests.support.scenario import Scenario
from tests.support.workloads import (
    job_set,
    job_set_pods,
    nodes,
    owned,
    ray_cluster,
    ray_job,
    ray_pods,
    replicated_job,
    training_job,
    training_pods,
)

OURS = {"slotstream/suspended": "Preempted for ml/urgent"}
SUSPENDED = [{"type": "Suspended", "status": "True"}]


def running(kind, restart_policy="OnFailure"):
    cluster = Scenario(nodes(2), training_job(kind, 2, restart_policy))
    cluster.start(training_pods(kind, 2))
    return cluster


@pytest.mark.parametrize(
    ("kind", "restart_policy", "suspends"),
    [("TFJob", "OnFailure", True), ("PyTorchJob", "Never", True), ("PyTorchJob", "OnFailure", False)],
)
def test_a_job_is_suspended_only_if_an_evicted_pod_would_fail_it(kind, restart_policy, suspends):
    outcome = running(kind, restart_policy).apply(pod("urgent", 8, priority=100), time="09:00")

    (eviction,) = outcome.of(events.Preempted)
    assert outcome.victims == {"train-0", "train-1"}
    expected = events.Suspension(f"{kind}.kubeflow.org", "train", f"{kind.lower()}-ml-train")
    assert eviction.data.suspend == (expected if suspends else None)


def test_a_job_is_resumed_once_its_pods_are_gone_also_after_a_restart():
    cluster = running("TFJob")
    cluster.apply(training_job("TFJob", 2, suspend=True, annotations=OURS, conditions=SUSPENDED))
    cluster.delete("train-0")
    cluster.restart()
    assert not any(isinstance(each, controls.ResumeJob) for each in cluster.controls)

    (resume,) = cluster.delete("train-1").of(controls.ResumeJob)
    assert (resume.namespace, resume.job.name) == ("ml", "train")
    assert [len(cluster.advance(seconds).of(controls.ResumeJob)) for seconds in (1, 30)] == [0, 1]


def test_a_job_that_its_user_has_suspended_stays_so():
    cluster = Scenario(training_job("TFJob", 2, suspend=True, conditions=SUSPENDED))
    cluster.advance(60)
    assert not any(isinstance(each, controls.ResumeJob) for each in cluster.controls)


def test_without_the_right_to_suspend_it_a_job_is_left_alone_and_says_why():
    cluster = running("TFJob")
    (update,) = cluster.send(frames.Synced(None, ["TFJob.kubeflow.org"])).of(events.Updated)

    assert "may not patch tfjobs.kubeflow.org" in update.data.spared_because
    assert cluster.apply(pod("urgent", 8, priority=100), time="09:00").victims == set()


def job_sets(*, in_train_job):
    made = job_set("set", replicated_job("node", 1, 2))
    train_job = manifest("trainer.kubeflow.org/v1alpha1", "TrainJob", "set", "ml", spec={})
    pods = job_set_pods("set", "node", 2)
    return [train_job, owned(made, train_job), *pods] if in_train_job else [made, *pods]


def ray(**options):
    job = ray_job("tune", **options)
    return [job, owned(ray_cluster("ray", replicas=2, minReplicas=2), job), *ray_pods("ray", 2)]


@pytest.mark.parametrize(
    ("objects", "kind", "status"),
    [
        (job_sets(in_train_job=False), "JobSet.jobset.x-k8s.io", {"conditions": SUSPENDED}),
        (job_sets(in_train_job=True), "TrainJob.trainer.kubeflow.org", {"conditions": SUSPENDED}),
        (ray(), "RayJob.ray.io", {"jobDeploymentStatus": "Suspended"}),
    ],
)
def test_the_top_object_is_suspended_and_resumed_once_its_operator_has_said_so(objects, kind, status):
    top, cluster = objects[0], Scenario(nodes(2))
    pods = set(cluster.start(objects).bindings)
    outcome = cluster.apply(pod("urgent", 8, priority=100), time="09:00")
    (eviction,) = outcome.of(events.Preempted)
    assert outcome.victims == pods
    assert eviction.data.suspend == events.Suspension(kind, top["metadata"]["name"], top["metadata"]["uid"])

    marked = top | {
        "metadata": top["metadata"] | {"annotations": OURS},
        "spec": top["spec"] | {"suspend": True},
    }
    cluster.apply(marked)
    assert cluster.delete(pods).of(controls.ResumeJob) == []
    (resume,) = cluster.apply(marked | {"status": status}).of(controls.ResumeJob)
    assert resume.job == eviction.data.suspend


def test_a_ray_job_that_kuberay_would_not_suspend_is_left_alone():
    cluster = Scenario(nodes(2))
    cluster.start(ray(shuts_down=False))
    assert cluster.apply(pod("urgent", 8, priority=100), time="09:00").victims == set()
    assert "shutdownAfterJobFinishes" in cluster.job("tune").spared_because


def test_pods_that_an_ended_job_has_left_are_evicted_since_its_operator_would_ignore_a_suspension():
    cluster = running("TFJob")
    cluster.apply(training_job("TFJob", 2, conditions=[{"type": "Succeeded", "status": "True"}]))
    outcome = cluster.start(pod("urgent", 8, priority=100), time="09:00")
    assert [each.data.suspend for each in outcome.of(events.Preempted)] == [None]

    cluster.delete(outcome.victims)
    assert {each.outcome for each in cluster.allocations()} == {"deleted"}
