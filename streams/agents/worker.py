"""The worker: one Faust agent that feeds each cluster's frames to its engine."""

import asyncio
import logging
import time
from contextlib import suppress
from typing import Any, cast

from aiokafka import TopicPartition
from faust.types import TP, StreamT

from streams.agents.app import App
from streams.agents.faust_overrides import Consumer
from streams.agents.partition import Changelogs, PartitionProcessor
from streams.kafka.client import KafkaClient
from streams.pipeline.driver import CHECKPOINT_SECONDS
from streams.pipeline.gc_tuning import collect_engines
from streams.pipeline.metrics import LAG
from streams.pipeline.tasks import run_together
from streams.settings import Settings

log = logging.getLogger(__name__)

# While the worker lags, frames are applied for this long before a cycle runs.
_BATCH_SECONDS = 0.1
# With a long lag checkpoints are rarer, so objects that come and go between two are never written.
_BEHIND_FRAMES = 20
_CHECKPOINT_SECONDS_WHEN_BEHIND = 5
_LAST_CHECKPOINT_SECONDS = 5
_STUCK_SECONDS = 180


class Worker:
    def __init__(self, kafka: KafkaClient, settings: Settings) -> None:
        self._kafka = kafka
        self._settings = settings
        self._app = app = App(kafka, settings.kafka)
        topics = kafka.topics
        self._stores = [app.batch_store(name) for name in (topics.nodes, topics.jobs, topics.objects)]
        frames = app.topic(topics.frames, key_type=bytes, value_type=bytes, acks=False, allow_empty=True)
        app.agent(frames, name="engine")(self._consume)
        app.on_partitions_revoked.connect(self._on_revoked)
        self._partitions: dict[int, PartitionProcessor] = {}
        self._failure: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._progress_at = time.monotonic()
        self._stopping = False

    async def run(self) -> None:
        """Process frames until cancelled.

        Any error ends the worker, because Faust would restart the agent on half-changed state.
        """
        starting = asyncio.create_task(self._serve())
        checkpointing = asyncio.create_task(self._checkpoint_periodically())
        try:
            await run_together(*map(asyncio.shield, (starting, checkpointing, self._failure)))
        except asyncio.CancelledError:
            self._stopping = True
            await self._release()
            raise
        finally:
            checkpointing.cancel()
            for partition in self._partitions.values():
                partition.close()
            await self._app.stop()
            starting.cancel()

    def waiting_for(self) -> list[str]:
        """Return what keeps the worker from being ready, for `/readyz`."""
        joined = self._app.rebalancing_count and not self._app.rebalancing
        return [] if joined else ["the worker's partitions"]

    def faults(self) -> list[str]:
        """Return why the worker should be restarted, for `/healthz`."""
        idle = time.monotonic() - self._progress_at
        return [f"the worker has made no progress for {idle:.0f} s"] if idle > _STUCK_SECONDS else []

    async def _serve(self) -> None:
        async with self._kafka.translate_errors():
            await self._app.start()
            await self._app.wait_for_stopped()
            if self._app.crash_reason:
                raise self._app.crash_reason

    async def _consume(self, stream: StreamT[bytes]) -> None:
        began = None
        try:
            async for event in stream.events():
                message = event.message
                partition = await self._partition(message.partition, message.generation_id)
                if partition is None:
                    continue
                began = began or time.monotonic()
                await partition.process(message)
                if not self._lag(message.partition) or time.monotonic() - began > _BATCH_SECONDS:
                    began = None
                    for each in list(self._partitions.values()):
                        await each.publish()
        except Exception as error:
            self._fail(error)
            await asyncio.Future()

    async def _partition(self, index: int, generation: int | None) -> PartitionProcessor | None:
        """Return a partition's processor, loading it if needed. None if the record's assignment has ended."""
        if index not in self._partitions:
            if self._assignment_ended(generation):
                return None
            source = TopicPartition(self._kafka.topics.frames, index)
            changelogs = Changelogs(*(store.changelogs[index] for store in self._stores))
            for changelog in changelogs:
                await changelog.load()
            committed = await self._kafka.committed(self._kafka.topics.worker_group, source)
            if self._assignment_ended(generation):
                return None
            self._partitions[index] = PartitionProcessor(
                self._kafka, self._settings, source, changelogs, committed, self._commit
            )
        partition = self._partitions[index]
        return partition if partition.owned else None

    def _assignment_ended(self, generation: int | None) -> bool:
        return self._stopping or self._app.rebalancing or generation != self._app.consumer_generation_id

    async def _commit(self, source: TopicPartition, offset: int) -> bool:
        return await cast(Consumer, self._app.consumer).commit_offset(TP(*source), offset)

    def _lag(self, index: int) -> int:
        partition = self._partitions.get(index)
        if partition is None:
            return 0
        with suppress(AssertionError):  # The consumer's thread has just lost the partition.
            return max((self._app.consumer.highwater(TP(*partition.source)) or 0) - partition.next_offset, 0)
        return 0

    async def _checkpoint_periodically(self) -> None:
        while True:
            latest = time.monotonic() + _CHECKPOINT_SECONDS_WHEN_BEHIND
            await asyncio.sleep(CHECKPOINT_SECONDS)
            if any(self._lag(index) > _BEHIND_FRAMES for index in self._partitions):
                while time.monotonic() < latest and any(map(self._lag, self._partitions)):
                    await asyncio.sleep(_BATCH_SECONDS)
            stalled = False
            for index, partition in list(self._partitions.items()):
                before = partition.committed
                await partition.checkpoint()
                if self._partitions.get(index) is partition:
                    LAG.labels(*partition.source).set(lag := self._lag(index))
                    stalled |= not partition.owned or (lag > 0 and partition.committed == before)
            if not stalled and not self.waiting_for():
                self._progress_at = time.monotonic()

    async def _on_revoked(self, *_: Any, **__: Any) -> None:
        had_engines = bool(self._partitions)
        await self._release()
        if had_engines:
            collect_engines()

    async def _release(self) -> None:
        """Checkpoint if that is still allowed, so that the next owner repeats nothing. Then drop the engines."""
        partitions, self._partitions = self._partitions, {}
        try:
            async with asyncio.timeout(_LAST_CHECKPOINT_SECONDS):
                for partition in partitions.values():
                    await partition.checkpoint()
        except TimeoutError:
            log.warning("Could not save in time; the next owner will repeat the last frames")
        finally:
            for partition in partitions.values():
                partition.close()
                LAG.remove(*partition.source)

    def _fail(self, error: Exception) -> None:
        for partition in self._partitions.values():
            partition.close()
        if not self._failure.done():
            self._failure.set_exception(error)
