"""The Kafka cluster of a run, and what an administrator can see of it and do to it."""

import asyncio
from contextlib import asynccontextmanager, suppress

from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.errors import KafkaError

from streams.kafka.topics import Topics
from streams.settings.kafka import KafkaSettings

TOPICS = Topics(KafkaSettings())
_GROUPS = "__consumer_offsets"
ON_THE_PATH_OF_A_BINDING = (TOPICS.frames, TOPICS.events, TOPICS.ledger, TOPICS.objects, _GROUPS)


class Brokers(list):
    @property
    def addresses(self):
        return ",".join(each.address for each in self)

    @property
    def names(self):
        return [each.process.name for each in self]

    async def start(self):
        for broker in self:
            broker.process.start()
        for broker in self:
            await asyncio.to_thread(broker.wait_until_ready)

    async def wait_until_whole(self):
        """Returns each topic's partitions, once all topics exist and every copy is in sync."""
        while True:
            with suppress(KafkaError, OSError):
                async with self._admin() as admin:
                    topics = {each["topic"]: each["partitions"] for each in await admin.describe_topics()}
                in_sync = {len(each["isr"]) for partitions in topics.values() for each in partitions}
                if in_sync == {len(self)} and topics.keys() >= {_GROUPS, *TOPICS.configs()}:
                    return topics
            await asyncio.sleep(0.5)

    async def leader_of(self, topic, partition):
        """The loss of a broker that leads nothing would prove little. The groups have only one partition."""
        leaders = {each["partition"]: each["leader"] for each in (await self.wait_until_whole())[topic]}
        return self[leaders[0 if topic == _GROUPS else partition] - 1]

    async def delete(self, topics):
        await self.wait_until_whole()
        async with self._admin() as admin:
            answer = await admin.delete_topics(topics)
        assert not any(code for _, code in answer.topic_error_codes), answer

    @asynccontextmanager
    async def _admin(self):
        admin = AIOKafkaAdminClient(bootstrap_servers=self.addresses, request_timeout_ms=20_000)
        try:
            await admin.start()
            yield admin
        finally:
            await admin.close()
