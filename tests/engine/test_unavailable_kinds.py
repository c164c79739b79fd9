"""A kind that cannot be read holds back the jobs that need it, and no others."""

import pytest

from streams.messages import frames
from tests.support.builders import bound, manifest, members, node, pod, pod_group, queue
from tests.support.scenario import Scenario
from tests.support.workloads import training_job, training_pods

TF_JOB, GROUP = "TFJob.kubeflow.org", "PodGroup.scheduling.volcano.sh"


def failing(kind, *manifests, **options):
    cluster = Scenario(node("a"), node("b"), *manifests, **options)
    cluster.confirm(cluster.first)
    cluster.unavailable = {kind: "the webhook is down"}
    return cluster


def recover(cluster, *manifests):
    cluster.unavailable = {}
    return cluster.apply(*manifests)


def test_only_the_kinds_own_jobs_wait_even_if_its_list_broke_off():
    cluster = failing(TF_JOB)
    cluster.send(frames.ListBegin(TF_JOB, "unfinished"))
    workers = training_pods("TFJob", 1)
    outcome = cluster.apply(workers, pod("plain", gpus=1))
    assert set(outcome.bindings) == {"plain"}
    [(name, reason)] = outcome.waiting.items()
    assert reason == "KindUnavailable"
    assert "tfjobs.kubeflow.org cannot be read: the webhook is down" in cluster.last_wait(name).message
    cluster.confirm(outcome)
    assert not cluster.restart().bindings

    cluster.apply(training_job("TFJob", 1))
    cluster.unavailable = {}
    assert len(cluster.send(*cluster.listing(TF_JOB)).bindings) == len(workers)


@pytest.mark.parametrize(
    ("kind", "placed"),
    [
        ("PersistentVolumeClaim", {"plain", "g-0"}),
        ("PodDisruptionBudget", {"plain", "g-0"}),
        (GROUP, {"plain"}),
        ("ResourceQuota", {"plain"}),
        ("Queue.scheduling.volcano.sh", set()),
    ],
)
def test_what_waits_for_each_kind(kind, placed):
    cluster = failing(kind)
    outcome = cluster.apply(pod("plain", gpus=1), pod_group("g", 1), members("g", 1))
    assert set(outcome.bindings) == placed
    cluster.confirm(outcome)
    assert set(recover(cluster).bindings) == {"plain", "g-0"} - placed


def test_a_pod_with_a_volume_claim_waits_for_the_storage_kinds():
    claimant = pod("claimant", gpus=1)
    claimant["spec"]["volumes"] = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
    assert failing("CSINode.storage.k8s.io").apply(claimant).waiting == {"claimant": "KindUnavailable"}


def test_an_extended_resource_waits_for_dra_only_if_a_class_provides_it():
    claims = "ResourceClaim.resource.k8s.io"
    assert failing(claims).apply(pod("plain", gpus=1)).bindings
    provider = manifest(
        "resource.k8s.io/v1", "DeviceClass", "gpu", spec={"extendedResourceName": "nvidia.com/gpu"}
    )
    assert failing(claims, provider).apply(pod("plain", gpus=1)).waiting == {"plain": "KindUnavailable"}


def test_nobody_is_evicted_while_disruption_budgets_are_unknown():
    cluster = failing("PodDisruptionBudget", pod("low", gpus=8), pod("lower", gpus=8))
    assert not cluster.apply(pod("urgent", gpus=8, priority=100)).victims
    assert len(recover(cluster).victims) == 1


def test_pods_of_an_unseen_group_are_spared_and_their_bill_is_corrected():
    cluster = failing(GROUP, queue("research"))
    cluster.apply(
        [bound(each, name, cluster.now) for each, name in zip(members("g", 2, 8), "ab", strict=True)]
    )
    cluster.advance(600)
    assert not cluster.apply(pod("urgent", gpus=8, priority=100)).victims
    cluster.delete("urgent")

    cluster.new_connector()
    cluster.unavailable = {}
    cluster.engine.apply(cluster.frame())
    assert GROUP in cluster.cluster.unavailable
    recover(cluster, pod_group("g", 2, queue="research"))
    assert [each.queue for each in cluster.allocations()] == ["research"] * 2
