import random

import pytest

from streams.messages.frames import PastUse, UsageSnapshot
from streams.messages.records import QueueState
from streams.timestamps import DAY, HOUR
from tests.support.builders import at, bound, gang, node, pod
from tests.support.scenario import Scenario

NO_EVICTION = ["enqueue", "allocate", "backfill", "reserve"]


def two_queues(*manifests, a=None, b=None, **scheduling):
    queues = [{"name": "a", **(a or {})}, {"name": "b", **(b or {})}]
    return Scenario(*manifests, queues=queues, **{"actions": NO_EVICTION, **scheduling})


def snapshot(until, **hours):
    """Keywords are `queue_user`."""
    return UsageSnapshot(until, [PastUse(*key.split("_"), each * HOUR, {}) for key, each in hours.items()])


def past_use(cluster, queue):
    states = [each for each in cluster.records if isinstance(each, QueueState) and each.queue == queue]
    return states[-1].history["fairShare"]


@pytest.mark.parametrize(("nodes", "gpus"), [(1, 1), (1, 8), (2, 8)])
def test_the_queue_that_has_had_less_goes_first_even_past_a_reservation(nodes, gpus):
    cluster = two_queues([node(f"n{index}", gpus) for index in range(nodes)])
    first = cluster.start(gang("first", nodes, gpus, queue="a"))
    cluster.apply(gang("again", nodes, gpus, queue="a"), time="09:00")
    cluster.apply(gang("newcomer", nodes, gpus, queue="b"), time="10:00")

    started = cluster.finish(list(first.bindings), time="12:00").bindings

    assert set(started) == {f"newcomer-{index}" for index in range(nodes)}


@pytest.mark.parametrize(("half_life", "winner"), [("3d", "bob"), ("0", "alice")])
def test_the_user_who_has_had_less_goes_first(half_life, winner):
    cluster = Scenario(node("n", 1), fairShare={"halfLife": half_life})
    cluster.start(pod("first", namespace="alice"))
    cluster.apply(pod("alice", namespace="alice"), time="09:00")
    cluster.apply(pod("bob", namespace="bob"), time="10:00")

    assert list(cluster.finish("first", time="12:00").bindings) == [winner]


@pytest.mark.parametrize(("half_life", "winner"), [("1h", "a"), ("7d", "b")])
def test_old_use_fades(half_life, winner):
    cluster = two_queues(node("n"), fairShare={"halfLife": half_life})
    cluster.start(pod("long-ago", 8, queue="a"))
    cluster.finish("long-ago", time="10:00")
    cluster.start(pod("lately", 1, queue="b"), time="20:00")
    cluster.finish("lately", time="21:00")

    assert list(cluster.apply(pod("a", 8, queue="a"), pod("b", 8, queue="b")).bindings) == [winner]


@pytest.mark.parametrize(
    ("favour", "winner"),
    [({}, "b"), ({"weight": 3}, "a"), ({"priority": 1}, "a"), ({"guarantee": {"gpus": 1}}, "a")],
)
def test_weight_priority_and_guarantee_still_count(favour, winner):
    cluster = two_queues(node("n", 1), a=favour)
    cluster.send(snapshot(at("08:00"), a_ml=200, b_ml=100))

    assert list(cluster.apply(pod("a", queue="a"), pod("b", queue="b")).bindings) == [winner]


def test_a_job_priority_comes_before_its_users_past():
    cluster = Scenario(node("n", 1))
    cluster.send(snapshot(at("08:00"), default_alice=500))

    outcome = cluster.apply(pod("bob", namespace="bob"), pod("alice", namespace="alice", priority=1))

    assert list(outcome.bindings) == ["alice"]


def test_a_parent_queue_answers_for_its_children():
    queues = [
        {"name": "lab"},
        {"name": "busy", "parent": "lab"},
        {"name": "idle", "parent": "lab"},
        {"name": "b"},
    ]
    cluster = Scenario(node("n", 1), queues=queues)
    cluster.send(snapshot(at("08:00"), busy_ml=100, b_ml=10))

    assert list(cluster.apply(pod("idle", queue="idle"), pod("b", queue="b")).bindings) == ["b"]


@pytest.mark.parametrize(("actions", "for_b"), [(NO_EVICTION, 8), ([*NO_EVICTION, "reclaim"], 4)])
def test_a_light_queue_is_not_given_what_would_at_once_be_reclaimed(actions, for_b):
    cluster = two_queues(node("n"), actions=actions)
    cluster.send(snapshot(at("08:00"), a_ml=100))

    outcome = cluster.apply([pod(f"{name}{index}", queue=name) for name in "ab" for index in range(8)])

    assert sum(name.startswith("b") for name in outcome.bindings) == for_b
    assert (len(outcome.bindings), outcome.victims) == (8, set())


def test_the_past_survives_a_restart_and_grows_from_there():
    cluster = two_queues(
        node("n", 2), bound(pod("running", queue="a"), "n", "08:00"), fairShare={"halfLife": "1d"}
    )
    cluster.advance("10:00")
    cluster.send(snapshot(at("09:00"), a_ml=100))
    cluster.restart()
    cluster.apply(time=at("09:00") + DAY)

    assert past_use(cluster, "a")["gpuHours"] == pytest.approx(50 + 24 / 2 / 0.693147, abs=0.01)
    assert list(cluster.apply(pod("a", queue="a"), pod("b", queue="b")).bindings) == ["b"]


@pytest.mark.parametrize("seed", range(5))
def test_counting_from_the_stream_gives_what_the_ledger_holds(seed):
    """Pods are seen late and snapshots lag, yet no hour is lost or counted twice."""
    chance, cluster, running = random.Random(seed), Scenario(node("n", 64), fairShare={"halfLife": "2h"}), []

    def decayed(until):
        def weight(time):
            return 2 ** ((min(time, until) - until) / (2 * HOUR)) * 2 / 0.6931471805599453

        return sum(
            each.gpu_numerator * (weight(each.end or until) - weight(each.start))
            for each in cluster.allocations()
        )

    for index in range(30):
        cluster.advance(chance.randrange(60, 1800))
        if running and chance.random() < 0.4:
            chance.choice((cluster.finish, cluster.delete))(running.pop(chance.randrange(len(running))))
        else:
            running.append(f"p{index}")
            cluster.apply(bound(pod(running[-1], chance.randint(1, 2)), "n", cluster.now - 30_000))
        if chance.random() < 0.2:
            until = cluster.now - 50_000
            cluster.send(snapshot(until, default_ml=decayed(until)))
    cluster.advance(10)

    shown = past_use(cluster, "default")
    assert shown["gpuHours"] == shown["users"]["ml"] == pytest.approx(decayed(cluster.now), abs=0.011)
