from streams.messages.events import BumpCancelled, Bumped
from tests.support.builders import bound, node, pod
from tests.support.controls import bumps
from tests.support.scenario import Scenario

QUEUES = [{"name": "a"}, {"name": "b", "priority": 5}]


def crowded(**scheduling):
    """One full node. `last` is the youngest, in the lowest queue, at the lowest priority."""
    running = bound(pod("running", 8, annotations={"volcano.sh/preemptable": "false"}), "n")
    cluster = Scenario(node("n"), running, **{"queues": QUEUES, **scheduling})
    cluster.apply(pod("theirs", 8, queue="b"), pod("urgent", 8, queue="a", priority=9))
    cluster.apply(pod("last", 8, queue="a"), time="08:01")
    return cluster


def test_a_bumped_job_passes_every_queue_and_priority_and_is_not_evicted_by_them():
    cluster = crowded()
    [event] = cluster.apply(bumps("ml/last", time="08:02"), time="08:02").of(Bumped)
    assert (event.subject, event.data.author, event.data.reason) == ("ml/last", "root", "deadline")
    assert not cluster.restart().of(Bumped)

    freed = cluster.finish("running")
    assert freed.bindings == {"last": "n"}
    assert cluster.confirm(freed).victims | cluster.restart().victims | cluster.advance(120).victims == set()


def test_only_the_one_namespace_counts_and_a_bump_can_be_cancelled():
    cluster = crowded()
    assert not cluster.apply(bumps("ml/last", time="08:02", namespace="ml"), time="08:02").of(Bumped)
    cluster.apply(bumps("ml/last", time="08:02"))
    [event] = cluster.apply(bumps("ml/last", time="08:03", action="cancel-bump"), time="08:03").of(
        BumpCancelled
    )
    assert event.data.author == "root"
    assert "last" not in cluster.finish("running").bindings


def test_a_later_job_of_the_same_name_is_not_bumped():
    cluster = crowded()
    cluster.apply(bumps("ml/last", time="08:02"), time="08:02")
    cluster.delete("last")
    assert not cluster.apply(pod("last", 8, queue="a", uid="again"), time="08:03").of(Bumped)
    assert "last" not in cluster.finish("running").bindings


def test_a_bump_evicts_nobody_and_takes_the_room_that_comes_free():
    cluster = Scenario(
        node("n"), bound(pod("x", 4), "n"), bound(pod("y", 4), "n"), pod("old", 8), pod("small", 4)
    )
    assert cluster.apply(pod("last", 8), bumps("ml/last", time="08:01"), time="08:01").victims == set()
    assert cluster.finish("x").bindings == {}
    assert cluster.finish("y").bindings == {"last": "n"}


def test_a_guarantee_comes_before_a_bump_and_can_be_had_back():
    queues = [{"name": "a"}, {"name": "b", "guarantee": {"gpus": 8}}]
    cluster = Scenario(node("n"), bound(pod("running", 8, queue="b"), "n"), queues=queues)
    cluster.apply(pod("last", 8, queue="a"), pod("theirs", 8, queue="b"), bumps("ml/last"))
    freed = cluster.finish("running")
    assert freed.bindings == {"theirs": "n"}
    cluster.confirm(freed)

    cluster.confirm(cluster.finish("theirs"))
    assert cluster.apply(pod("again", 8, queue="b")).victims == {"last"}


def test_a_bump_is_used_up_once_no_pod_waits():
    replica = {"owner": ("ReplicaSet", "web")}
    cluster = Scenario(node("n"), bumps("ml/web"))
    cluster.start(pod("web-0", 4, **replica), pod("other", 4))
    cluster.apply(
        pod("urgent", 4, priority=9, preemptionPolicy="Never"), pod("web-1", 4, **replica), time="08:05"
    )
    assert cluster.finish("other").bindings == {"urgent": "n"}
