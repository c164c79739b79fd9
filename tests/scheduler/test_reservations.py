import pytest

from streams.messages import events, frames
from streams.timestamps import DAY, MINUTE, SECOND
from tests.support.builders import bound, gang, node, pod, stamp, terminating
from tests.support.scenario import Scenario

NO_EVICTION = ["enqueue", "allocate", "backfill", "reserve"]


def limited(name, gpus, limit, **options):
    return pod(name, gpus, annotations={"slotstream/time-limit": limit}, **options)


def test_a_large_job_is_not_starved_by_small_ones():
    """https://github.com/volcano-sh/volcano/issues/748"""
    held = [bound(pod(name, 4), "n") for name in ("first", "second")]
    cluster = Scenario(node("n"), held, start="10:00", actions=NO_EVICTION)
    cluster.apply(pod("large", 8, priority=100))
    cluster.apply(pod("small-1", 4), time="10:05")

    assert cluster.finish("first", time="10:10").bindings == {}
    cluster.apply(pod("small-2", 4), time="10:15")
    assert cluster.last_wait("small-2").nodes == {"node(s) were reserved for ml/large": 1}
    assert cluster.finish("second", time="10:20").bindings == {"large": "n"}


def test_waiting_for_a_terminating_pod_is_no_way_onto_reserved_room():
    leaving = terminating(bound(pod("leaving", 1), "b"), "08:00:30")
    others = [bound(pod("x", 1), "a"), *(bound(pod(f"y{n}", 1), "b") for n in range(7))]
    cluster = Scenario(node("a"), node("b"), leaving, others)
    cluster.apply(pod("large", 8))

    assert cluster.apply([pod(f"small-{n}", 1) for n in range(7)]).bindings == {}
    assert cluster.advance(1).bindings == {}
    assert cluster.delete("leaving").bindings == {"small-0": "b"}
    assert cluster.finish("x").bindings == {"large": "a"}


def test_a_restart_does_not_give_a_pipelined_jobs_room_to_a_reservation():
    leaving = terminating(bound(pod("leaving", 4), "n"), "08:00:30")
    cluster = Scenario(node("n"), leaving, bound(pod("stays", 4), "n"))
    cluster.apply(pod("first", 1))
    cluster.apply(pod("large", 8))
    cluster.restart()

    assert cluster.delete("leaving").bindings == {"first": "n"}


def test_without_the_action_small_jobs_go_ahead():
    cluster = Scenario(node("n"), bound(pod("held", 4), "n"), actions=["allocate"])

    assert cluster.apply(pod("large", 8), pod("small", 4)).bindings == {"small": "n"}


def test_only_what_the_gang_needs_is_reserved():
    cluster = Scenario(node("a"), node("b"), bound(pod("x", 6), "a"), bound(pod("y", 2), "b"))
    cluster.apply(pod("large", 8))

    assert cluster.apply(
        pod("small", 2), pod("cpu-only", 0, cpu=1, nodeSelector={"kubernetes.io/hostname": "a"})
    ).bindings == {
        "small": "b",
        "cpu-only": "a",
    }


def test_a_job_that_can_never_fit_reserves_nothing():
    cluster = Scenario(node("a"), node("b"), bound(pod("foreign", 1, schedulerName="other"), "a"))

    outcome = cluster.apply(gang("huge", 3, 8), gang("blocked", 2, 8), pod("small", 8))

    assert outcome.waiting == {"huge": "TooLarge", "blocked": "NotEnoughResources"}
    assert outcome.bindings == {"small": "b"}


def test_a_reservation_ends_with_its_job_and_yields_to_higher_priority():
    cluster = Scenario(node("n"), bound(pod("held", 4), "n"), actions=NO_EVICTION)
    cluster.apply(pod("large", 8), pod("small", 1))

    assert cluster.apply(pod("important", 1, priority=9)).bindings == {"important": "n"}
    assert cluster.delete("large").bindings == {"small": "n"}


def backfill_cluster():
    cluster = Scenario(node("n"), bound(pod("held", 4, activeDeadlineSeconds=7200), "n", "08:00"))
    cluster.apply(pod("large", 8))
    return cluster


def test_time_limits_give_an_expected_start():
    assert backfill_cluster().last_wait("large").expected_start == stamp("10:00")


def test_only_jobs_that_will_be_gone_in_time_are_backfilled():
    outcome = backfill_cluster().apply(
        pod("unlimited"), limited("long", 1, "2h1s"), limited("short", 1, "2h")
    )

    assert outcome.bindings == {"short": "n"}


def test_a_backfilled_pod_that_overruns_is_evicted():
    cluster = backfill_cluster()
    cluster.start(limited("short", 1, "1h"))

    assert cluster.advance("09:00").victims == set()
    late = cluster.advance(1)

    assert late.victims == {"short"}
    data = late.of(events.Preempted)[0].data
    assert (data.reason, data.beneficiary) == ("TimeLimitExceeded", "ml/large")


def test_the_node_that_time_limits_free_first_is_reserved():
    late, soon = bound(limited("late", 1, "9h"), "a", "08:00"), bound(limited("soon", 7, "1h"), "b", "08:00")
    cluster = Scenario(node("a"), node("b"), late, soon)
    cluster.apply(pod("large", 8))

    assert cluster.last_wait("large").expected_start == stamp("09:00")
    assert cluster.apply(pod("small")).bindings == {"small": "a"}


def test_a_job_made_again_between_two_cycles_leaves_no_reservation_behind():
    cluster = Scenario(node("n"), bound(pod("held", 4), "n"))
    old = gang("train", 2, 4)
    cluster.apply(old)
    cluster.engine.apply(cluster.frame(*(cluster.event(frames.Delete, each) for each in old)))

    assert cluster.apply(gang("train", 1, uid="again"), pod("small")).bindings.keys() == {"train-0", "small"}


