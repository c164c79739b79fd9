"""Running pods whose queue is deleted, loses its parent or becomes one."""

import pytest

from tests.scheduler.test_shares import guaranteed, ones
from tests.support.builders import node, pod, queue
from tests.support.scenario import Scenario

ROOT = pytest.mark.parametrize("root", [[], [queue("root")]], ids=["flat", "under root"])


@ROOT
@pytest.mark.parametrize("claimant", [guaranteed("b", 8), queue("b")], ids=["guarantee", "share"])
def test_deleting_a_queue_protects_nobody(claimant, root):
    cluster = Scenario(node("n"), root, queue("a"), claimant, ones("a", "n"))
    cluster.delete(queue("a"))

    outcome = cluster.apply(pod("mine", 8, queue="b"), pod("late", queue="a"))

    assert len(outcome.victims) == 8
    assert outcome.waiting["late"] == "QueueNotFound"


def test_naming_a_queue_that_never_existed_protects_nobody():
    cluster = Scenario(node("n"), guaranteed("b", 8))
    cluster.apply(ones("made-up", "n"))

    assert len(cluster.apply(pod("mine", 8, queue="b")).victims) == 8


@ROOT
@pytest.mark.parametrize("parent", ["gone", "a"], ids=["missing", "ring"])
@pytest.mark.parametrize(("gpus", "victims"), [(2, 2), (3, 0)])
def test_a_queue_without_its_parent_keeps_its_guarantee_and_no_more(parent, gpus, victims, root):
    cluster = Scenario(node("n"), root, guaranteed("a", 6, parent=parent), queue("b"), ones("a", "n"))

    outcome = cluster.apply(pod("mine", gpus, queue="b"), pod("late", queue="a"))

    assert len(outcome.victims) == victims
    assert outcome.waiting["late"] == "QueueNotFound"


@ROOT
@pytest.mark.parametrize(("gpus", "victims"), [(4, 4), (5, 0)])
def test_a_queue_that_is_given_a_child_keeps_its_share(gpus, victims, root):
    cluster = Scenario(node("n"), root, queue("a"), queue("b"), ones("a", "n"))
    cluster.apply(queue("child", parent="a"))

    assert len(cluster.apply(pod("mine", gpus, queue="b")).victims) == victims


@ROOT
@pytest.mark.parametrize("holder", ["org", "root"])
def test_pods_that_run_in_an_ancestor_yield_to_a_guarantee_below_it(holder, root):
    queues = [guaranteed("org", 8), guaranteed("team", 4, parent="org")]
    cluster = Scenario(node("n"), root, queues, ones(holder, "n"))

    assert len(cluster.apply(pod("mine", 4, queue="team")).victims) == 4


def test_a_parents_guarantee_gives_a_child_no_claim_on_the_parents_own_pods():
    cluster = Scenario(node("n"), guaranteed("org", 16), queue("team", parent="org"), ones("org", "n"))

    assert cluster.apply(pod("mine", 4, queue="team")).victims == set()
