import pytest

from streams.messages.events import EvictionWarning, Preempted
from streams.messages.frames import EvictResult, Refusal
from tests.support.builders import at, bound, gang, node, pod, queue, stamp
from tests.support.controls import annotated, limited
from tests.support.scenario import Scenario

DEBUG = [{"name": "lab", "maxTime": "1h"}, {"name": "debug", "parent": "lab"}]


def dues(outcome):
    return [each.data.due for each in outcome.of(EvictionWarning)]


@pytest.mark.parametrize(
    "made",
    [
        limited("slow", "1h"),
        pod("slow", queue="debug"),
        pod("slow", queue="debug", annotations={"volcano.sh/preemptable": "false"}),
    ],
)
def test_a_pod_is_warned_once_and_evicted_at_its_limit_which_is_no_preemption(made):
    cluster = Scenario(node("n"), queues=DEBUG)
    cluster.start(made)
    assert cluster.engine.next_deadline <= at("08:55")
    assert dues(cluster.advance("08:54:59")) == []
    assert dues(cluster.advance("08:55")) == [stamp("09:00")]
    cluster.advance("08:58")
    assert dues(cluster.restart()) == []
    assert cluster.advance("09:00").victims == set()

    outcome = cluster.advance(1)
    assert [(each.data.reason, each.data.beneficiary) for each in outcome.of(Preempted)] == [
        ("TimeLimitExceeded", "")
    ]
    cluster.confirm(outcome)
    cluster.delete("slow")
    assert [each.outcome for each in cluster.allocations()] == ["deleted"]


def test_a_pod_that_is_found_late_still_gets_its_notice():
    cluster = Scenario(node("n"), bound(limited("slow", "1h"), "n", "05:00"))
    assert (dues(cluster.first), cluster.first.victims) == ([stamp("08:05")], set())
    assert cluster.advance("08:05").victims == set()
    assert cluster.advance(1).victims == {"slow"}


def test_a_gang_gets_one_warning_and_goes_whole():
    first, second = gang("train", 2, annotations={"slotstream/time-limit": "1h"})
    cluster = Scenario(node("n"), bound(first, "n", "07:59:58"), bound(second, "n", "08:00"))
    assert len(dues(cluster.advance("08:54:58")) + dues(cluster.advance("08:55"))) == 1
    assert cluster.advance("08:59:59").victims == {"train-0", "train-1"}


@pytest.mark.parametrize(("name", "victims"), [("default", set()), ("debug", {"slow"})])
@pytest.mark.parametrize("limit", ["3h", None])
def test_an_owner_may_extend_a_limit_but_not_beyond_the_queues(name, victims, limit):
    cluster = Scenario(node("n"), bound(limited("slow", "1h", queue=name), "n", "08:00"), queues=DEBUG)
    cluster.advance("08:55")
    withdrawn = dues(cluster.apply(annotated(cluster.pod("slow"), {"slotstream/time-limit": limit})))
    assert (withdrawn, cluster.advance("09:01").victims) == ([] if victims else [None], victims)


@pytest.mark.parametrize(
    "made",
    [
        pod("kubelets", activeDeadlineSeconds=60),
        limited("foreign", "1m", schedulerName="default-scheduler"),
        pod("daemon", queue="debug", owner=("DaemonSet", "agent")),
    ],
)
def test_what_is_not_ours_to_end_is_left_alone(made):
    cluster = Scenario(node("n"), bound(made, "n", "08:00"), queues=DEBUG)
    cluster.advance("10:00")
    cluster.advance("11:00")
    assert [each for each in cluster.events if isinstance(each, Preempted | EvictionWarning)] == []


def test_a_longer_limit_than_the_queues_waits_also_beside_a_queue_object():
    cluster = Scenario(node("n"), queue("lab", weight=2), limited("long", "90m", queue="debug"), queues=DEBUG)
    wait = cluster.last_wait("long")
    assert (wait.reason, wait.message) == (
        "QueueLimit",
        "its time limit is 1h30m, and the queue lab allows at most 1h",
    )
    assert cluster.apply(limited("long", "1h", queue="debug")).bindings == {"long": "n"}


def test_max_time_gives_expected_starts():
    cluster = Scenario(node("n"), bound(pod("x", 8, queue="debug"), "n", "08:00"), queues=DEBUG)
    cluster.apply(pod("next", 8, queue="debug"))
    assert cluster.last_wait("next").expected_start == stamp("09:00")


def test_a_refused_eviction_is_announced_and_tried_again():
    cluster = Scenario(node("n"), bound(limited("slow", "1m"), "n", "08:00"))
    [eviction] = cluster.advance("08:01:01").of(Preempted)
    refused = cluster.send(EvictResult(eviction.id, [Refusal("uid-slow", "no")]))
    assert [each.data.obstacle for each in refused.of(EvictionWarning)] == [
        "the API server refused to evict it"
    ]
    assert cluster.advance(59).victims == set()
    assert cluster.advance(10).victims == {"slow"}
