"""One process's connection to Kafka. It creates the topics, and writes, reads and queries with retries."""

import asyncio
import logging
import re
import ssl
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any, NamedTuple, Self, TypeVar

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, ConsumerRecord, TopicPartition, errors
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.conn import collect_hosts, create_conn
from aiokafka.partitioner import murmur2

from streams.errors import InvalidInputError, SlotstreamError, UnreachableError
from streams.kafka.aiokafka_overrides import (
    abort_producer,
    never_create_topics_by_asking,
    stop_consumer,
    track_connections,
)
from streams.kafka.hedging import first_answer
from streams.kafka.lost_brokers import BrokerWatch
from streams.kafka.security import security_options
from streams.kafka.topics import Topics
from streams.kafka.upkeep import Layout, TopicUpkeep, WrongPolicy
from streams.pipeline.retry import Retrier
from streams.settings import Settings

__all__ = ["FETCH_BYTES", "METADATA_SECONDS", "ConsumerRecord", "Headers", "KafkaClient", "TopicPartition"]

T = TypeVar("T")
Pair = tuple[bytes, bytes | None]
Headers = Sequence[tuple[str, bytes]]
_Reader = tuple[AIOKafkaConsumer, AsyncExitStack]

FETCH_BYTES = 2 * 1024 * 1024
METADATA_SECONDS = 5
"""How often a client asks who leads. A consumer that resets its offset at a former leader never asks by itself."""
# Under the 1 MB that a topic created by someone else is likely to allow.
_BATCH_BYTES = 900_000
_ANSWER_SECONDS = 10
_DESCRIBE_SECONDS = 15
# A paused broker keeps its connections open. Kafka replaces it within 9 s, so we must have asked again by then.
_REQUEST_SECONDS = 4
_LATEST_RECORDS = 200
_HOST = re.compile(r"(?:[\w.-]+|\[[0-9A-Fa-f:.]+\])(?::[0-9]{1,5})?")
_REFUSALS = (
    errors.AuthenticationFailedError,
    errors.SaslAuthenticationFailed,
    errors.UnsupportedSaslMechanismError,
    errors.IllegalSaslStateError,
    errors.TopicAuthorizationFailedError,
    errors.GroupAuthorizationFailedError,
    errors.ClusterAuthorizationFailedError,
    errors.MessageSizeTooLargeError,
    errors.InvalidReplicationFactorError,
    errors.InvalidConfigurationError,
    errors.InvalidSessionTimeoutError,
    errors.PolicyViolationError,
    ssl.SSLCertVerificationError,
)


class Description(NamedTuple):
    layout: Layout
    problems: list[str]
    """Why `connect` would refuse the topics."""
    wrong_policies: list[WrongPolicy]


