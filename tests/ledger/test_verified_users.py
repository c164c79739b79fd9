"""An allocation's user is verified only where the evidence supports it."""

import pytest

from streams.kube.submitters import BINDING
from tests.support.builders import bound, gang, manifest, node, pod, stamp
from tests.support.scenario import Scenario
from tests.support.submitters import POLICY, binding

ANN = {"slotstream/user": "ann"}


def observed(*manifests):
    return Scenario(node("n"), *manifests, mode="observe", start="08:00")


def verified(cluster):
    return {each.pod: each.verified for each in cluster.allocations()}


@pytest.mark.parametrize(
    ("objects", "names", "created", "expected"),
    [
        ([POLICY, binding()], ANN, "09:00", True),
        ([POLICY, binding()], {}, "09:00", False),
        ([POLICY, binding()], ANN, "07:00", False),
        ([POLICY, binding()], ANN, "08:00:02", False),
        ([POLICY, binding("Warn")], ANN, "09:00", False),
        ([POLICY, binding(generation=2)], ANN, "09:00", False),
        ([POLICY, binding(keys="example.com/owner")], ANN, "09:00", False),
        ([POLICY, binding(exempt="ml")], ANN, "09:00", False),
        ([binding()], ANN, "09:00", False),
        ([], ANN, "09:00", False),
        ([manifest("v1", "Namespace", "ml", labels={"slotstream/user": "bo"})], ANN, "07:00", True),
    ],
)
def test_what_verifies_a_user(objects, names, created, expected):
    cluster, made = observed(*objects), bound(pod("train", annotations=names), "n", "09:00")
    made["metadata"]["creationTimestamp"] = stamp(created)
    cluster.apply(made, time="09:00")
    assert verified(cluster) == {"train": expected}


def test_the_evidence_outlives_a_restart_and_counts_only_while_it_is_seen():
    cluster = observed(POLICY, binding())
    cluster.restart()
    cluster.apply(bound(pod("under", annotations=ANN), "n"), time="09:00")
    cluster.unavailable[BINDING] = "no answer"
    cluster.apply(bound(pod("blind", annotations=ANN), "n"), time="10:00")
    cluster.unavailable.clear()
    cluster.delete(binding(), time="11:00")
    cluster.apply(bound(pod("after", annotations=ANN), "n"), time="12:00")
    cluster.finish("under", time="13:00")
    assert verified(cluster) == {"under": True, "blind": False, "after": False}


def test_a_new_pod_of_a_job_that_is_older_than_the_policy_is_not_verified():
    first, second = (bound(each, "n") for each in gang("train", 2, annotations=ANN))
    cluster = observed(first)
    cluster.apply(POLICY, binding(), time="09:00")
    cluster.apply(second, time="10:00")
    assert verified(cluster) == {"train-0": False, "train-1": False}


def test_a_namespace_that_is_seen_late_verifies_its_user():
    cluster = observed(bound(pod("train", annotations=ANN), "n"))
    cluster.apply(manifest("v1", "Namespace", "ml", labels={"slotstream/user": "bo"}))
    assert [(each.user, each.verified) for each in cluster.allocations()] == [("bo", True)]
