"""The Transport over Kafka: it writes a cluster's frames and reads the engine's decisions."""

import logging
from collections.abc import Callable

import msgspec
from aiokafka import TopicPartition

from streams.engine import read_cursor
from streams.kafka.client import KafkaClient
from streams.kafka.objects import ObjectsChangelog
from streams.kafka.topics import MODE_HEADER
from streams.messages.base import Message, Mode, encode
from streams.messages.controls import Control, decode_control
from streams.messages.events import Event, decode_event
from streams.messages.frames import Frame
from streams.pipeline.transport import Resume

log = logging.getLogger(__name__)

# Frames before the worker's offset are read too: finding one there saves loading the objects changelog.
_LOOK_BACK = 50


class Position(Message):
    """A frame without its events."""

    cluster: str
    term: int
    sequence: int
    versions: dict[str, str] = {}
    replay: str | None = None
    cluster_uid: str = ""
    time: int = 0


_decode_position = msgspec.json.Decoder(Position).decode


async def recent_positions(kafka: KafkaClient, source: TopicPartition) -> dict[str, Position]:
    """Return each cluster's newest frame, among those that the workers have just read or have yet to read."""
    newest: dict[str, Position] = {}
    start = max(await kafka.committed(kafka.topics.worker_group, source) - _LOOK_BACK, 0)
    async for records in kafka.read(source, start, await kafka.end_offset(source)):
        for record in records:
            try:
                found = _decode_position(record.value or b"")
            except (msgspec.DecodeError, UnicodeError, RecursionError):
                continue  # The worker sets it aside.
            last = newest.get(found.cluster)
            if (found.term, found.sequence) > ((last.term, last.sequence) if last else (1, 0)):
                newest[found.cluster] = found
    return newest


class KafkaTransport:
    def __init__(self, kafka: KafkaClient, cluster: str, mode: Mode) -> None:
        self._kafka = kafka
        self._cluster = cluster
        self._key = cluster.encode()
        self._mode = mode
        self._starts: dict[TopicPartition, int] = {}
        self.frames = kafka.partition_of(kafka.topics.frames, cluster)

    async def send(self, frame: Frame) -> int:
        """Write a frame, and return its offset once it is durable."""
        headers = [(MODE_HEADER, self._mode.encode())] if frame.term else []
        return (await self._kafka.write(self.frames, [(self._key, encode(frame))], headers)).start

    async def resume(self) -> Resume | None:
        last = await self.last_position()
        if last is None:
            return None
        if last.replay:
            return Resume(last.term, last.sequence, {}, time=last.time)
        uid = last.cluster_uid or (await self._stored_position() or last).cluster_uid
        # Without a checkpoint, as after the topic's deletion, the engine lacks all that was listed before.
        kafka = self._kafka
        has_state = await kafka.end_offset(kafka.partition_of(kafka.topics.objects, self._cluster)) > 0
        reconciled = bool(last.cluster_uid) and has_state
        return Resume(last.term, last.sequence, last.versions, uid, last.time, reconciled=reconciled)

    async def last_position(self) -> Position | None:
        """Return the position of the newest frame that the engine has or will get. None for a new cluster."""
        recent = await recent_positions(self._kafka, self.frames)
        return recent.get(self._cluster) or await self._stored_position()

    async def end_offsets(self) -> dict[str, int]:
        """Return the end of each partition that the cluster's bill depends on."""
        kafka, topics = self._kafka, self._kafka.topics
        sources = [
            kafka.partition_of(name, self._cluster) for name in (topics.frames, topics.objects, topics.ledger)
        ]
        return {f"{source.topic}/{source.partition}": await kafka.end_offset(source) for source in sources}

    async def receive(self, handle: Callable[[Event | Control], None]) -> None:
        """Pass on what has been published since `subscribe`, until cancelled."""
        kafka = self._kafka
        decoders = {kafka.topics.control: decode_control, kafka.topics.events: decode_event}
        async with kafka.consumer() as consumer:
            consumer.assign(list(self._starts))
            for source, offset in self._starts.items():
                consumer.seek(source, offset)
            while True:
                async with kafka.translate_errors():
                    batches = await consumer.getmany(timeout_ms=60_000)
                for source, records in list(batches.items()):
                    if records[0].offset < self._starts[source]:
                        # A replica that lags has called the offset out of range.
                        consumer.seek(source, self._starts[source])
                        del batches[source]
                    else:
                        self._starts[source] = records[-1].offset + 1
                for record in (record for records in batches.values() for record in records):
                    if record.key != self._key:
                        continue
                    try:
                        message = decoders[record.topic](record.value or b"")
                    except (msgspec.DecodeError, RecursionError) as error:
                        log.warning("Skipped %s offset %d: %s", record.topic, record.offset, error)
                    else:
                        handle(message)

    async def subscribe(self) -> None:
        """Set the offsets at which `receive` starts. Call it before the first `send`, or an answer may be missed."""
        topics = self._kafka.topics
        names = (topics.control, topics.events) if self._mode == "bind" else (topics.control,)
        sources = [self._kafka.partition_of(name, self._cluster) for name in names]
        self._starts = {source: await self._kafka.end_offset(source) for source in sources}

    async def _stored_position(self) -> Position | None:
        objects = ObjectsChangelog(
            self._kafka, self._kafka.partition_of(self._kafka.topics.objects, self._cluster)
        )
        await objects.load()
        cursor = read_cursor(self._cluster, await objects.take(self._cluster))
        if not cursor.term:
            return None
        replay = None if cursor.live else "observe"
        return Position(
            self._cluster,
            cursor.term,
            cursor.sequence,
            dict(cursor.versions),
            replay,
            cursor.cluster_uid,
            cursor.time,
        )
