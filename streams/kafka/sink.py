"""Moves the ledger, the scheduling events and the dead letters from Kafka to the warehouse."""

import time
from collections.abc import Iterable
from contextlib import suppress

import msgspec
from aiokafka import AIOKafkaConsumer, ConsumerRecord, TopicPartition, errors

from streams.kafka.client import KafkaClient
from streams.kafka.dead_letters import publish_dead_letters, unreadable
from streams.messages.events import Event, decode_event
from streams.messages.records import DeadLetter, Record, decode_record
from streams.pipeline.metrics import LAG
from streams.pipeline.warehouse_calls import store_with_retry
from streams.settings import Settings
from streams.warehouse import Warehouse

_BUSY_RECORDS = 200
_GATHER_SECONDS = 4
_GATHER_BYTES = 16 * 2**20

decode_dead_letter = msgspec.json.Decoder(DeadLetter).decode


class SinkConsumer:
    def __init__(
        self, kafka: KafkaClient, settings: Settings, warehouse: Warehouse, client_id: str = "slotstream"
    ) -> None:
        self._kafka = kafka
        self._warehouse = warehouse
        session_ms = settings.kafka.session_timeout.ms
        self._options = {
            "client_id": client_id,
            "session_timeout_ms": session_ms,
            # The answer to a request to join may take as long as a session.
            "request_timeout_ms": session_ms + 3000,
            "heartbeat_interval_ms": session_ms // 6,
            # ClickHouse wants few, large inserts.
            "fetch_min_bytes": 4 * 1024 * 1024,
            "fetch_max_wait_ms": 1000,
        }

    async def run(self, group: str) -> None:
        """Store records until cancelled. An offset is committed only once its rows are stored."""
        kafka = self._kafka
        async with kafka.consumer(*kafka.topics.stored, group_id=group, **self._options) as consumer:
            while True:
                async with kafka.translate_errors():
                    records = await _gather(consumer)
                if not records:
                    continue
                offsets = {TopicPartition(each.topic, each.partition): each.offset + 1 for each in records}
                await self._store(records)
                _report_lag(consumer, offsets)
                # After a rebalance the rows are stored again, which changes nothing.
                async with kafka.translate_errors():
                    with suppress(errors.CommitFailedError, errors.IllegalStateError):
                        await consumer.commit(offsets)

    async def _store(self, batch: Iterable[ConsumerRecord]) -> None:
        topics = self._kafka.topics
        records: list[Record | DeadLetter] = []
        events: list[Event] = []
        dead_letters: list[DeadLetter] = []
        for record in batch:
            try:
                if record.topic == topics.ledger:
                    records.append(decode_record(record.value or b""))
                elif record.topic == topics.events:
                    events.append(decode_event(record.value or b""))
                else:
                    records.append(decode_dead_letter(record.value or b""))
            except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
                dead_letters.append(unreadable(record, error))
        await publish_dead_letters(self._kafka, dead_letters)
        await store_with_retry(self._warehouse, self._kafka.retrier, records, events)


async def _gather(consumer: AIOKafkaConsumer) -> list[ConsumerRecord]:
    """Fetch the next records. On a busy stream, collect for a few seconds, for fewer and larger inserts."""
    records: list[ConsumerRecord] = []
    size, until = 0, None
    while size < _GATHER_BYTES and (until is None or time.monotonic() < until):
        batches = await consumer.getmany(timeout_ms=60_000 if until is None else 1500)
        new = [record for batch in batches.values() for record in batch]
        records += new
        if len(new) < _BUSY_RECORDS:
            break
        size += sum(record.serialized_value_size for record in new)
        until = until or time.monotonic() + _GATHER_SECONDS
    return records


def _report_lag(consumer: AIOKafkaConsumer, offsets: dict[TopicPartition, int]) -> None:
    for source in offsets.keys() & consumer.assignment():
        LAG.labels(*source).set(max((consumer.highwater(source) or 0) - offsets[source], 0))
