"""A restart sets back none of the scheduler's clocks."""

import pytest

from streams.messages import events, frames
from tests.support.builders import bound, finished, gang, node, pod, terminating
from tests.support.scenario import Scenario

NO_EVICTION = ["enqueue", "allocate", "backfill", "reserve"]


def test_a_half_bound_gang_is_evicted_on_time_and_then_backs_off():
    first, second = gang("train", 2, 8)
    cluster = Scenario(node("a"), bound(first, "a"), second)
    for time in ("08:02", "08:04"):
        assert not cluster.advance(time).victims
        cluster.restart()
    assert (
        cluster.confirm(cluster.advance("08:05")) and cluster.pod("train-0")["metadata"]["deletionTimestamp"]
    )

    cluster.delete("train-0")
    cluster.apply(node("b"), gang("train", 2, 8, uid="again")[0])
    assert not cluster.restart().bindings
    assert len(cluster.advance("08:06").bindings) == 2
    assert not [key for key in cluster.table if "Deadlines" in key]


def test_the_pause_after_a_refused_binding_goes_on_growing():
    cluster = Scenario(node("n"))
    outcome = cluster.apply(pod("a"))
    for pause in (2, 4, 8):
        [placed] = outcome.of(events.Placed)
        cluster.send(frames.BindResult(placed.id, [frames.Refusal("uid-a", "denied")]))
        assert not cluster.restart().bindings and not cluster.advance(pause - 1).bindings
        outcome = cluster.advance(1)


def test_a_pod_whose_eviction_was_refused_stays_spared():
    cluster = Scenario(node("n"), bound(pod("low", 8), "n"))
    [evicted] = cluster.apply(pod("urgent", 8, priority=9)).of(events.Preempted)
    cluster.send(frames.EvictResult(evicted.id, [frames.Refusal("uid-low", "denied")]))
    assert not cluster.restart().victims
    assert cluster.advance(60).victims == {"low"}


@pytest.mark.parametrize("meanwhile", ["ended", "vanished", "nothing"])
def test_an_eviction_under_way_is_billed_as_ours_or_made_again(meanwhile):
    cluster = Scenario(node("n"), bound(pod("low", 8), "n"))
    assert cluster.apply(pod("urgent", 8, priority=9), time="08:10").victims == {"low"}
    if meanwhile == "vanished":
        del cluster.objects["uid-low"]
    elif meanwhile == "ended":
        cluster.objects["uid-low"] = finished(terminating(cluster.pod("low"), "08:11"), "08:10", "Failed")
    assert cluster.restart().victims == ({"low"} if meanwhile == "nothing" else set())
    assert [each.outcome for each in cluster.allocations()] == ["" if meanwhile == "nothing" else "preempted"]


def test_a_reservation_keeps_its_room_and_its_age():
    held = [bound(pod(name, 4), "n") for name in ("first", "second")]
    cluster = Scenario(
        node("n"), held, pod("blocked", 4, schedulingGates=[{"name": "wait"}]), actions=NO_EVICTION
    )
    cluster.apply(pod("large", 8), time="08:01")
    cluster.apply(pod("blocked", 4))
    assert not cluster.finish("first", time="08:10").bindings
    before = cluster.table["test/Deadlines/"]

    assert not cluster.restart().bindings
    assert cluster.table["test/Deadlines/"] == before
    assert cluster.finish("second", time="08:20").bindings == {"large": "n"}
