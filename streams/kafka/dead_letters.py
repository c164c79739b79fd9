"""Writes input that cannot be used to the dead-letter topic."""

from collections.abc import Sequence
from typing import Any

from streams.kafka.client import KafkaClient
from streams.messages.base import encode
from streams.messages.records import DeadLetter
from streams.pipeline.driver import report_dead_letters

_KEPT_BYTES = 64 * 1024


def unreadable(record: Any, error: Exception) -> DeadLetter:
    """Make a dead letter of a record that is not a valid message of its topic."""
    return DeadLetter(
        cluster=(record.key or b"")[:63].decode(errors="replace"),
        place=f"{record.topic} partition {record.partition} offset {record.offset}",
        cause=str(error)[:1000],
        content=(record.value or b"")[:_KEPT_BYTES].decode(errors="replace"),
    )


async def publish_dead_letters(kafka: KafkaClient, dead_letters: Sequence[DeadLetter]) -> None:
    report_dead_letters(dead_letters)
    for cluster in dict.fromkeys(dead_letter.cluster for dead_letter in dead_letters):
        pairs = (
            (cluster.encode(), encode(dead_letter))
            for dead_letter in dead_letters
            if dead_letter.cluster == cluster
        )
        await kafka.write(kafka.partition_of(kafka.topics.dead_letters, cluster), pairs)
