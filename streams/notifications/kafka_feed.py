"""The events for webhooks with Kafka. Each webhook is a consumer group, which all sinks share."""

from collections.abc import Collection

import msgspec

from streams.kafka.client import KafkaClient
from streams.kafka.followers import follow_from_now
from streams.messages.events import decode_event
from streams.notifications.notifier import Deliver, first_news
from streams.notifications.webhook import Webhook


class KafkaFeed:
    def __init__(self, kafka: KafkaClient) -> None:
        self._kafka = kafka

    def note_webhooks(self, webhooks: Collection[Webhook]) -> None:
        """Kafka expires the offsets of a group that is no longer used."""

    async def follow(self, webhook: Webhook, deliver: Deliver) -> None:
        def note_first_start() -> None:
            webhook.not_before = first_news()

        async def handle(value: bytes) -> bool:
            try:
                event = decode_event(value)
            except (msgspec.DecodeError, UnicodeError, RecursionError):
                return False  # The sink sets it aside.
            if is_taken := webhook.takes(event):
                await deliver(event)
            return is_taken

        topics = self._kafka.topics
        await follow_from_now(
            self._kafka, topics.events, topics.webhook_group(webhook.name), handle, note_first_start
        )
