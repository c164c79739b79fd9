"""Replays steps over Kafka, and waits until whoever owns the partitions has stored them."""

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from dataclasses import dataclass
from operator import attrgetter
from typing import TypeVar

import msgspec

from streams.agents.stand_in import StandInWorker
from streams.errors import SlotstreamError
from streams.kafka.client import ConsumerRecord, KafkaClient, TopicPartition
from streams.kafka.monitor import TopicMonitor
from streams.kafka.sink import SinkConsumer, decode_dead_letter
from streams.kafka.transport import KafkaTransport
from streams.messages.events import Event, decode_event
from streams.messages.records import DeadLetter
from streams.pipeline.retry import Retrier
from streams.pipeline.tasks import run_together
from streams.replay.embedded import LiveClusterError
from streams.replay.frames import FrameBuilder, ReplayMode, Step
from streams.settings import Settings
from streams.warehouse import Warehouse
from streams.warehouse.queries.clusters import identity, live_clusters

T = TypeVar("T")

_STAND_IN = "slotstream-replay"
_OUTAGE_SECONDS = 60
_POLL_SECONDS = 0.2
# Live clusters may share the partition, and must not queue behind a whole recording.
_FRAMES_AHEAD = 64


@dataclass(frozen=True, slots=True)
class KafkaReplay:
    hosts: str
    cluster: str
    settings: Settings
    warehouse: Warehouse
    may_store: bool
    """False if another process holds the warehouse, whose sink must then do it."""
    mode: ReplayMode
    on_event: Callable[[Event], None] | None
    on_dead_letter: Callable[[DeadLetter], None]

    async def play(self, steps: Iterable[Step]) -> None:
        async with KafkaClient(self.hosts, self.settings, Retrier(_OUTAGE_SECONDS)) as kafka:
            await kafka.connect()
            transport = KafkaTransport(kafka, self.cluster, self.mode)
            last = await transport.last_position()
            if (last and not last.replay) or self.cluster in live_clusters(self.warehouse):
                raise LiveClusterError(self.cluster)
            # The term comes from the clock, as a connector's does, so that two writers never share one.
            term = max(last.term + 1 if last else 1, time.time_ns() // 1_000_000)
            builder = FrameBuilder(self.cluster, term, self.mode)
            sink_group = kafka.topics.sink_group(identity(self.warehouse))
            worker = StandInWorker(
                kafka, self.settings, self.cluster, await kafka.end_offset(transport.frames)
            )
            await run_together(
                self._play(kafka, transport, worker, builder, steps, sink_group),
                _stand_in(kafka, kafka.topics.worker_group, worker.run),
                _stand_in(kafka, sink_group, lambda: self._store(kafka, sink_group)),
                TopicMonitor(kafka).run(),
            )
            if (last := await transport.last_position()) and last.term > term:
                raise SlotstreamError(
                    f"another replay or a connector took over cluster {self.cluster} meanwhile, "
                    "so events may be missing: choose another --cluster"
                )

    async def _play(
        self,
        kafka: KafkaClient,
        transport: KafkaTransport,
        worker: StandInWorker,
        builder: FrameBuilder,
        steps: Iterable[Step],
        sink_group: str,
    ) -> None:
        topics = kafka.topics
        outputs = {topic: kafka.partition_of(topic, self.cluster) for topic in topics.stored}
        starts = {topic: await kafka.end_offset(source) for topic, source in outputs.items()}
        frames, sent = builder.frames(steps), deque[int](maxlen=_FRAMES_AHEAD)
        while frame := await asyncio.to_thread(next, frames, None):
            if len(sent) == _FRAMES_AHEAD:
                await _wait_until_applied(kafka, worker, transport.frames, sent[0])
            sent.append(await transport.send(frame))
        if sent:
            await _wait_until_applied(kafka, worker, transport.frames, sent[-1])
        ends = {topic: await kafka.end_offset(source) for topic, source in outputs.items()}

        def published(topic: str) -> AsyncIterator[list[ConsumerRecord]]:
            return kafka.read(outputs[topic], starts[topic], ends[topic])

        async for dead_letter in self._own_messages(
            published(topics.dead_letters), decode_dead_letter, attrgetter("place")
        ):
            if located := builder.locate(dead_letter):
                self.on_dead_letter(located)
        if self.on_event:
            async for event in self._own_messages(published(topics.events), decode_event, attrgetter("id")):
                self.on_event(event)
        for topic, source in outputs.items():
            if ends[topic] > starts[topic]:
                await _wait_for_commit(kafka, sink_group, source, ends[topic])

    async def _own_messages(
        self,
        batches: AsyncIterator[list[ConsumerRecord]],
        decode: Callable[[bytes], T],
        identify: Callable[[T], str],
    ) -> AsyncIterator[T]:
        """Yield this cluster's messages without duplicates, which a worker that takes over may write."""
        key, seen = self.cluster.encode(), set()
        async for records in batches:
            for value in (record.value for record in records if record.key == key):
                try:
                    message = decode(value or b"")
                except msgspec.DecodeError:
                    continue  # Not a worker's; the sink sets it aside.
                if identify(message) not in seen:
                    seen.add(identify(message))
                    yield message

    async def _store(self, kafka: KafkaClient, group: str) -> None:
        if self.may_store:
            await SinkConsumer(kafka, self.settings, self.warehouse, _STAND_IN).run(group)
        await asyncio.sleep(_OUTAGE_SECONDS / 2)
        raise SlotstreamError(
            f"the process that holds the data folder does not read {kafka.name}: "
            "stop it, or choose another --data"
        )


async def _wait_until_applied(
    kafka: KafkaClient, worker: StandInWorker, source: TopicPartition, offset: int
) -> None:
    """Wait until the stand-in or one of the group's workers has checkpointed the frame at `offset`."""
    while max(worker.committed, await kafka.committed(kafka.topics.worker_group, source)) <= offset:
        await asyncio.sleep(_POLL_SECONDS)


async def _wait_for_commit(kafka: KafkaClient, group: str, source: TopicPartition, offset: int) -> None:
    """Wait until a consumer group has committed `offset`."""
    while await kafka.committed(group, source) < offset:
        await asyncio.sleep(_POLL_SECONDS)


async def _stand_in(kafka: KafkaClient, group: str, work: Callable[[], Awaitable[None]]) -> None:
    """Run `work` whenever the consumer group has no member other than replays."""

    async def until_has_member(wanted: bool) -> None:
        while any(member != _STAND_IN for member in await kafka.members(group)) != wanted:
            await asyncio.sleep(1)

    while True:
        await until_has_member(False)
        await run_together(until_has_member(True), work())
