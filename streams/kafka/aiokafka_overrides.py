"""Every use of a private aiokafka name. Check this file when aiokafka is upgraded."""

import asyncio
from functools import partial

import aiokafka.admin.client
import aiokafka.client
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer
from aiokafka.protocol.metadata import MetadataRequest

from streams.kafka.connections import CONNECTIONS

_STOP_SECONDS = 3


async def abort_producer(producer: AIOKafkaProducer) -> None:
    """Close a producer at once. Its `stop` would deliver unconfirmed records, perhaps after newer ones."""
    producer._closed = True
    producer._sender.sender_task.cancel()
    await producer.client.close()


async def stop_consumer(consumer: AIOKafkaConsumer) -> None:
    """Stop a consumer within seconds. While Kafka is down, its `stop` may hang or raise CancelledError."""
    stopping = asyncio.create_task(consumer.stop())
    await asyncio.wait([stopping], timeout=_STOP_SECONDS)
    if not stopping.done() or stopping.cancelled() or stopping.exception():
        stopping.cancel()
        await consumer._client.close()


def set_fetch_wait(consumer: AIOKafkaConsumer, milliseconds: int) -> None:
    """Change `fetch_max_wait_ms` of a consumer that has not started yet."""
    consumer._fetch_max_wait_ms = milliseconds


def request_rejoin(consumer: AIOKafkaConsumer) -> None:
    """Have a consumer join its group again. Kafka then rebalances, if the consumer's metadata has changed."""
    consumer._coordinator.request_rejoin()


def track_connections() -> None:
    """Have every client of this process open its connections through CONNECTIONS."""
    aiokafka.client.create_conn = CONNECTIONS.open


def never_create_topics_by_asking() -> None:
    """Keep every client of this process from having a deleted topic made again with the broker's defaults."""
    for module in (aiokafka.client, aiokafka.admin.client):
        module.MetadataRequest = partial(MetadataRequest, allow_auto_topic_creation=False)
