import pytest

from streams.messages import controls, events
from streams.messages.records import QueueState
from tests.support.builders import GPU, bound, gang, manifest, members, node, pod, pod_group, queue
from tests.support.scenario import Scenario


def quota(hard, used=None, namespace="ml", **spec):
    return manifest(
        "v1", "ResourceQuota", "cap", namespace, spec={"hard": hard, **spec}, status={"used": used or {}}
    )


def phases(outcome):
    return {each.name: each.phase for each in outcome.of(controls.GroupStatus)}


@pytest.mark.parametrize(
    ("queues", "deserved"),
    [
        ([(1, 10, 0), (2, 80, 0), (1, 80, 0)], [10, 60, 30]),
        ([(1, 10, 40), (1, 100, 0)], [10, 90]),
        ([(1, 100, 60), (1, 100, 0), (1, 100, 0)], [60, 20, 20]),
        ([(1, 100, 90), (1, 100, 30)], [75, 25]),
    ],
)
def test_guarantees_come_first_and_weights_divide_the_rest(queues, deserved):
    cluster = Scenario(node("n", 100), mode="observe")
    for index, (weight, request, guarantee) in enumerate(queues):
        name = f"q{index}"
        cluster.apply(
            queue(name, weight=weight, guarantee={"resource": {GPU: guarantee}}),
            pod(name, request, queue=name),
        )

    cluster.advance(10)
    shares = {each.queue: each.deserved for each in cluster.records if isinstance(each, QueueState)}

    assert [shares[f"q{index}"]["gpus"] for index in range(len(queues))] == deserved


def test_a_gang_above_its_share_starts_on_an_idle_cluster():
    cluster = Scenario(node("n"), queue("a"), queue("b"))

    outcome = cluster.start(gang("older", 8, queue="b"), gang("newer", 8, queue="a"))

    assert {name.split("-")[0] for name in outcome.bindings} == {"older"}
    assert cluster.advance("09:00").victims == set()


def test_a_guarantee_can_be_reclaimed_beyond_the_weighted_share():
    held = [bound(pod(f"b-{index}", queue="b"), "n") for index in range(8)]
    cluster = Scenario(node("n"), queue("a", guarantee={"resource": {GPU: 6}}), queue("b"), held)

    assert len(cluster.apply(gang("a", 6, queue="a")).victims) == 6


def test_free_gpus_go_to_queues_by_weight():
    cluster = Scenario(node("n"), queues=[{"name": "a", "weight": 3}, {"name": "b"}])

    outcome = cluster.apply([pod(f"{name}-{index}", queue=name) for name in "ba" for index in range(8)])

    assert sorted(name[0] for name in outcome.bindings) == list("aaaaaabb")


def test_jobs_take_turns_by_dominant_share():
    cluster = Scenario(node("n", 8, cpu=12))
    first = [pod(f"a-{index}", 2, cpu=1, owner=("Job", "a")) for index in range(5)]
    second = [pod(f"b-{index}", 1, cpu=4, owner=("Job", "b")) for index in range(5)]

    assert list(cluster.apply(first, second).bindings) == ["a-0", "b-0", "a-1", "b-1", "a-2"]


def test_namespaces_share_by_their_weights():
    cluster = Scenario(node("n"), quota({"volcano.sh/namespace.weight": 3}, namespace="heavy"))

    outcome = cluster.apply(
        [pod(f"{ns}-{index}", namespace=ns) for ns in ("light", "heavy") for index in range(8)]
    )

    assert sum(name.startswith("heavy") for name in outcome.bindings) == 6


def test_a_priority_class_orders_groups():
    high = manifest("scheduling.k8s.io/v1", "PriorityClass", "high", value=10)
    groups = (pod_group("old", 1), pod_group("new", 1, priorityClassName="high"))

    assert Scenario(node("n"), *groups, high).apply(members("old", 1, 8), members("new", 1, 8)).bindings == {
        "new-0": "n"
    }


def test_a_limit_counts_the_new_pod_too():
    """https://github.com/volcano-sh/volcano/issues/1860"""
    nodes = [node(f"n{index}") for index in range(4)]
    cluster = Scenario(nodes, queue("q", capability={GPU: 8}), bound(pod("held", 7, queue="q"), "n0"))

    outcome = cluster.apply(pod("four", 4, queue="q"), pod("one", 1, queue="q"))

    assert (set(outcome.bindings), outcome.waiting) == ({"one"}, {"four": "QueueLimit"})
    assert cluster.last_wait("four").message == "it needs 4 more nvidia.com/gpu, and the queue q has 0 left"
    assert [each.reason for each in outcome.of(controls.PodsStatus)] == ["QueueLimit"]
    assert set(cluster.finish("held").bindings) == {"four"}


def test_a_parents_limit_binds_its_children_together():
    tree = [
        {"name": "lab", "capability": {"gpus": 3}},
        {"name": "a", "parent": "lab"},
        {"name": "b", "parent": "lab"},
    ]

    outcome = Scenario(node("n"), queues=tree).apply(
        pod("a", 2, queue="a"), pod("b", 2, queue="b"), pod("c", queue="lab")
    )

    assert outcome.bindings == {"a": "n"}
    assert outcome.waiting == {"b": "QueueLimit", "c": "QueueNotAllowed"}


def test_a_limit_on_one_model_sends_pods_to_another():
    nodes = [node(model, 4, labels={"nvidia.com/gpu.product": model}) for model in ("H100", "T4")]
    cluster = Scenario(nodes, queue("q", capability={"gpus/H100": 1}))

    outcome = cluster.apply([pod(f"p{index}", queue="q") for index in range(6)])

    assert sorted(outcome.bindings.values()) == ["H100", "T4", "T4", "T4", "T4"]
    assert outcome.waiting == {"p5": "QueueLimit"}


