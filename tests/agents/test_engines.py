import asyncio
import threading
import weakref
from unittest import mock

from streams.agents import engines
from streams.pipeline.live_settings import LiveSettings
from streams.settings import Settings
from tests.support.connector import eventually


async def test_an_engine_whose_partition_is_lost_during_its_build_is_freed(monkeypatch):
    built, may_finish = [], threading.Event()

    class SlowDriver:
        def __init__(self, *_):
            self.cycle = self
            built.append(weakref.ref(self))
            may_finish.wait(30)

    monkeypatch.setattr(engines, "EngineDriver", SlowDriver)
    objects = mock.Mock(clusters=lambda: {"large"}, take=mock.AsyncMock())
    partition = engines.Engines(mock.Mock(), LiveSettings(Settings()), mock.Mock(objects=objects), 0)
    building = asyncio.create_task(partition.list_afresh("a test"))
    await eventually(lambda: built, 10)
    building.cancel()
    await asyncio.wait([building])
    may_finish.set()
    await eventually(lambda: built[0]() is None, 10)
