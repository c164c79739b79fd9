"""A look at Kafka that changes nothing."""

from aiokafka.admin import AIOKafkaAdminClient

from streams.kafka.client import KafkaClient

_ANSWER_SECONDS = 15


class Inspector(KafkaClient):
    async def inspect(self) -> tuple[int, dict[str, int]]:
        """The number of brokers, and the partitions of those of slotstream's topics that exist."""
        async with self.translated(_ANSWER_SECONDS):
            await self._probe()
            self._admin = AIOKafkaAdminClient(**self._options)
            try:
                await self._admin.start()
                brokers = len((await self._admin.describe_cluster())["brokers"])
                partitions = await self._partition_counts()
            finally:
                await self._admin.close()
        return brokers, {topic: partitions[topic] for topic in self.topics.configs() if topic in partitions}
