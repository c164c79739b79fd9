import time

import pytest

from streams.connector import KubeClient
from streams.connector.client import clock
from streams.connector.watch.follow import follow
from streams.settings import Settings
from tests.support.connector import eventually, running


@pytest.mark.parametrize("error", [600_000, -600_000])
async def test_frames_carry_the_api_servers_time_whatever_this_machine_says(kube, monkeypatch, error):
    monkeypatch.setattr(clock, "local_time", lambda: round(time.time() * 1000) + error)
    frames = []

    async def send(frame):
        frames.append(frame)

    began = time.time() * 1000
    async with KubeClient(kube.kubeconfig) as client, running(follow(client, Settings(), (), send)):
        await eventually(lambda: frames and frames[-1].healthy)
    times = [*(frame.time for frame in frames), frames[-1].healthy]
    assert began - 2000 < min(times) and max(times) < time.time() * 1000 + 2000


def test_replies_narrow_the_clock_down_and_a_bad_date_is_ignored(monkeypatch):
    monkeypatch.setattr(clock, "ticks", lambda: 0)
    server = clock.ServerClock()
    server.note_reply("Thu, 01 Jan 1970 00:01:40 GMT", sent=-10)
    assert server.now() == 101_010
    monkeypatch.setattr(clock, "ticks", lambda: 700)
    for date in ("Thu, 01 Jan 1970 00:01:40 GMT", "", "soon"):
        server.note_reply(date, sent=690)
    assert server.now() == 101_010
