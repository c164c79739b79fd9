"""Processes one partition of `cluster-events`, for as long as this worker owns it."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import Any, NamedTuple, get_args

import msgspec
from aiokafka import TopicPartition

from streams.kafka.changelog import ChangelogPartition
from streams.kafka.client import Headers, KafkaClient
from streams.kafka.dead_letters import publish_dead_letters, unreadable
from streams.kafka.topics import CLOUD_EVENT_HEADERS, MODE_HEADER
from streams.messages.base import Mode, encode
from streams.messages.frames import Frame, decode_frame
from streams.messages.records import DeadLetter
from streams.pipeline.cycles import run_cycle
from streams.pipeline.driver import EngineDriver, PendingCheckpoint
from streams.pipeline.gc_tuning import collect_engines, long_lived
from streams.pipeline.metrics import LOST_FRAMES
from streams.settings import Settings

log = logging.getLogger(__name__)
_MODES: dict[bytes, Mode] = {mode.encode(): mode for mode in get_args(Mode)}
# A checkpoint takes memory in proportion to what it writes, so one is forced beyond this many items.
_MAX_PENDING_ITEMS = 40_000

_Messages = tuple[str, str, Sequence[object]]
"""A topic, a cluster, and the messages for them."""


class Changelogs(NamedTuple):
    nodes: ChangelogPartition
    jobs: ChangelogPartition
    objects: ChangelogPartition


class PartitionProcessor:
    """Runs an engine for each cluster on a partition, publishes their outputs and checkpoints them."""

    def __init__(
        self,
        kafka: KafkaClient,
        settings: Settings,
        source: TopicPartition,
        changelogs: Changelogs,
        committed: int,
        commit: Callable[[TopicPartition, int], Awaitable[bool]],
        only_replay_of: str | None = None,
    ) -> None:
        """`commit` commits an offset, and returns False once another worker owns the partition.

        With `only_replay_of`, the partition is not ours: all but that cluster's replayed frames are passed over.
        """
        self.source = source
        self.committed = self.next_offset = committed
        self._kafka = kafka
        self._settings = settings
        self._changelogs = changelogs
        self._commit = commit
        self._only_replay_of = only_replay_of
        self._drivers: dict[str, EngineDriver] = {}
        self._recovered: set[str] = set()
        """Clusters whose public rows have not yet been compared with their engine's."""
        self._early_snapshots: dict[str, Frame] = {}
        """Usage snapshots that wait for the frame which tells their cluster's mode."""
        self._dead_letters: list[DeadLetter] = []
        self._publishing = asyncio.Lock()
        self._checkpointing = asyncio.Lock()
        self._engines_in_use = asyncio.Lock()
        self._owned = True
        self._committed_at = time.monotonic()
        self._recheck_seconds = settings.kafka.session_timeout.seconds / 2

    async def process(self, record: Any) -> None:
        """Apply the frame in a record. Its outputs are sent by the next `publish` or `checkpoint`."""
        if record.offset > self.next_offset:
            # Offsets are missing. Read those that Kafka still has; the others are lost.
            async for skipped in self._kafka.read(self.source, self.next_offset, record.offset):
                for each in skipped:
                    await self._apply(each)
        await self._apply(record)
        if (
            len(self._dead_letters) + sum(each.pending_items for each in self._drivers.values())
            > _MAX_PENDING_ITEMS
        ):
            await self.checkpoint()

    async def publish(self) -> None:
        """Run the scheduling cycles that are due and send their decisions, without waiting for a checkpoint."""
        async with self._publishing:
            async with self._engines_in_use:
                messages = await self._decide()
            await self._send(messages)

    async def checkpoint(self) -> None:
        """Write the outputs, then the changelogs, then the offset. Each is confirmed before the next begins."""
        async with self._checkpointing:
            if not self._owned or self.next_offset == self.committed:
                return
            async with self._publishing:
                async with self._engines_in_use:
                    offset, messages = self.next_offset, await self._decide()
                    pending = {name: self._take_checkpoint(driver) for name, driver in self._drivers.items()}
                    dead_letters, self._dead_letters = self._dead_letters, []
                await self._send(messages)
            await publish_dead_letters(self._kafka, dead_letters)
            for cluster, changes in pending.items():
                await publish_dead_letters(self._kafka, changes.dead_letters)
                await self._write(self._kafka.topics.ledger, cluster, changes.records)
            # After a long silence, such as a paused process, the changelogs may have a new owner.
            overdue = time.monotonic() - self._committed_at > self._recheck_seconds
            if overdue and not await self._commit_as_owner(self.committed):
                return
            await self._write_changelogs(list(pending.values()))
            is_owner = await self._commit_as_owner(offset) and not self._only_replay_of
            if is_owner and any(changelog.has_foreign_writes for changelog in self._changelogs):
                for changelog in self._changelogs:
                    await changelog.repair()

    @property
    def owned(self) -> bool:
        return self._owned

    def close(self) -> None:
        self._owned = False
        for driver in self._drivers.values():
            driver.retire()
        self._drivers = {}

    async def _apply(self, record: Any) -> None:
        if record.offset > self.next_offset and not self._only_replay_of:
            await self._note_lost(record.offset - self.next_offset)
        try:
            frame = decode_frame(record.value or b"")
            if not frame.cluster or "/" in frame.cluster:
                raise ValueError("the frame has no valid cluster name")
        except (msgspec.DecodeError, ValueError, RecursionError) as error:
            if not self._only_replay_of:
                self._dead_letters.append(unreadable(record, error))
        else:
            if not self._only_replay_of or (frame.replay and frame.cluster == self._only_replay_of):
                await self._apply_frame(frame, record.headers)
        self.next_offset = record.offset + 1

    async def _apply_frame(self, frame: Frame, headers: Headers) -> None:
        if frame.term == 0 and frame.cluster not in self._drivers:
            self._early_snapshots[frame.cluster] = frame
        else:
            driver = await self._driver_for(frame, headers)
            async with self._engines_in_use:
                driver.apply(frame)

    async def _note_lost(self, count: int) -> None:
        log.error("Kafka deleted %d frames of %s before they were read; listing afresh", count, self.source)
        LOST_FRAMES.inc(count)
        for cluster in self._changelogs.objects.clusters() | self._drivers.keys():
            driver = self._drivers.get(cluster) or await self._recover(cluster, "observe")
            async with self._engines_in_use:
                driver.note_lost_frames()

    async def _driver_for(self, frame: Frame, headers: Headers) -> EngineDriver:
        """Return the driver of the frame's cluster. It is rebuilt if the connector's mode has changed."""
        driver = self._drivers.get(frame.cluster)
        asked = _MODES.get(dict(headers or ()).get(MODE_HEADER, b""))
        mode = frame.replay or asked or (driver.mode if driver else "observe")
        if driver is None:
            return await self._recover(frame.cluster, mode)
        if mode == driver.mode or frame.term < driver.engine.cursor.term:
            return driver
        del driver  # Lets the old engine be freed before the new one is built.
        await self.checkpoint()
        return await self._recover(frame.cluster, mode)

    async def _recover(self, cluster: str, mode: Mode) -> EngineDriver:
        """Build a cluster's engine from the objects changelog."""
        facts = await self._changelogs.objects.take(cluster)
        if cluster in self._drivers:
            self._drivers.pop(cluster).retire()
            collect_engines()
        # In a thread: a large cluster takes seconds, and the connector may share this loop.
        with long_lived():
            driver = await asyncio.to_thread(EngineDriver, cluster, self._settings, mode, facts)
        log.info("Took up cluster %s in %s mode", cluster, mode)
        if early := self._early_snapshots.pop(cluster, None):
            driver.apply(early)
        self._drivers[cluster] = driver
        self._recovered.add(cluster)
        return driver

    def _take_checkpoint(self, driver: EngineDriver) -> PendingCheckpoint:
        pending = driver.take_checkpoint()
        if driver.cluster in self._recovered and driver.checkpoints:
            # A crash between two changelogs can leave node and job rows for objects that the engine lacks.
            self._recovered.remove(driver.cluster)
            for changelog, writes in (
                (self._changelogs.nodes, pending.nodes),
                (self._changelogs.jobs, pending.jobs),
            ):
                known = dict(writes)
                writes += [(key, None) for key in changelog.keys_of(driver.cluster) if key not in known]
        return pending

    async def _decide(self) -> list[_Messages]:
        for driver in list(self._drivers.values()):
            try:
                await run_cycle(driver)
            except Exception:
                self.close()  # Its engine may be half-changed, and must not be checkpointed.
                raise
        topics = self._kafka.topics
        messages: list[_Messages] = []
        for cluster, driver in self._drivers.items():
            events, controls = driver.decide()
            messages += [(topics.events, cluster, events), (topics.control, cluster, controls)]
        return [each for each in messages if each[2]]

    async def _send(self, messages: list[_Messages]) -> None:
        for topic, cluster, contents in messages:
            await self._write(topic, cluster, contents)

    async def _write(self, topic: str, cluster: str, messages: Iterable[object]) -> None:
        if self._owned:
            key = cluster.encode()
            headers = CLOUD_EVENT_HEADERS if topic == self._kafka.topics.events else ()
            pairs = ((key, encode(message)) for message in messages)
            await self._kafka.write(self._kafka.partition_of(topic, cluster), pairs, headers)

    async def _write_changelogs(self, pending: list[PendingCheckpoint]) -> None:
        await self._changelogs.nodes.write(write for each in pending for write in each.nodes)
        await self._changelogs.jobs.write(write for each in pending for write in each.jobs)
        await self._changelogs.objects.write(write for each in pending for write in each.objects)

    async def _commit_as_owner(self, offset: int) -> bool:
        """Commit an offset, which only the partition's owner can. If that fails, close and return False."""
        asked_at = time.monotonic()
        if self._owned and await self._commit(self.source, offset):
            self.committed, self._committed_at = offset, asked_at
        else:
            self.close()
        return self._owned
