import random

import msgspec
import pytest

from tests.support.builders import GPU, bound, gang, manifest, node, pod, queue
from tests.support.scenario import Scenario


def singles(count, name="p", **options):
    return [pod(f"{name}{index}", **options) for index in range(count)]


@pytest.mark.parametrize(
    ("queues", "objects", "most"),
    [
        ([{"name": "a", "borrowLimit": 3}], [], 3),
        ([{"name": "a", "guarantee": {"gpus": 2}, "borrowLimit": 0}], [], 2),
        ([{"name": "a", "guarantee": {GPU: 2}, "borrowLimit": {"gpus": 3}}], [], 5),
        ([{"name": "a", "guarantee": {"gpus": 2}, "borrowLimit": {GPU: 3}}], [], 5),
        ([{"name": "a", "guarantee": {"gpus": 2}, "borrowLimit": 3, "capability": {"gpus": 4}}], [], 4),
        ([{"name": "a", "guarantee": {"cpu": 1}, "borrowLimit": {"cpu": 2}}], [], 3),
        ([{"name": "a", "borrowLimit": 1}], [queue("a", guarantee={"resource": {GPU: "4"}})], 5),
        (
            [{"name": "top", "borrowLimit": 1}, {"name": "a", "parent": "top", "guarantee": {"gpus": 2}}],
            [],
            3,
        ),
    ],
)
def test_a_queue_holds_at_most_its_guarantee_plus_its_borrow_limit(queues, objects, most):
    cluster = Scenario(objects, node("n"), singles(8, queue="a", cpu=1), queues=queues)
    assert (len(cluster.first.bindings), set(cluster.first.waiting.values())) == (most, {"QueueLimit"})


def per_user(*manifests, **limits):
    queues = [{"name": "lab", "perUser": limits}, *({"name": name, "parent": "lab"} for name in "ab")]
    return Scenario(node("n", 16), *manifests, queues=queues)


def test_one_user_at_the_limit_does_not_hold_up_another():
    cluster = per_user(singles(3, "a", namespace="alice", queue="a"), gpus=2)
    cluster.confirm(cluster.first)
    outcome = cluster.apply(
        pod("other-queue", namespace="alice", queue="b"), pod("bob", namespace="bob", queue="a")
    )
    assert (set(cluster.first.bindings), outcome.bindings) == ({"a0", "a1"}, {"bob": "n"})
    assert (
        cluster.last_wait("a2").message
        == "it needs 1 more gpus, and the user alice in the queue lab has 0 left"
    )
    assert len(cluster.finish("a0").bindings) == 1


def test_a_job_counts_once_however_many_pods_it_has():
    replicas = singles(3, "web", queue="a", owner=("ReplicaSet", "web"))
    cluster = per_user(replicas, gang("train", 2, queue="a"), jobs=2)
    assert len(cluster.first.bindings) == 5
    cluster.confirm(cluster.first)
    outcome = cluster.apply(pod("third", queue="a"), pod("web3", queue="a", owner=("ReplicaSet", "web")))
    assert (outcome.bindings, outcome.waiting) == ({"web3": "n"}, {"third": "QueueLimit"})


def test_a_user_at_the_limit_evicts_nobody():
    running = [bound(pod(name, 8, namespace=name, queue="a"), "n") for name in ("alice", "bob")]
    cluster = per_user(running, pod("more", namespace="alice", queue="a", priority=9), gpus=8)
    assert (cluster.first.victims, cluster.first.waiting) == (set(), {"more": "QueueLimit"})


@pytest.mark.parametrize("seed", range(5))
def test_under_churn_no_user_passes_the_limit_and_nobody_waits_below_it(seed):
    chance, cluster = random.Random(seed), per_user(node("m", 64), gpus=5, jobs=3)
    for step in range(40):
        running = [name for name, each in cluster.objects.items() if "nodeName" in each.get("spec", {})]
        if running and chance.random() < 0.4:
            cluster.confirm(cluster.delete(cluster.objects[chance.choice(running)]))
        else:
            cluster.start(
                pod(
                    f"p{step}", chance.randint(1, 3), namespace=chance.choice("xy"), queue=chance.choice("ab")
                )
            )
        for user in "xy":
            own = [
                each["spec"] for each in cluster.objects.values() if each["metadata"].get("namespace") == user
            ]
            sizes = [
                ("nodeName" in each, int(each["containers"][0]["resources"]["limits"][GPU])) for each in own
            ]
            held = [gpus for is_bound, gpus in sizes if is_bound]
            assert sum(held) <= 5
            assert len(held) <= 3
            assert len(held) == 3 or all(sum(held) + gpus > 5 for is_bound, gpus in sizes if not is_bound)


def test_only_the_listed_priority_classes_and_the_default_one_are_allowed():
    classes = [
        manifest("scheduling.k8s.io/v1", "PriorityClass", name, value=value, globalDefault=name == "usual")
        for value, name in enumerate(("low", "usual", "high"))
    ]
    pods = [pod(name, queue="a", priorityClassName=name) for name in ("low", "usual", "high")]
    cluster = Scenario(
        node("n"), classes, pods, pod("none", queue="a"), queues=[{"name": "a", "priorityClasses": ["low"]}]
    )
    assert (set(cluster.first.bindings), cluster.first.waiting) == (
        {"low", "usual", "none"},
        {"high": "QueueNotAllowed"},
    )
    assert (
        cluster.last_wait("high").message
        == "the queue a does not allow the priority class high; it allows low"
    )


@pytest.mark.parametrize(
    ("limits", "cause"), [({"maxTime": "0"}, "above 0"), ({"borrowLimit": {"gpus/H100": 1}}, "model")]
)
def test_a_limit_that_cannot_work_is_refused(limits, cause):
    with pytest.raises(msgspec.ValidationError, match=cause):
        Scenario(queues=[{"name": "a", **limits}])
