import asyncio
from types import SimpleNamespace

import msgspec
import pytest

from streams.connector.client.clock import ServerClock
from streams.connector.metrics import ConnectorMetrics
from streams.connector.watch import batcher
from streams.messages.frames import Delete
from tests.faults.machine import virtual_time
from tests.support.connector import eventually, running


async def test_deletions_keep_their_times_while_nothing_can_be_sent():
    """Stamped when Kafka came back, they were billed for the whole outage."""
    sent = []

    async def send(frame):
        sent.append(frame)

    clock = SimpleNamespace()
    frames = batcher.FrameBatcher("test", 1, send, ConnectorMetrics(), clock)
    for moment in (10_000, 10_500, 30_000):
        clock.now = lambda moment=moment: moment
        frames.add(Delete("Pod", msgspec.Raw(b"{}")))
    clock.now = lambda: 70_000
    async with running(frames.run()):
        await eventually(lambda: len(sent) > 2)
    assert [(frame.time, len(frame.events)) for frame in sent[:3]] == [(10_500, 2), (30_000, 1), (70_000, 0)]


def play(arrivals, sending=0, body=b"{}"):
    """Add events in virtual time, each `(pause before it, urgent)`. Return each one's wait, and the frames."""
    added, waits, sent = [], [], []

    async def send(frame):
        waits.extend(asyncio.get_running_loop().time() - added.pop(0) for _ in frame.events)
        sent.append(frame)
        await asyncio.sleep(sending)

    async def run():
        frames = batcher.FrameBatcher("test", 1, send, ConnectorMetrics(), ServerClock())
        async with running(frames.run()):
            for pause, urgent in arrivals:
                await asyncio.sleep(pause)
                added.append(asyncio.get_running_loop().time())
                frames.add(Delete("Pod", msgspec.Raw(body)), urgent)
            await asyncio.sleep(2)

    with virtual_time(0, 0) as runner:
        runner.run(run())
    assert len(waits) == len(arrivals)
    return waits, [frame for frame in sent if frame.events]


def test_on_a_quiet_cluster_no_urgent_event_waits_however_close_they_come():
    waits, _ = play([(0.3, True), *[(0.001, True)] * 9] * 20)
    assert max(waits) < 0.0005


def test_an_event_that_is_not_urgent_waits_only_on_a_busy_cluster_and_never_holds_up_one_that_is():
    waits, _ = play([(0.1, False), *[(0.001, False)] * 1000, (0.001, True)])
    assert max(waits[0], waits[-1]) < 0.0005
    assert 0.1 < max(waits) < 0.21


def test_a_busy_cluster_gets_few_frames_and_a_quiet_one_soon_waits_no_more():
    waits, frames = play([*[(0.001, True)] * 5000, (0.5, True), (0.001, True)])
    assert len(frames) < 60
    assert max(waits) < 0.21
    assert max(waits[-2:]) < 0.0005


def test_events_that_are_not_urgent_get_few_frames_though_they_come_while_one_is_sent():
    _, frames = play([(0.001, False)] * 2000, sending=0.01)
    assert len(frames) <= 14


@pytest.mark.parametrize("urgent", [True, False])
def test_a_full_frame_waits_for_no_gap(urgent):
    waits, _ = play([(0.0001, urgent)] * 2000, body=b" " * (batcher.MAX_FRAME_BYTES // 100))
    assert max(waits[:-100]) < 0.02
