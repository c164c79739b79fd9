"""Notices what aiokafka would pass over in silence: an outage, and topics that change under a running process."""

import asyncio
import logging
from contextlib import suppress
from itertools import count

from streams.errors import SlotstreamError, UnreachableError
from streams.kafka.client import KafkaClient, TopicPartition

log = logging.getLogger(__name__)
_PING_SECONDS = 5
_SECOND_LOOK_SECONDS = 2
_PINGS_PER_MENDING = 12


class TopicMonitor:
    def __init__(self, kafka: KafkaClient) -> None:
        self._kafka = kafka
        self._ends: dict[TopicPartition, int] = {}
        self.warnings: list[str] = []
        """What has gone wrong with the topics since the start, and cannot be mended."""

    async def run(self) -> None:
        """Run until cancelled. Raises SlotstreamError if only a restart can put the process right."""
        for pings in count(1):
            # One broker's view may lag, as may a new leader's offsets.
            if await self._change():
                await asyncio.sleep(_SECOND_LOOK_SECONDS)
                if change := await self._change():
                    raise SlotstreamError(f"{self._kafka.name}: {change}; start slotstream again")
            if pings % _PINGS_PER_MENDING == 0:
                with suppress(UnreachableError):
                    self.warnings = await self._kafka.mend_topics()
                for warning in self.warnings:
                    log.error("%s", warning)
            await asyncio.sleep(_PING_SECONDS)

    async def _change(self) -> str:
        kafka = self._kafka
        counts = await kafka.current_partition_counts()
        for topic in kafka.topics.configs():
            if topic not in counts:
                return f"the topic {topic} has been deleted"
            if counts[topic] != kafka.partition_count(topic):
                return f"{topic} now has {counts[topic]} partitions, not {kafka.partition_count(topic)}"
        with suppress(UnreachableError):  # A partition is between leaders.
            ends = await kafka.end_offsets(
                [TopicPartition(t, index) for t in counts for index in range(counts[t])]
            )
            for source, end in ends.items():
                if end < self._ends.get(source, 0):
                    return f"{source.topic} has lost records, as if it was deleted and made again"
            self._ends = ends
        return ""
