from types import SimpleNamespace

import msgspec

from streams.connector.metrics import ConnectorMetrics
from streams.connector.watch import batcher
from streams.messages.frames import Delete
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
