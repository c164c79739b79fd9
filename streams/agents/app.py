"""The Faust application, which joins the consumer group and feeds the frames of its partitions to one agent."""

import asyncio
import logging
from contextlib import suppress
from typing import Any, cast

import faust
from aiokafka import TopicPartition
from faust.app import BootStrategy
from faust.types import TP, StreamT

from streams.agents.faust_overrides import Assignor, BaseApp, BatchTable, Consumer, PromptTableManager
from streams.agents.group import Member
from streams.agents.store import ChangelogOnlyStore
from streams.kafka.client import FETCH_BYTES, METADATA_SECONDS, KafkaClient
from streams.settings.kafka import KafkaSettings

# Faust's services log under the name of their class's module, and say much about starting and stopping.
for _name in (__name__, BaseApp.__module__, ChangelogOnlyStore.__module__):
    logging.getLogger(_name).setLevel(logging.WARNING)


class _WithoutProducer(BootStrategy):
    """Starts Faust without its producer, which only logs a failed send. KafkaClient does all writing."""

    enable_kafka_producer = False


class App(BaseApp):
    BootStrategy = _WithoutProducer

    def __init__(self, kafka: KafkaClient, settings: KafkaSettings) -> None:
        session_seconds = settings.session_timeout.seconds
        super().__init__(
            kafka.topics.worker_group,
            broker=[f"kafka://{host}" for host in kafka.hosts],
            broker_client_id="slotstream",
            broker_credentials=_credentials(kafka.security),
            broker_session_timeout=session_seconds,
            # A standby learns of a rebalance from the answer to a heartbeat.
            broker_heartbeat_interval=session_seconds / 30,
            # Long enough to join the group, and short enough to give up on a paused broker soon.
            broker_request_timeout=session_seconds + 3,
            consumer_max_fetch_size=FETCH_BYTES,
            consumer_metadata_max_age_ms=METADATA_SECONDS * 1000,
            stream_buffer_maxsize=64,
            stream_wait_empty=False,
            table_standby_replicas=0,
            topic_allow_declare=False,
            topic_disable_leader=True,
            key_serializer="raw",
            value_serializer="raw",
            web_enabled=False,
            Table=BatchTable,
            TableManager=PromptTableManager,
            PartitionAssignor=Assignor,
        )
        for changelog in kafka.topics.changelogs:
            self.Table(changelog, changelog_topic=self.raw_topic(changelog))

    def raw_topic(self, name: str) -> Any:
        return self.topic(name, key_type=bytes, value_type=bytes, acks=False, allow_empty=True)


class FaustGroup:
    """The workers' consumer group on Kafka. It can be run once."""

    def __init__(self, kafka: KafkaClient, settings: KafkaSettings) -> None:
        self._kafka = kafka
        self._app = App(kafka, settings)
        self._is_assigned = False

    async def run(self, member: Member) -> None:
        app, assignor = self._app, cast(Assignor, self._app.assignor)
        assignor.frames, assignor.built = self._kafka.topics.frames, member.built

        async def consume(stream: StreamT[bytes]) -> None:
            async for event in stream.events():
                await member.on_record(event.message)

        async def on_revoked(*_: Any, **__: Any) -> None:
            self._is_assigned = False
            await member.on_rebalance()

        async def on_assigned(*_: Any, **__: Any) -> None:
            self._is_assigned = True
            member.on_assigned(assignor.share())

        app.agent(app.raw_topic(assignor.frames), name="engine")(consume)
        app.on_partitions_revoked.connect(on_revoked)
        app.on_partitions_assigned.connect(on_assigned)
        serving = asyncio.create_task(self._serve())
        try:
            await asyncio.shield(serving)
        finally:
            self._is_assigned = False
            await app.stop()
            serving.cancel()

    async def commit(self, source: TopicPartition, offset: int) -> bool:
        return self._is_assigned and await self._consumer.commit_offset(TP(*source), offset)

    def end_offset(self, source: TopicPartition) -> int:
        with suppress(AssertionError):  # The consumer's thread has just lost the partition.
            return (self._is_assigned and self._consumer.highwater(TP(*source))) or 0
        return 0

    def rebalance(self) -> None:
        self._consumer.rejoin_group()

    @property
    def _consumer(self) -> Consumer:
        return cast(Consumer, self._app.consumer)

    async def _serve(self) -> None:
        async with self._kafka.translate_errors():
            await self._app.start()
            await self._app.wait_for_stopped()
            if self._app.crash_reason:
                raise self._app.crash_reason


def _credentials(security: dict[str, Any]) -> Any:
    """Convert aiokafka's security options to Faust's credentials."""
    context = security["ssl_context"]
    match security.get("sasl_mechanism"):
        case None:
            return faust.SSLCredentials(context) if context else None
        case "OAUTHBEARER":
            return faust.auth.OAuthCredentials(
                oauth_cb=security["sasl_oauth_token_provider"], ssl_context=context
            )
        case mechanism:
            username, password = security["sasl_plain_username"], security["sasl_plain_password"]
            return faust.SASLCredentials(
                username=username, password=password, ssl_context=context, mechanism=mechanism
            )
