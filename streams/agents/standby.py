"""Keeps the engines of a partition built while another worker owns it.

At each of the owner's checkpoints, a standby applies the frames that it covers, and publishes nothing. It then
compares the rows that it would have written with the owner's, and takes on those that differ. So its engines hold
exactly what the changelog does, and taking over costs only the frames since the last checkpoint.
"""

import logging
import time

from streams.agents.engines import Changelogs, Engines, profile_of
from streams.engine.adoption import is_same_json
from streams.kafka.client import KafkaClient, TopicPartition
from streams.kafka.objects import CheckpointEnd
from streams.pipeline.driver import EngineDriver
from streams.pipeline.gc_tuning import collect_engines
from streams.pipeline.live_settings import LiveSettings
from streams.pipeline.metrics import STANDBY_REBUILDS

log = logging.getLogger(__name__)
# The frames before a checkpoint's end tell which clusters are live, and in which mode.
_LOOK_BACK = 20
_MAX_UNFINISHED_ROWS = 200_000
# After it fell out of step, a standby rests for this many times as long as its engines took to build.
_REST_FACTOR = 4


class Standby:
    def __init__(self, kafka: KafkaClient, live: LiveSettings, index: int) -> None:
        self._kafka = kafka
        self._live = live
        self._index = index
        self._profile = profile_of(live.current)
        self._build_seconds = self._rests_until = 0.0
        self._unlike = False
        self.engines: Engines | None = None
        self.is_building = False

    async def follow(self) -> None:
        """Read what the owner has written since the last call. Build the engines first, if they can follow it."""
        if self.engines is None and time.monotonic() >= self._rests_until:
            await self._build()
        if self.engines and (cause := await self._catch_up(self.engines)):
            self._give_up(cause)
        self.is_building = False

    async def hand_over(self) -> Engines | None:
        """Fence the former owner off. Return the engines if they hold all that it wrote before that."""
        if self.engines:
            objects = self.engines.changelogs.objects
            await objects.write_fence()
            cause = await self._catch_up(self.engines)
            if cause := cause or ("its last checkpoint is incomplete" if objects.is_midway() else ""):
                self._give_up(cause)
        engines, self.engines = self.engines, None
        if engines:
            engines.take_over()
        return engines

    def close(self) -> None:
        if self.engines:
            self.engines.close()
            self.engines = None

    async def _build(self) -> None:
        kafka, began = self._kafka, time.monotonic()
        changelogs = Changelogs.of(kafka, self._index)
        end = await kafka.end_offset(changelogs.objects.changelog)
        last = await changelogs.objects.last_checkpoint(end)
        frames = TopicPartition(kafka.topics.frames, self._index)
        # A checkpoint beyond the last frame is of a topic that has been deleted.
        if last is None or last.offset > await kafka.end_offset(frames):
            return
        was_unlike, self._unlike = self._unlike, last.profile != self._profile
        if self._unlike:
            if not was_unlike:
                log.warning("Cannot stand by for partition %d: %s", self._index, _UNLIKE)
            return
        self.is_building = True
        await changelogs.objects.load(end)
        if changelogs.objects.overwritten:
            return  # The owner is about to restore them.
        engines = Engines(kafka, self._live, changelogs, last.offset, standby=True)
        recent = kafka.read(engines.source, max(last.offset - _LOOK_BACK, 0), last.offset)
        for record in reversed([record async for records in recent for record in records]):
            await engines.prepare(record)
        self.engines, self._build_seconds = engines, time.monotonic() - began
        log.info(
            "Standing by for partition %d, with %s", self._index, ", ".join(engines.drivers) or "no cluster"
        )

    async def _catch_up(self, engines: Engines) -> str:
        """Return why the engines can no longer follow, or the empty string."""
        nodes, jobs, objects = engines.changelogs
        async for ending, rows in objects.checkpoints():
            if cause := await self._step(engines, ending, rows):
                return cause
        if objects.unfinished_rows > _MAX_UNFINISHED_ROWS:
            return "its owner ends no checkpoint"
        await nodes.load()
        await jobs.load()
        return ""

    async def _step(self, engines: Engines, ending: CheckpointEnd, rows: dict[str, bytes | None]) -> str:
        if ending.profile != self._profile:
            return _UNLIKE
        async for records in self._kafka.read(engines.source, engines.next_offset, ending.offset):
            for record in records:
                await engines.apply(record)
        if engines.next_offset < ending.offset:
            return "Kafka has deleted frames"
        objects = engines.changelogs.objects
        own = _rows_of(engines.drivers)
        differing = {key for key, _ in objects.note(rows.items()) if key not in own}
        differing.update(key for key, value in own.items() if objects.differs(key, value))
        # Seldom, only our engine has changed a row, and the owner's value is an earlier one.
        if earlier := [key for key in differing if key not in rows and key in objects.hashes]:
            log.info("The standby for partition %d looks up rows such as %s", self._index, min(earlier))
            rows |= await objects.values(earlier)
        by_cluster: dict[str, list[tuple[str, bytes | None]]] = {}
        for key in sorted(differing):
            by_cluster.setdefault(key.partition("/")[0], []).append((key, rows.get(key)))
        for cluster, theirs in by_cluster.items():
            if cluster not in engines.drivers:
                objects.forget_loaded(cluster)
            elif not engines.drivers[cluster].engine.adopt(theirs):
                return f"its engine for {cluster} differs from the owner's"
        wrong = [
            key
            for key, value in _rows_of(engines.drivers).items()
            if objects.differs(key, value) and not (key in rows and is_same_json(value, rows[key]))
        ]
        return f"its row {wrong[0]} differs from the owner's" if wrong else ""

    def _give_up(self, cause: str) -> None:
        log.warning("The standby for partition %d drops its engines: %s", self._index, cause)
        STANDBY_REBUILDS.inc()
        self.close()
        collect_engines()
        self._rests_until = time.monotonic() + _REST_FACTOR * self._build_seconds


_UNLIKE = "its owner has another version or other settings"


def _rows_of(drivers: dict[str, EngineDriver]) -> dict[str, bytes | None]:
    return dict(write for driver in drivers.values() for write in driver.engine.stand_by())
