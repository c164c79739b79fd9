"""One partition in one worker: it stands by, takes over, works as owner, and gives way."""

import asyncio
import time
from contextlib import suppress
from typing import Any

from aiokafka import TopicPartition

from streams.agents.engines import Changelogs, Engines
from streams.agents.group import Group
from streams.agents.processor import PartitionProcessor
from streams.agents.standby import Standby
from streams.kafka.client import KafkaClient
from streams.pipeline.driver import CHECKPOINT_SECONDS
from streams.pipeline.gc_tuning import collect_engines
from streams.pipeline.live_settings import LiveSettings
from streams.pipeline.metrics import LAG
from streams.pipeline.tasks import run_together

_FOLLOW_SECONDS = 0.25
_POLL_SECONDS = 0.05
# The group's consumer can take this long to deliver again after a rebalance.
_RESUME_SECONDS = 2
# With a long lag checkpoints are rarer, so objects that come and go between two are never written.
_BEHIND_FRAMES = 20
_CHECKPOINT_SECONDS_WHEN_BEHIND = 5


class Partition:
    def __init__(self, kafka: KafkaClient, live: LiveSettings, group: Group, index: int) -> None:
        self._kafka = kafka
        self._live = live
        self._group = group
        self._source = TopicPartition(kafka.topics.frames, index)
        self._standby = Standby(kafka, live, index)
        self._is_ours, self._is_not_ours = asyncio.Event(), asyncio.Event()
        self._has_frames, self._is_decided, self._is_hurried = (asyncio.Event() for _ in range(3))
        self._reads_itself_until = 0.0
        self.processor: PartitionProcessor | None = None
        self._has_looked = False
        self.progress_at = time.monotonic()
        self.set_owned(False)

    @property
    def is_ours(self) -> bool:
        return self._is_ours.is_set()

    @property
    def is_ready(self) -> bool:
        """Whether it is the owner, has built the engines to stand by with, or has found that it cannot."""
        return self.is_ours or (self._has_looked and not self._standby.is_building)

    @property
    def has_engines(self) -> bool:
        engines = self.processor.engines if self.processor else self._standby.engines
        # One that is being taken over counts too, lest the group should move it as if it were idle.
        return bool(engines.drivers) if engines else self.is_ours and self._has_frames.is_set()

    @property
    def lag(self) -> int:
        end = self._group.end_offset(self._source)
        return max(end - self.processor.next_offset, 0) if self.processor else 0

    def set_owned(self, owned: bool) -> None:
        (self._is_ours if owned else self._is_not_ours).set()
        (self._is_not_ours if owned else self._is_ours).clear()
        if owned:
            self.read_itself_for(_RESUME_SECONDS)
        else:
            self._is_decided.set()
            if self.processor:
                self.processor.engines.close()

    def read_itself_for(self, seconds: float) -> None:
        """Fetch frames without the group's consumer, which delivers none around a rebalance."""
        self._reads_itself_until = time.monotonic() + seconds
        self._is_hurried.set()

    async def deliver(self, record: Any) -> None:
        """Apply a record from the group's consumer. It waits while the partition is being taken over."""
        self._has_frames.set()
        while self.is_ours and self.processor is None:
            self._is_decided.clear()
            await self._is_decided.wait()
        if self.processor:
            await self.processor.process(record)

    async def run(self) -> None:
        try:
            while True:
                if self.is_ours:
                    await self._own()
                    continue
                await self._standby.follow()
                self._has_looked, self.progress_at = True, time.monotonic()
                await _wait(self._is_ours, _FOLLOW_SECONDS)
        finally:
            self.set_owned(False)
            self._standby.close()

    async def _own(self) -> None:
        engines = await self._take_over()
        if engines is None:
            return
        self.processor = processor = PartitionProcessor(self._kafka, engines, self._group.commit)
        self._is_decided.set()
        self.read_itself_for(_RESUME_SECONDS)
        try:
            await run_together(
                self._is_not_ours.wait(), self._keep_checkpointing(processor), self._keep_reading(processor)
            )
        finally:
            engines.close()
            self.processor = None
            LAG.remove(*self._source)
        collect_engines()

    async def _take_over(self) -> Engines | None:
        kafka, source, following = self._kafka, self._source, self._standby.engines
        changelogs = Changelogs.of(kafka, source.partition)
        if not (self._has_frames.is_set() or await kafka.end_offset(changelogs.objects.changelog)):
            # An empty changelog stays so, since that tells a connector that the workers have no state.
            await run_together(self._has_frames.wait(), self._is_not_ours.wait())
            return None
        self._has_frames.set()
        offset = (
            following.next_offset if following else await kafka.committed(kafka.topics.worker_group, source)
        )
        del following
        if offset > await kafka.end_offset(source):
            # The topic was deleted and made again, and that offset is of the old one.
            self._standby.close()
            offset = 0
        # Only the owner can commit. A worker that has yet to learn of its loss must not fence its successor off.
        if not await self._group.commit(source, offset):
            await asyncio.sleep(_POLL_SECONDS)
            return None
        if engines := await self._standby.hand_over():
            await engines.changelogs.objects.restore_overwritten()
            return engines
        await changelogs.objects.write_fence()
        for changelog in changelogs:
            await changelog.load()
        engines = Engines(kafka, self._live, changelogs, offset)
        if changelogs.objects.overwritten:
            await changelogs.objects.restore_overwritten()
            await engines.list_afresh("a deposed worker wrote to the changelog")
        return engines

    async def _keep_reading(self, processor: PartitionProcessor) -> None:
        while True:
            await self._is_hurried.wait()
            end = await self._kafka.end_offset(self._source)
            async for records in self._kafka.read(self._source, processor.next_offset, end):
                for record in records:
                    await processor.process(record)
                if time.monotonic() > self._reads_itself_until:
                    break
            await processor.publish()
            await asyncio.sleep(_POLL_SECONDS)
            if time.monotonic() > self._reads_itself_until:
                self._is_hurried.clear()

    async def _keep_checkpointing(self, processor: PartitionProcessor) -> None:
        while processor.owned:
            latest = time.monotonic() + _CHECKPOINT_SECONDS_WHEN_BEHIND
            await asyncio.sleep(CHECKPOINT_SECONDS)
            if self.lag > _BEHIND_FRAMES:
                while self.lag and time.monotonic() < latest:
                    await asyncio.sleep(_POLL_SECONDS)
            before = processor.committed
            await processor.checkpoint_as_owner()
            LAG.labels(*self._source).set(lag := self.lag)
            if not lag or processor.committed != before:
                self.progress_at = time.monotonic()


async def _wait(event: asyncio.Event, seconds: float) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
