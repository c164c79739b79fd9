import pytest
from msgspec.structs import replace

from streams.engine import Engine
from streams.errors import SlotstreamError
from streams.messages import controls, events, frames
from streams.settings import Settings
from tests.support.builders import at, bound, finished, node, pod
from tests.support.scenario import Outcome, Scenario, best_allocations


def step(cluster, *frame_events, **fields):
    """One frame and a cycle, with nobody answering the engine."""
    applied = cluster.engine.apply(replace(cluster.frame(*frame_events), **fields))
    scheduled = cluster.engine.schedule()
    scheduled.events[:0], scheduled.controls[:0] = applied.events, applied.controls
    return Outcome(scheduled)


def test_nothing_is_decided_until_the_epoch_is_acknowledged_and_listed():
    cluster = Scenario(node("n"))
    cluster.engine = Engine("test", cluster.settings, "bind", "successor", list(cluster.table.items()))

    waiting = step(
        cluster, cluster.event(frames.Put, pod("p")), frames.Acknowledged("old"), frames.Synced("old")
    )
    (request,) = waiting.of(controls.Epoch)
    assert waiting.bindings == step(cluster, frames.Acknowledged(request.epoch)).bindings == {}

    (placed,) = step(cluster, frames.Synced(request.epoch)).of(events.Placed)
    assert placed.data.epoch == request.epoch


def test_an_unanswered_epoch_is_asked_for_again():
    cluster = Scenario(mode="observe")
    cluster.engine = Engine("test", cluster.settings, "bind", "w", list(cluster.table.items()))

    asked = [
        len(step(cluster, time=cluster.now + seconds * 1000).of(controls.Epoch)) for seconds in (0, 1, 6)
    ]

    assert asked == [1, 0, 1]


@pytest.mark.parametrize("change", ["term", "acknowledgement"])
def test_a_new_connector_or_another_worker_voids_the_epoch(change):
    cluster = Scenario(node("n"))
    first = cluster.apply(pod("held", 8)).of(events.Placed)[0]
    if change == "term":
        cluster.new_connector()

    outcome = cluster.send(*([frames.Acknowledged("usurper")] if change == "acknowledgement" else []))

    assert len(outcome.of(events.BindFailed)) == 1
    assert outcome.of(events.Placed)[0].data.epoch not in (first.data.epoch, "usurper")


def test_frames_that_repeat_or_come_from_a_deposed_connector_are_dropped():
    cluster = Scenario(node("n"), mode="observe")
    ghost = cluster.frame(cluster.event(frames.Put, bound(pod("ghost"), "n")))
    cluster.new_connector()
    cluster.send()

    for stale in (ghost, replace(ghost, term=2, sequence=1)):
        assert cluster.engine.apply(stale).records == []


def test_lost_frames_stop_decisions_and_billing_until_a_fresh_list():
    cluster = Scenario(node("n"), bound(pod("running"), "n", "08:00"), mode="shadow")
    cluster.frame()

    blind = cluster.apply(pod("p"), time="09:00")
    assert (len(blind.of(controls.Relist)), blind.bindings, cluster.gpu_hours()) == (1, {}, 0)

    assert cluster.send(*cluster.listing()).bindings == {"p": "n"}
    assert cluster.gpu_hours() == 1


def test_a_deletion_delivered_while_catching_up_is_an_estimate():
    cluster = Scenario(node("n"), bound(pod("p"), "n", "07:00"), mode="observe")
    cluster.new_connector()

    cluster.delete("p", time="12:00")

    assert (cluster.allocations()[0].estimated, cluster.gpu_hours()) == (True, 1)


def test_a_replay_continues_a_later_recording_and_repeats_an_earlier_one():
    source, engine, records = Scenario(mode="observe"), Engine("test", Settings()), []
    running = bound(pod("p"), "n", "08:00")
    morning = (at("08:00"), [node("n", labels={"slotstream/pool": "big"}), running])
    noon = (at("12:00"), [finished(running, "11:00")])
    for term, (time, manifests) in enumerate((morning, noon, morning, noon), 1):
        step_events = [*(source.event(frames.Put, each) for each in manifests), frames.Cycle()]
        frame = frames.Frame(
            cluster="test", term=term, sequence=1, time=time, replay="observe", events=step_events
        )
        records += engine.apply(frame).records

        assert [(each.pool, each.end) for each in best_allocations(records)] == [
            ("big", at("11:00") if term > 1 else None)
        ]


def test_stored_objects_of_a_newer_format_are_refused():
    stored = b'{"v": 2, "stamp": [1, 1, 0], "object": {}, "memo": null}'

    with pytest.raises(SlotstreamError, match="upgrade"):
        Engine("test", Settings(), objects=[("test/Pod/x", stored)])
