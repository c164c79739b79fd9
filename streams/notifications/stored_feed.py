"""The events for webhooks without Kafka. They wait in the state file, written with each checkpoint."""

import asyncio
from collections.abc import Collection, Iterable

from streams.messages.events import Event
from streams.notifications.notifier import Deliver, first_news
from streams.notifications.webhook import Webhook
from streams.pipeline.sqlite_store import SqliteStore

_POLL_SECONDS = 0.25


class StoredFeed:
    def __init__(self, store: SqliteStore) -> None:
        self._store = store
        self._webhooks: Collection[Webhook] = ()
        self._not_before = 0 if store.has_objects() else first_news()

    def note_webhooks(self, webhooks: Collection[Webhook]) -> None:
        self._webhooks = webhooks
        for webhook in webhooks:
            webhook.not_before = self._not_before

    def addressed(self, events: Iterable[Event]) -> list[tuple[str, Event]]:
        """Pair each event with the name of each webhook that takes it."""
        return [(each.name, event) for event in events for each in self._webhooks if each.takes(event)]

    async def follow(self, webhook: Webhook, deliver: Deliver) -> None:
        self._store.drop_notifications_except([each.name for each in self._webhooks])
        while True:
            for number, event in self._store.notifications(webhook.name):
                # The webhook may have been narrowed since.
                if webhook.takes(event):
                    await deliver(event)
                self._store.mark_notified(number)
                await asyncio.sleep(0)
            await asyncio.sleep(_POLL_SECONDS)
