"""The engines of the clusters on one partition, and how frames reach them, for an owner and a standby alike."""

import asyncio
import logging
import zlib
from collections.abc import Awaitable, Callable
from functools import partial
from importlib.metadata import version
from typing import Any, NamedTuple, Self, get_args

import msgspec
from aiokafka import TopicPartition

from streams.kafka.changelog import ChangelogPartition
from streams.kafka.client import Headers, KafkaClient
from streams.kafka.dead_letters import unreadable
from streams.kafka.objects import ObjectsChangelog
from streams.kafka.topics import MODE_HEADER
from streams.messages.base import Mode
from streams.messages.frames import Frame, decode_frame
from streams.messages.records import DeadLetter
from streams.pipeline.cycles import apply_frame
from streams.pipeline.driver import EngineDriver
from streams.pipeline.gc_tuning import collect_engines, long_lived
from streams.pipeline.live_settings import LiveSettings
from streams.pipeline.metrics import LOST_FRAMES
from streams.settings import Settings

log = logging.getLogger(__name__)
_MODES: dict[bytes, Mode] = {mode.encode(): mode for mode in get_args(Mode)}
_VERSION = version("slotstream")


def profile_of(settings: Settings) -> str:
    """Engines with the same profile make the same of the same frames. The scheduling policy is in those."""
    relevant = (_VERSION, settings.accounting, settings.gpus)
    return f"{zlib.crc32(msgspec.json.encode(relevant, enc_hook=repr, order='deterministic')):08x}"


class Changelogs(NamedTuple):
    nodes: ChangelogPartition
    jobs: ChangelogPartition
    objects: ObjectsChangelog

    @classmethod
    def of(cls, kafka: KafkaClient, index: int) -> Self:
        """Return those of a partition, with nothing read yet."""
        topics = kafka.topics
        return cls(
            ChangelogPartition(kafka, TopicPartition(topics.nodes, index)),
            ChangelogPartition(kafka, TopicPartition(topics.jobs, index)),
            ObjectsChangelog(kafka, TopicPartition(topics.objects, index)),
        )


