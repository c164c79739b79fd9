"""The owner's work on one partition of `cluster-events`: it decides, publishes and checkpoints."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import Any

from aiokafka import TopicPartition

from streams.agents.engines import Engines, profile_of
from streams.kafka.client import KafkaClient
from streams.kafka.dead_letters import publish_dead_letters
from streams.kafka.objects import CheckpointEnd
from streams.kafka.topics import CLOUD_EVENT_HEADERS
from streams.messages.base import encode
from streams.messages.controls import Epoch
from streams.pipeline.cycles import run_cycle
from streams.pipeline.driver import EngineDriver, PendingCheckpoint

log = logging.getLogger(__name__)
# A checkpoint takes memory in proportion to what it writes, so one is forced beyond this many items.
_MAX_PENDING_ITEMS = 40_000

Commit = Callable[[TopicPartition, int], Awaitable[bool]]
"""Commits an offset. Returns False while the group does not confirm that the partition is ours."""

_Messages = tuple[str, str, Sequence[object]]
"""A topic, a cluster, and the messages for them."""


class PartitionProcessor:
    def __init__(self, kafka: KafkaClient, engines: Engines, commit: Commit) -> None:
        settings = engines.live.current
        self.engines = engines
        self.source = engines.source
        self.committed = self._saved = engines.next_offset
        engines.before_rebuilding = self.checkpoint
        self._kafka = kafka
        self._profile = profile_of(settings)
        self._changelogs = engines.changelogs
        self._commit = commit
        self._epochs: dict[str, str] = {}
        """By cluster, the epoch in which we have decided."""
        self._processing = asyncio.Lock()
        self._publishing = asyncio.Lock()
        self._checkpointing = asyncio.Lock()
        self._committed_at = time.monotonic()
        self._recheck_seconds = settings.kafka.session_timeout.seconds / 2

    @property
    def next_offset(self) -> int:
        return self.engines.next_offset

    @property
    def owned(self) -> bool:
        return not self.engines.closed

    async def process(self, record: Any) -> None:
        """Apply the frame in a record. Its outputs are sent by the next `publish` or `checkpoint`."""
        async with self._processing:
            # If offsets are missing, read those that Kafka still has.
            async for skipped in self._kafka.read(self.source, self.next_offset, record.offset):
                for each in skipped:
                    await self._apply(each)
            await self._apply(record)

    async def publish(self) -> None:
        """Run the scheduling cycles that are due and send their decisions, without waiting for a checkpoint."""
        async with self._publishing:
            async with self.engines.in_use:
                messages = await self._decide()
            await self._send(messages)

    async def checkpoint_as_owner(self) -> None:
        """Checkpoint, unless the group has long been silent and does not confirm that the partition is ours."""
        overdue = time.monotonic() - self._committed_at > self._recheck_seconds
        if self.next_offset == self.committed or (overdue and not await self._try_commit(self.committed)):
            return
        await self.checkpoint()

    async def checkpoint(self) -> None:
        """Write the outputs, then the changelogs, then the offset. Each is confirmed before the next begins."""
        async with self._checkpointing:
            if self.owned and self.next_offset != self._saved:
                await self._save()
            if await self._try_commit(self._saved) and not self.engines.only_replay_of:
                await self._repair()

    async def _apply(self, record: Any) -> None:
        engines = self.engines
        await engines.apply(record)
        unsaved = len(engines.dead_letters) + sum(each.pending_items for each in engines.drivers.values())
        if unsaved > _MAX_PENDING_ITEMS:
            await self.checkpoint()

    async def _save(self) -> None:
        engines, (nodes, jobs, objects) = self.engines, self._changelogs
        async with self._publishing:
            async with engines.in_use:
                offset, messages = self.next_offset, await self._decide()
                pending = {name: self._take_checkpoint(driver) for name, driver in engines.drivers.items()}
                dead_letters, engines.dead_letters = engines.dead_letters, []
            await self._send(messages)
        await publish_dead_letters(self._kafka, dead_letters)
        for cluster, changes in pending.items():
            await publish_dead_letters(self._kafka, changes.dead_letters)
            await self._write(self._kafka.topics.ledger, cluster, changes.records)
        # The public tables have no fence, so a deposed worker had better not write to them.
        if not await self._is_still_writer():
            return
        await nodes.write(write for each in pending.values() for write in each.nodes)
        await jobs.write(write for each in pending.values() for write in each.jobs)
        rows = (write for each in pending.values() for write in each.objects)
        if engines.only_replay_of:
            await objects.write(rows)
        else:
            await objects.write_checkpoint(rows, CheckpointEnd(offset, self._profile))
        # Rows that came after another's fence are void, and their frames must not be committed.
        if not objects.has_foreign_writes or await self._is_still_writer():
            self._saved = offset

    async def _repair(self) -> None:
        nodes, jobs, objects = self._changelogs
        if objects.has_foreign_writes and await self._is_still_writer():
            await objects.repair()
        await nodes.repair()
        await jobs.repair()

    def _take_checkpoint(self, driver: EngineDriver) -> PendingCheckpoint:
        pending = driver.take_checkpoint()
        if pending.has_all_rows:
            # A crash between two changelogs can leave node and job rows for objects that the engine lacks.
            for changelog, writes in (
                (self._changelogs.nodes, pending.nodes),
                (self._changelogs.jobs, pending.jobs),
            ):
                known = dict(writes)
                writes += [(key, None) for key in changelog.keys_of(driver.cluster) if key not in known]
        return pending

    async def _decide(self) -> list[_Messages]:
        topics = self._kafka.topics
        messages: list[_Messages] = []
        for cluster, driver in list(self.engines.drivers.items()):
            if proposal := driver.proposer.next_frame(self.engines.live):
                messages.append((topics.frames, cluster, [proposal]))
            try:
                await run_cycle(driver)
            except Exception:
                self.engines.close()  # Its engine may be half-changed, and must not be checkpointed.
                raise
        is_turning_point = bool(messages)
        for cluster, driver in self.engines.drivers.items():
            events, controls = driver.decide()
            messages += [(topics.events, cluster, events), (topics.control, cluster, controls)]
            is_turning_point |= any(isinstance(each, Epoch) for each in controls)
            is_turning_point |= self._epochs.get(cluster, "") != driver.engine.epoch
            self._epochs[cluster] = driver.engine.epoch
        # A deposed worker must not change the policy, ask for an epoch, or use one that it was granted late.
        if is_turning_point and not await self._is_still_writer():
            return []
        return [each for each in messages if each[2]]

    async def _send(self, messages: list[_Messages]) -> None:
        for topic, cluster, contents in messages:
            await self._write(topic, cluster, contents)

    async def _write(self, topic: str, cluster: str, messages: Iterable[object]) -> None:
        if self.owned:
            key = cluster.encode()
            headers = CLOUD_EVENT_HEADERS if topic == self._kafka.topics.events else ()
            pairs = ((key, encode(message)) for message in messages)
            await self._kafka.write(self._kafka.partition_of(topic, cluster), pairs, headers)

    async def _is_still_writer(self) -> bool:
        if self.owned and await self._changelogs.objects.is_fenced_off():
            log.warning("Another worker has taken over %s", self.source)
            self.engines.close()
        return self.owned

    async def _try_commit(self, offset: int) -> bool:
        asked_at = time.monotonic()
        if accepted := self.owned and await self._commit(self.source, offset):
            self.committed, self._committed_at = offset, asked_at
        return accepted
