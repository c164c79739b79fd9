"""A consumer group that begins at a topic's end, and handles one record at a time."""

from collections.abc import Awaitable, Callable
from contextlib import suppress

from aiokafka import AIOKafkaConsumer, TopicPartition, errors

from streams.kafka.client import KafkaClient
from streams.timestamps import DAY, SECOND

_SESSION_MS = 10 * SECOND
_NOT_OURS = (errors.CommitFailedError, errors.IllegalStateError)


async def follow_from_now(
    kafka: KafkaClient,
    topic: str,
    group: str,
    handle: Callable[[bytes], Awaitable[bool]],
    on_first_start: Callable[[], None],
) -> None:
    """Run until cancelled. `handle` may take days, and returns whether it did what should not be repeated."""
    options = {
        "group_id": group,
        "session_timeout_ms": _SESSION_MS,
        "request_timeout_ms": _SESSION_MS + 3 * SECOND,
        "max_poll_interval_ms": 8 * DAY,
    }
    sources = [TopicPartition(topic, index) for index in range(kafka.partition_count(topic))]
    ends = await kafka.end_offsets(sources)
    async with kafka.consumer(**options) as consumer, kafka.translate_errors():
        consumer.assign(sources)
        if unset := {each: ends[each] for each in sources if await consumer.committed(each) is None}:
            on_first_start()
            # It fails if another process has begun meanwhile.
            await _commit(consumer, unset)
    async with kafka.consumer(topic, **options) as consumer:
        while True:
            async with kafka.translate_errors():
                for source, records in (await consumer.getmany(timeout_ms=60_000)).items():
                    for record in records:
                        if source not in consumer.assignment():
                            break
                        if await handle(record.value or b"") or record is records[-1]:
                            await _commit(consumer, {source: record.offset + 1})


async def _commit(consumer: AIOKafkaConsumer, offsets: dict[TopicPartition, int]) -> None:
    with suppress(*_NOT_OURS):
        await consumer.commit(offsets)