def test_the_node_from_which_the_fewest_pods_must_leave_is_reserved():
    crowd = [bound(pod(f"crowd-{index}"), "a") for index in range(3)]
    cluster = Scenario(node("a"), node("b"), crowd, bound(pod("single", 4), "b"), pod("large", 8))

    assert cluster.apply(pod("small")).bindings == {"small": "a"}


def test_a_gang_collects_a_freed_node_before_a_lighter_queue_has_its_turn():
    held = [bound(pod(name, 8, queue="heavy"), name, "06:00") for name in "abc"]
    queues = [{"name": "heavy"}, {"name": "light"}]
    cluster = Scenario([node(name) for name in "abc"], held, queues=queues, actions=NO_EVICTION)
    cluster.apply(gang("train", 2, 8, queue="heavy"))
    cluster.apply(pod("small", queue="light"))

    assert cluster.finish("c", time="09:00").bindings == {}
    assert set(cluster.finish("b", time="10:00").bindings.values()) == {"b", "c"}


def test_a_reservation_yields_to_a_queue_of_higher_priority():
    queues = [{"name": "first", "priority": 1}]
    cluster = Scenario(
        node("n"), bound(pod("held", 4), "n"), pod("large", 8), queues=queues, actions=NO_EVICTION
    )

    assert cluster.apply(pod("important", queue="first"), pod("small")).bindings == {"important": "n"}


def test_jobs_that_wait_for_different_nodes_each_reserve():
    nodes = [node(name, labels={"pool": name}) for name in "abcd"]
    cluster = Scenario(nodes, [bound(pod(f"held-{name}", 4), name) for name in "ab"], actions=NO_EVICTION)
    cluster.apply([pod(f"large-{name}", 8, nodeSelector={"pool": name}) for name in "ab"])

    assert cluster.apply([pod(name, nodeSelector={"pool": name}) for name in "ab"]).bindings == {}


def test_a_queue_cannot_reserve_what_another_deserves():
    """Its job would be placed only to be reclaimed."""
    queues = [{"name": "a"}, {"name": "b"}]
    cluster = Scenario(
        node("n"), bound(pod("held", queue="b"), "n"), pod("large", 8, queue="a"), queues=queues
    )

    assert cluster.apply(pod("small", queue="b")).bindings == {"small": "n"}


def test_a_pod_long_past_its_limit_is_not_expected_to_leave():
    overdue, soon = (
        bound(limited("overdue", 7, "1h"), "a", "01:00"),
        bound(limited("soon", 7, "1h"), "b", "08:00"),
    )
    cluster = Scenario(node("a"), node("b"), overdue, soon)
    cluster.apply(pod("large", 8))

    assert cluster.last_wait("large").expected_start == stamp("09:00")
    assert cluster.apply(pod("small")).bindings == {"small": "a"}


def test_members_that_shun_each_other_reserve_a_node_each():
    term = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": "train"}}}
    apart = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    cluster = Scenario(node("a"), node("b"), bound(pod("held", 6), "b"))
    cluster.apply(gang("train", 2, 4, labels={"app": "train"}, affinity=apart))

    assert cluster.apply(pod("small", 2)).bindings == {"small": "a"}
    assert set(cluster.finish("held").bindings.values()) == {"a", "b"}


def test_a_node_is_not_reserved_if_a_service_would_have_to_leave_it():
    service = bound(pod("web", 0, cpu=8, owner=("ReplicaSet", "web")), "a")
    batch = [bound(pod(f"batch-{index}", 2), "b") for index in range(3)]
    cluster = Scenario(node("a"), node("b"), service, batch, pod("large", 8, cpu=60))

    assert cluster.apply(pod("small")).bindings == {"small": "a"}


@pytest.mark.parametrize(("owner", "from_time"), [(("ReplicaSet", "web"), 0), (None, 2 * DAY)])
def test_no_node_is_kept_for_good_behind_a_pod_that_may_never_end(owner, from_time):
    cluster = Scenario(node("n"), bound(pod("lasting", owner=owner), "n", "07:00"), pod("large", 8))
    small = cluster.apply([pod(f"small-{index}") for index in range(7)])

    if from_time:
        assert small.bindings == cluster.advance((from_time - MINUTE) / SECOND).bindings == {}
        small = cluster.advance(MINUTE / SECOND)

    assert len(small.bindings) == 7


def test_a_pod_that_is_tied_to_a_reserved_node_may_use_what_the_job_will_not_need():
    cluster = Scenario(
        node("n", cpu=96), node("cpu", 0), bound(pod("running", 4, cpu=40), "n"), pod("large", 8, cpu=80)
    )
    tied = {"owner": ("DaemonSet", "agent"), "nodeSelector": {"kubernetes.io/hostname": "n"}}

    assert cluster.start(pod("small", 0, cpu=10, **tied)).bindings == {"small": "n"}
    assert cluster.apply(pod("too-much", 0, cpu=10, **tied)).bindings == {}


@pytest.mark.parametrize(("limit", "third"), [(None, None), ("2h", stamp("11:00"))])
def test_expected_starts_do_not_promise_the_same_gpus_twice(limit, third):
    hour = {"slotstream/time-limit": "1h"}
    cluster = Scenario([node(f"n{index}") for index in range(4)])
    cluster.start(gang("running", 4, 8, annotations=hour))

    cluster.apply(
        *(gang(name, 2, 8, annotations=limit and {"slotstream/time-limit": limit}) for name in "abc")
    )

    assert [cluster.last_wait(name).expected_start for name in "abc"] == [
        stamp("09:00"),
        stamp("09:00"),
        third,
    ]