def test_a_job_waits_for_its_queue_to_exist_and_to_open():
    cluster = Scenario(node("n"))
    closed = queue("q") | {"status": {"state": "Closed"}}

    assert cluster.apply(pod("p", queue="q")).waiting == {"p": "QueueNotFound"}
    assert cluster.apply(closed).waiting == {"p": "QueueClosed"}
    assert cluster.apply(queue("q")).bindings == {"p": "n"}


def test_a_namespace_has_a_default_queue_and_allowed_ones():
    cluster = Scenario(
        node("n"),
        [queue(name) for name in ("own", "shared", "other")],
        namespaces={"ml": {"defaultQueue": "own", "allowedQueues": ["shared"]}},
    )

    outcome = cluster.apply(
        pod_group("g", 1, queue="default"), members("g", 1), pod("s", queue="shared"), pod("o", queue="other")
    )

    assert {each.subject: each.data.queue for each in outcome.of(events.Placed)} == {
        "ml/g": "own",
        "ml/s": "shared",
    }
    assert outcome.waiting == {"o": "QueueNotAllowed"}


def test_a_group_without_pods_is_admitted_on_a_cluster_without_nodes():
    outcome = Scenario().apply(pod_group("g", 4, minResources={GPU: 32}))

    assert phases(outcome) == {"g": "Inqueue"}
    assert len(outcome.of(events.Admitted)) == 1


def test_groups_are_not_admitted_past_their_namespaces_quota():
    key = f"requests.{GPU}"
    cluster = Scenario(node("n"), quota({key: 8}, {key: 1}))
    first, second = (pod_group(name, 2, minResources={GPU: 4}) for name in ("first", "second"))

    outcome = cluster.apply(first, second)
    assert phases(outcome) == {"first": "Inqueue", "second": "Pending"}
    assert (
        cluster.last_wait("second").message == f"it needs 4 {key}, and 3 can be had in the ResourceQuota cap"
    )

    assert "second" not in phases(cluster.apply(members("first", 2, 2), quota({key: 8}, {key: 5})))
    assert phases(cluster.apply(quota({key: 8}, {key: 4}))) == {"second": "Inqueue"}


def test_a_groups_own_pods_are_not_counted_twice_against_the_quota():
    key = f"requests.{GPU}"
    cluster = Scenario(node("n"), quota({key: 4}, {key: 4}), members("g", 2, 2))

    assert len(cluster.apply(pod_group("g", 2, minResources={GPU: 4})).bindings) == 2


def test_statuses_are_written_only_when_they_change():
    cluster = Scenario(node("n"), queue("q"), pod_group("g", 2, queue="q"))
    placed = cluster.apply(members("g", 2))
    assert phases(placed) == {}

    running = cluster.confirm(placed)
    assert [(each.phase, each.running) for each in running.of(controls.GroupStatus)] == [("Running", 2)]
    (status,) = cluster.advance(5).of(controls.QueueStatus)
    assert (status.state, status.groups["running"], status.allocated) == ("Open", 1, {GPU: "2"})
    assert cluster.apply(cluster.pod("g-0"), time="09:00").outputs.controls == []
    assert phases(cluster.finish("g-0", "g-1")) == {"g": "Completed"}


def test_shadow_mode_writes_nothing():
    cluster = Scenario(node("n"), queue("q"), pod_group("g", 2), members("g", 2, 8), mode="shadow")

    assert cluster.first.waiting == {"g": "TooLarge"}
    assert cluster.controls == []


def test_each_pod_of_one_owner_is_held_to_its_own_queue():
    cluster = Scenario(node("n"), queue("a"), queue("b", capability={GPU: 1}))
    cluster.start(pod("old", queue="a", owner=("StatefulSet", "w")))

    assert cluster.apply(pod("new", 4, queue="b", owner=("StatefulSet", "w"))).waiting == {"w": "QueueLimit"}


def test_pods_stay_in_their_queue_when_their_group_is_deleted():
    group = pod_group("g", 2, queue="q")
    cluster = Scenario(
        node("n"), queue("q", capability={GPU: 2}), group, [bound(each, "n") for each in members("g", 2)]
    )
    cluster.delete(group)
    cluster.restart()

    assert cluster.apply(pod("p", queue="q")).waiting == {"p": "QueueLimit"}


def test_a_limit_is_freed_by_a_pod_whose_node_has_gone():
    cluster = Scenario(node("n"), queue("q", capability={GPU: 8}), bound(pod("old", 8, queue="q"), "gone"))
    cluster.apply(pod("new", 8, queue="q"))

    assert cluster.delete("old").bindings == {"new": "n"}


def test_a_group_larger_than_the_whole_quota_is_refused_even_if_its_pods_exist():
    cluster = Scenario(node("n", 16), quota({f"requests.{GPU}": 8}))

    assert cluster.apply(pod_group("g", 2, minResources={GPU: 16}), members("g", 2, 8)).waiting == {
        "g": "ResourceQuota"
    }


def test_a_group_that_moves_to_another_queue_is_admitted_anew():
    cluster = Scenario(
        node("n"), queue("open"), queue("shut", state="Closed"), pod_group("g", 1, queue="open")
    )

    assert cluster.apply(pod_group("g", 1, queue="shut"), members("g", 1)).waiting == {"g": "QueueClosed"}


def test_nothing_is_kept_of_a_queue_that_is_deleted():
    cluster = Scenario(node("a"), queue("brief"))
    cluster.start(pod("p", gpus=1, annotations={"slotstream/queue": "brief"}))
    assert cluster.cluster.queue_use["brief"].running_jobs
    cluster.delete("p", queue("brief"), time="09:00")
    assert "brief" not in cluster.cluster.queue_use
