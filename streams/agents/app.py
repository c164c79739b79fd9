"""The Faust application, which joins the consumer group and is assigned partitions with their changelogs."""

import logging
from typing import Any, cast

import faust
from faust.app import BootStrategy

from streams.agents.faust_overrides import BaseApp, BatchTable, PromptTableManager
from streams.agents.store import BatchStore
from streams.kafka.client import FETCH_BYTES, KafkaClient
from streams.settings.kafka import KafkaSettings

# Faust's services log under the name of their class's module, and say much about starting and stopping.
for _name in (__name__, BaseApp.__module__, BatchStore.__module__):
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
            broker_heartbeat_interval=session_seconds / 6,
            # Long enough to join the group, and short enough to give up on a paused broker soon.
            broker_request_timeout=session_seconds + 3,
            consumer_max_fetch_size=FETCH_BYTES,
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
        )
        self._kafka = kafka

    def batch_store(self, changelog: str) -> BatchStore:
        """Declare a Faust table on a changelog topic, and return its store."""
        topic = self.topic(changelog, key_type=bytes, value_type=bytes, acks=False, allow_empty=True)
        table = self.Table(changelog, changelog_topic=topic, options={"kafka": self._kafka})
        return cast(BatchStore, table.data)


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
