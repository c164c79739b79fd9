import pytest

from streams.kube.queues import HIERARCHY, HIERARCHY_WEIGHTS
from tests.support.builders import queue
from tests.support.scenario import Scenario

CONFIGURED = [{"name": "a", "weight": 2, "guarantee": {"gpus": 4}, "capability": {"gpus": 8}, "closed": True}]


def annotated(name, path, weights):
    made = queue(name, weight=1)
    made["metadata"]["annotations"] = {HIERARCHY: path, HIERARCHY_WEIGHTS: weights}
    return made


def test_a_queue_object_overrides_only_what_it_sets():
    scenario = Scenario(queues=CONFIGURED)
    before = scenario.cluster.queues["a"]
    scenario.apply(queue("a", weight=5, capability={"cpu": "10"}) | {"status": {"state": "Open"}})
    after = scenario.cluster.queues["a"]
    assert (after.weight, after.guarantee, after.open) == (5, before.guarantee, False)
    assert after.capability == {**before.capability, "cpu": 10_000}
    assert after.overrides == ("weight",)
    scenario.delete(queue("a"))
    assert scenario.cluster.queues["a"] == before


def test_gpus_are_overridden_under_either_spelling():
    found = Scenario(queue("a", capability={"nvidia.com/gpu": "16"}), queues=CONFIGURED).cluster.queues["a"]
    assert (list(found.capability), found.overrides) == (["nvidia.com/gpu"], ("capability.gpus",))


def test_hierarchy_annotations_become_parents_and_weights():
    below = [annotated("dev", "root/eng/dev", "1/2/3"), annotated("prod", "root/eng/prod", "1/2/7")]
    scenario = Scenario(below, annotated("sci", "root/sci", "1/8"))
    assert {name: (each.parent, each.weight) for name, each in scenario.cluster.queues.items()} == {
        "default": ("", 1),
        "root/eng": ("", 2),
        "dev": ("root/eng", 3),
        "prod": ("root/eng", 7),
        "sci": ("", 8),
    }
    scenario.delete(below)
    assert set(scenario.cluster.queues) == {"default", "sci"}


@pytest.mark.parametrize(
    ("path", "weights", "problem"),
    [
        ("root/x/b", "1/2", "one weight for each level"),
        ("root/x/b", "1/2/0.5", "whole numbers"),
        ("root/x/b", "1/3/1", "gives root/x the weight 3"),
    ],
)
def test_annotations_that_cannot_be_followed_say_why(path, weights, problem):
    scenario = Scenario(annotated("a", "root/x/a", "1/2/1"), annotated("b", path, weights))
    assert problem in scenario.cluster.queues["b"].problem


@pytest.mark.parametrize(("stated", "weight"), [(1, 3), (2, 2)])
def test_the_weight_that_the_default_queue_is_created_with_overrides_nothing(stated, weight):
    scenario = Scenario(queue("default", weight=stated), queues=[{"name": "default", "weight": 3}])
    assert scenario.cluster.queues["default"].weight == weight