class KafkaClient:
    def __init__(self, hosts: str, settings: Settings, retrier: Retrier) -> None:
        self.hosts = [host.strip().removeprefix("kafka://") for host in hosts.split(",")]
        if not all(map(_HOST.fullmatch, self.hosts)):
            raise InvalidInputError("--kafka takes HOST:PORT, or several with commas between them")
        self.name = f"Kafka at {','.join(self.hosts)}"
        self.topics = Topics(settings.kafka)
        self.security = security_options(settings.kafka)
        self.retrier = retrier
        self._settings = settings.kafka
        self._connection_options = {
            "client_id": "slotstream",
            "request_timeout_ms": _REQUEST_SECONDS * 1000,
            **self.security,
        }
        self._options = {
            "bootstrap_servers": self.hosts,
            "metadata_max_age_ms": METADATA_SECONDS * 1000,
            **self._connection_options,
        }
        self._partitions: dict[str, int] = {}
        self._held = AsyncExitStack()
        self._producer: AIOKafkaProducer | None = None
        self._opening = asyncio.Lock()
        self._readers: defaultdict[str, list[_Reader]] = defaultdict(list)
        """By topic, the consumers that `read` has done with. A standby reads several times a second."""
        never_create_topics_by_asking()
        track_connections()
        # During an outage it complains ten times a second; TopicMonitor reports that once per attempt.
        logging.getLogger("aiokafka").setLevel("INFO" if settings.log.level == "trace" else "CRITICAL")

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._close_producer(self._producer)
        await asyncio.gather(*(held.aclose() for idle in self._readers.values() for _, held in idle))
        await self._held.aclose()

    async def connect(self) -> None:
        """Try once to connect. Create the topics that are missing, and mend or refuse those that are unfit."""
        async with self.translate_errors(3 * _ANSWER_SECONDS), AsyncExitStack() as held:
            await self._start_admin(held)
            layout = await self._upkeep.create_missing()
            self._partitions = layout.partitions
            self._offsets = await held.enter_async_context(self.consumer(fetch_max_wait_ms=50))
            if problems := await self._upkeep.mend(layout) or await self._moved_clusters():
                raise InvalidInputError(f"{self.name}: {'; '.join(problems)}")
            self._held = held.pop_all()

    async def avoid_lost_brokers(self) -> None:
        """Run until cancelled. Without it, a broker's loss costs each client its own time limits."""
        await BrokerWatch(self.hosts, self._connection_options).run()

    async def describe(self) -> Description:
        """Look at the brokers and our topics. It is called instead of `connect`, and changes nothing."""
        async with self.translate_errors(_DESCRIBE_SECONDS), AsyncExitStack() as held:
            await self._start_admin(held)
            layout = await self._upkeep.layout(whole_cluster=True)
            self._partitions = layout.partitions
            self._offsets = await held.enter_async_context(self.consumer(fetch_max_wait_ms=50))
            problems = self._upkeep.problems(layout) or await self._moved_clusters()
            return Description(layout, problems, await self._upkeep.wrong_policies(layout))

    async def current_partition_counts(self) -> dict[str, int]:
        """Ask for them anew. An outage is reported and waited out."""
        return (await self._request(self._upkeep.layout)).partitions

    async def mend_topics(self) -> list[str]:
        """Try once to mend the topics, and return what remains wrong."""
        async with self.translate_errors(_ANSWER_SECONDS):
            return await self._upkeep.mend(await self._upkeep.layout(whole_cluster=True))

    async def end_offsets(self, sources: list[TopicPartition]) -> dict[TopicPartition, int]:
        """Try once."""
        async with self.translate_errors(_REQUEST_SECONDS):
            return dict(await self._offsets.end_offsets(sources))

    def partition_count(self, topic: str) -> int:
        return self._partitions[topic]

    def partition_of(self, topic: str, cluster: str) -> TopicPartition:
        """Return the partition for a cluster's key, as Kafka's default partitioner would choose it."""
        count = min(self._partitions[topic], self._settings.partitions_in_use or self._partitions[topic])
        return TopicPartition(topic, (murmur2(cluster.encode()) & 0x7FFFFFFF) % count)

    async def write(self, partition: TopicPartition, pairs: Iterable[Pair], headers: Headers = ()) -> range:
        """Write records in batches. Each is confirmed before the next is sent, so a failure leaves no gap.

        Returns the offsets from the first record to the last, which may include those of other writers.
        """
        offsets = []
        for batch in _batches(pairs):
            first = await self.retrier.retry("kafka", lambda: self._send(partition, batch, headers))  # noqa: B023
            offsets += [first, first + len(batch)]
        return range(offsets[0], offsets[-1]) if offsets else range(0)

    async def read(self, source: TopicPartition, start: int, end: int) -> AsyncIterator[list[ConsumerRecord]]:
        """Yield the records from offset `start` up to `end` that Kafka still has."""
        if start >= end:
            return
        idle = self._readers[source.topic]
        consumer, held = idle.pop() if idle else await self._request(self._open_reader)
        try:
            consumer.assign([source])
            consumer.seek(source, start)
            while await consumer.position(source) < end:
                async with self.translate_errors():
                    records = (await consumer.getmany(timeout_ms=500)).get(source, [])
                if records and records[0].offset < start:
                    consumer.seek(source, start)  # A replica that lags has called the offset out of range.
                elif records:
                    start = records[-1].offset + 1
                    yield [record for record in records if record.offset < end]
        except BaseException:
            await held.aclose()
            raise
        consumer.unsubscribe()
        idle.append((consumer, held))

    async def end_offset(self, source: TopicPartition) -> int:
        offset: int = (await self._request(lambda: self._offsets.end_offsets([source])))[source]
        return offset

    async def committed(self, group: str, source: TopicPartition) -> int:
        found = await self._request(
            lambda: first_answer(lambda: self._admin.list_consumer_group_offsets(group, partitions=[source]))
        )
        return max(int(found[source].offset), 0) if source in found else 0

    async def members(self, group: str) -> list[str]:
        """Return the client ids of a consumer group's members."""
        (answer,) = await self._request(lambda: self._admin.describe_consumer_groups([group]))
        return [member["client_id"] for member in answer.to_object()["groups"][0]["members"]]

    @asynccontextmanager
    async def consumer(self, *topics: str, **options: Any) -> AsyncIterator[AIOKafkaConsumer]:
        defaults = {
            "enable_auto_commit": False,
            "auto_offset_reset": "earliest",
            "max_partition_fetch_bytes": FETCH_BYTES,
        }
        consumer = AIOKafkaConsumer(*topics, **self._options | defaults | options)
        try:
            async with self.translate_errors():
                await consumer.start()
            yield consumer
        finally:
            await stop_consumer(consumer)

    @asynccontextmanager
    async def translate_errors(self, seconds: float | None = None) -> AsyncIterator[None]:
        """Raise UnreachableError if Kafka does not answer in time, and SlotstreamError if it refuses."""
        try:
            async with asyncio.timeout(seconds):
                yield
        except errors.InvalidTimestampError:
            remedy = "set the clock right, or give the topics message.timestamp.type=LogAppendTime"
            raise SlotstreamError(f"{self.name} refuses the time of this machine: {remedy}") from None
        except _REFUSALS as error:
            raise SlotstreamError(f"{self.name}: {error}") from None
        except (errors.KafkaError, OSError) as error:
            cause = str(error) or "no answer in time"
            raise UnreachableError(f"cannot reach {self.name}: {cause}") from None

    async def _request(self, call: Callable[[], Awaitable[T]]) -> T:
        async def attempt() -> T:
            async with self.translate_errors(_ANSWER_SECONDS):
                return await call()

        return await self.retrier.retry("kafka", attempt)

    async def _open_reader(self) -> _Reader:
        held = AsyncExitStack()
        # It reads only what is known to be there. A long poll beyond that would hold up its next use.
        return await held.enter_async_context(self.consumer(fetch_max_wait_ms=10)), held

    async def _probe(self) -> None:
        """Open a bare connection. Unlike a client that cannot start, it says why it failed."""
        failure: Exception | None = None
        for host, port, _ in collect_hosts(self.hosts):
            try:
                timeout_ms = _ANSWER_SECONDS * 1000 / len(self.hosts)
                (await create_conn(host, port, request_timeout_ms=timeout_ms, **self.security)).close()
                return
            except (errors.KafkaError, OSError) as error:
                failure = error
        assert failure
        raise failure

    async def _start_admin(self, held: AsyncExitStack) -> None:
        await self._probe()
        self._admin = AIOKafkaAdminClient(**self._options)
        held.push_async_callback(self._admin.close)
        await self._admin.start()
        self._upkeep = TopicUpkeep(self._admin, self.topics, self._settings)

    async def _moved_clusters(self) -> list[str]:
        """Find clusters whose latest checkpoints are not in the partition that their name now leads to."""
        topic = self.topics.objects
        if self._settings.partitions_in_use or topic not in self._partitions:
            return []
        sources = [TopicPartition(topic, index) for index in range(self._partitions[topic])]
        ends = {source: end for source, end in (await self._offsets.end_offsets(sources)).items() if end}
        stored: defaultdict[str, set[TopicPartition]] = defaultdict(set)
        for source, end in ends.items():
            self._offsets.assign([source])
            self._offsets.seek(source, max(end - _LATEST_RECORDS, 0))
            while await self._offsets.position(source) < end:
                for record in (await self._offsets.getmany(timeout_ms=200)).get(source, []):
                    cluster, slash, _ = (record.key or b"").decode(errors="replace").partition("/")
                    if slash:
                        stored[cluster].add(source)
        self._offsets.unsubscribe()
        return [
            f"partitions were added to {topic}, which would part the cluster {cluster} from its state: "
            "set kafka.partitionsInUse to the number that it had before"
            for cluster, found in stored.items()
            if self.partition_of(topic, cluster) not in found
        ]

    async def _send(self, partition: TopicPartition, pairs: list[Pair], headers: Headers) -> int:
        producer = None
        try:
            async with self.translate_errors(2 * _ANSWER_SECONDS):
                producer = self._producer or await self._open_producer()
                batch, listed = producer.create_batch(), list(headers)
                for key, value in pairs:
                    appended = batch.append(timestamp=None, key=key, value=value, headers=listed)
                    assert appended is not None
                delivery = await producer.send_batch(batch, partition.topic, partition=partition.partition)
                offset: int = (await delivery).offset
                return offset
        except UnreachableError:
            # An idempotent producer that has given up on a batch is of no further use.
            await self._close_producer(producer)
            raise

    async def _open_producer(self) -> AIOKafkaProducer:
        async with self._opening:
            if self._producer is None:
                compression = self._settings.compression
                producer = AIOKafkaProducer(
                    **self._options,
                    enable_idempotence=True,
                    max_batch_size=2 * _BATCH_BYTES,
                    compression_type=None if compression == "none" else compression,
                )
                try:
                    await producer.start()
                except BaseException:
                    await producer.stop()
                    raise
                self._producer = producer
            return self._producer

    async def _close_producer(self, producer: AIOKafkaProducer | None) -> None:
        if producer is self._producer and producer is not None:
            self._producer = None
            await abort_producer(producer)


def _batches(pairs: Iterable[Pair]) -> Iterable[list[Pair]]:
    batch: list[Pair] = []
    size = 0
    for pair in pairs:
        length = len(pair[0]) + len(pair[1] or b"") + 64
        if batch and size + length > _BATCH_BYTES:
            yield batch
            batch, size = [], 0
        batch.append(pair)
        size += length
    if batch:
        yield batch
