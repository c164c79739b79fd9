"""Does a worker's job for one replay, outside the consumer group, so that no other cluster is touched."""

import asyncio

from aiokafka import TopicPartition

from streams.agents.engines import Changelogs, Engines
from streams.agents.processor import PartitionProcessor
from streams.kafka.client import KafkaClient
from streams.pipeline.live_settings import LiveSettings
from streams.settings import Settings

_POLL_SECONDS = 0.1


class StandInWorker:
    """Applies the frames of one cluster's replay, from an offset on.

    The group's offsets stay where they are. A worker that starts later reads the same frames, and skips those
    that the stored state already includes.
    """

    def __init__(self, kafka: KafkaClient, settings: Settings, cluster: str, start: int) -> None:
        self._kafka = kafka
        self._live = LiveSettings(settings)
        self._cluster = cluster
        self.committed = start

    async def run(self) -> None:
        """Process frames until cancelled."""
        kafka = self._kafka
        source = kafka.partition_of(kafka.topics.frames, self._cluster)
        changelogs = Changelogs.of(kafka, source.partition)
        for changelog in changelogs:
            await changelog.load()
        engines = Engines(kafka, self._live, changelogs, self.committed, only_replay_of=self._cluster)
        partition = PartitionProcessor(kafka, engines, self._commit)
        try:
            while True:
                async for records in kafka.read(
                    source, partition.next_offset, await kafka.end_offset(source)
                ):
                    for record in records:
                        await partition.process(record)
                    await partition.checkpoint()
                await asyncio.sleep(_POLL_SECONDS)
        finally:
            engines.close()

    async def _commit(self, _: TopicPartition, offset: int) -> bool:
        self.committed = offset
        return True