class Engines:
    """Builds a cluster's engine from the changelog when its first frame comes, and applies each frame once."""

    def __init__(
        self,
        kafka: KafkaClient,
        live: LiveSettings,
        changelogs: Changelogs,
        offset: int,
        *,
        standby: bool = False,
        only_replay_of: str | None = None,
    ) -> None:
        """With `only_replay_of`, the partition is not ours: all but that cluster's replayed frames are passed over."""
        self.source = TopicPartition(kafka.topics.frames, changelogs.objects.changelog.partition)
        self.live = live
        self.changelogs = changelogs
        self.next_offset = offset
        self.only_replay_of = only_replay_of
        self.drivers: dict[str, EngineDriver] = {}
        self.dead_letters: list[DeadLetter] = []
        self.in_use = asyncio.Lock()
        self.before_rebuilding: Callable[[], Awaitable[None]] | None = None
        """Saves an engine that is about to be replaced."""
        self.closed = False
        self._kafka = kafka
        self._standby = standby
        self._early: dict[str, dict[tuple[type, ...], Frame]] = {}
        """The latest usage snapshot and policy, which wait for the frame that tells their cluster's mode."""

    async def apply(self, record: Any) -> None:
        """Apply the frame in a record, unless it has been. If offsets were skipped, their frames are lost."""
        if record.offset < self.next_offset or self.closed:
            return
        if record.offset > self.next_offset and not self.only_replay_of:
            await self._note_lost(record.offset - self.next_offset)
        try:
            frame = _read_frame(record)
        except (msgspec.DecodeError, ValueError, RecursionError) as error:
            if not (self.only_replay_of or self._standby):
                self.dead_letters.append(unreadable(record, error))
        else:
            if not self.only_replay_of or (frame.replay and frame.cluster == self.only_replay_of):
                await self._apply_frame(frame, record.headers)
        self.next_offset = record.offset + 1

    async def prepare(self, record: Any) -> None:
        """Build the engine that a record's frame will need, without applying it."""
        try:
            frame = _read_frame(record)
        except (msgspec.DecodeError, ValueError, RecursionError):
            return
        if frame.term and frame.cluster not in self.drivers:
            await self._driver_for(frame, record.headers)

    async def list_afresh(self, cause: str) -> None:
        """Have every cluster of the partition listed again, because its state may be wrong."""
        for cluster in sorted(self.changelogs.objects.clusters() | self.drivers.keys()):
            driver = self.drivers.get(cluster) or await self._recover(cluster, "observe")
            async with self.in_use:
                driver.note_lost_frames(cause)

    def take_over(self) -> None:
        """Turn a standby's engines into the owner's."""
        self._standby = False
        for cluster, driver in self.drivers.items():
            driver.take_over()
            log.info("Took up cluster %s in %s mode, from standing by", cluster, driver.mode)

    def close(self) -> None:
        self.closed = True
        for driver in self.drivers.values():
            driver.retire()
        self.drivers = {}

    async def _apply_frame(self, frame: Frame, headers: Headers) -> None:
        if frame.term == 0 and frame.cluster not in self.drivers:
            self._early.setdefault(frame.cluster, {})[tuple(map(type, frame.events))] = frame
        else:
            driver = await self._driver_for(frame, headers)
            async with self.in_use:
                await apply_frame(driver, frame)

    async def _note_lost(self, count: int) -> None:
        if not self._standby:
            log.error(
                "Kafka deleted %d frames of %s before they were read; listing afresh", count, self.source
            )
            LOST_FRAMES.inc(count)
        await self.list_afresh("the topic's offsets have a gap")

    async def _driver_for(self, frame: Frame, headers: Headers) -> EngineDriver:
        """Return the driver of the frame's cluster. It is rebuilt if the connector's mode has changed."""
        driver = self.drivers.get(frame.cluster)
        asked = _MODES.get(dict(headers or ()).get(MODE_HEADER, b""))
        mode = frame.replay or asked or (driver.mode if driver else "observe")
        if driver is None:
            return await self._recover(frame.cluster, mode)
        term, policy = driver.engine.cursor.term, driver.engine.policy
        # A replay has no policy in its stream, and runs under the worker's.
        is_outdated = frame.replay and frame.term > term and policy.settings is not self.live.current
        if (mode == driver.mode and not is_outdated) or frame.term < term:
            return driver
        del driver  # Lets the old engine be freed before the new one is built.
        if self.before_rebuilding:
            await self.before_rebuilding()
        return await self._recover(frame.cluster, mode)

    async def _recover(self, cluster: str, mode: Mode) -> EngineDriver:
        """Build a cluster's engine from the objects changelog."""
        facts = await self.changelogs.objects.take(cluster)
        if cluster in self.drivers:
            self.drivers.pop(cluster).retire()
            collect_engines()
        driver = await _build(partial(EngineDriver, cluster, self.live.current, mode, facts, self._standby))
        if not self._standby:
            log.info("Took up cluster %s in %s mode", cluster, mode)
        for early in self._early.pop(cluster, {}).values():
            await apply_frame(driver, early)
        if not self.closed:
            self.drivers[cluster] = driver
        return driver


async def _build(make: Callable[[], EngineDriver]) -> EngineDriver:
    """Build in a thread: a large cluster takes seconds, and the connector may share this loop."""
    built: list[EngineDriver] = []

    def discard(_: object) -> None:
        built.clear()
        collect_engines()

    with long_lived():
        building = asyncio.get_running_loop().run_in_executor(None, lambda: built.append(make()))
        try:
            await asyncio.shield(building)
        except asyncio.CancelledError:
            # The thread goes on, and what it has built so far is exempt from collection.
            building.add_done_callback(discard)
            raise
    return built.pop()


def _read_frame(record: Any) -> Frame:
    frame: Frame = decode_frame(record.value or b"")
    if not frame.cluster or "/" in frame.cluster:
        raise ValueError("the frame has no valid cluster name")
    return frame
