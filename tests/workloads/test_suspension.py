import pytest

from streams.messages import controls, events, frames
from tests.support.builders import pod
from tests.support.scenario import Scenario
from tests.support.workloads import nodes, training_job, training_pods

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
