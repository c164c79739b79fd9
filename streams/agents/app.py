"""The Faust application: group membership, assignment, and who owns which tables."""

import logging
from typing import Any, cast

import faust
from faust.app import BootStrategy
from faust.tables import TableManager
from faust.transport.drivers import aiokafka as kafka_driver
from faust.types import TP

from streams.agents.store import BatchStore
from streams.kafka.client import FETCH_BYTES, KafkaClient, stop_consumer
from streams.settings.kafka import KafkaSettings

_LONG_POLL_MS = 200

# Faust's services log under the name of their class's module, and say much about starting and stopping.
for _name in (__name__, BatchStore.__module__):
    logging.getLogger(_name).setLevel(logging.WARNING)


class _ConsumerThread(kafka_driver.AIOKafkaConsumerThread):
    def _create_worker_consumer(self, transport: kafka_driver.Transport) -> Any:
        consumer = super()._create_worker_consumer(transport)
        # Faust fixes 1.5 s. Each step of recovery, and a busy partition beside idle ones, waits one out.
        consumer._fetch_max_wait_ms = _LONG_POLL_MS
        return consumer

    async def on_thread_stop(self) -> None:
        await super(kafka_driver.AIOKafkaConsumerThread, self).on_thread_stop()
        if self._consumer is not None:
            await stop_consumer(self._consumer)


class Consumer(kafka_driver.Consumer):
    def _new_consumer_thread(self) -> _ConsumerThread:
        return _ConsumerThread(self, loop=self.loop, beacon=self.beacon)

    async def commit_offset(self, partition: TP, offset: int) -> bool:
        """Faust's own commits follow acknowledgements, and can pass a record that has none."""
        return partition in self.assignment() and await self._commit({partition: offset})

    def on_buffer_full(self, tp: TP) -> None:
        """A full queue already holds the fetcher back. Pausing the partition would idle it for a second."""


class _Transport(kafka_driver.Transport):
    Consumer = Consumer


class _BatchTable(faust.Table[str, bytes]):
    def _new_store(self) -> BatchStore:
        return BatchStore("batch://changelog", self.app, self, options=self.options, loop=self.loop)


class _TableManager(TableManager):
    async def on_start(self) -> None:
        """Faust first sleeps a second in case more tables are declared."""
        await self._update_channels()
        await self.recovery.start()


class _WithoutProducer(BootStrategy):
    """Faust's producer reports a failed send only in the log. Everything is written through the Broker."""

    enable_kafka_producer = False


class App(faust.App):
    BootStrategy = _WithoutProducer

    def __init__(self, broker: KafkaClient, settings: KafkaSettings, client_id: str) -> None:
        session_seconds = settings.session_timeout.seconds
        super().__init__(
            broker.topics.worker_group,
            broker=[f"kafka://{host}" for host in broker.hosts],
            broker_client_id=client_id,
            broker_credentials=_credentials(broker.security),
            broker_session_timeout=session_seconds,
            broker_heartbeat_interval=session_seconds / 6,
            broker_request_timeout=max(30, session_seconds),
            consumer_max_fetch_size=FETCH_BYTES,
            stream_buffer_maxsize=64,
            stream_wait_empty=False,
            table_standby_replicas=0,
            topic_allow_declare=False,
            topic_disable_leader=True,
            key_serializer="raw",
            value_serializer="raw",
            web_enabled=False,
            Table=_BatchTable,
            TableManager=_TableManager,
        )
        self._broker = broker

    def batch_store(self, changelog: str) -> BatchStore:
        """Declare a table."""
        topic = self.topic(changelog, key_type=bytes, value_type=bytes, acks=False, allow_empty=True)
        table = self.Table(changelog, changelog_topic=topic, options={"broker": self._broker})
        return cast(BatchStore, table.data)

    def _new_transport(self) -> _Transport:
        return _Transport(self.conf.broker_consumer, self, loop=self.loop)

    def _create_directories(self) -> None:
        """Nothing is kept on disk."""


def _credentials(security: dict[str, Any]) -> Any:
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
