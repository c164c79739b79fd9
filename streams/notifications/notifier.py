"""Keeps a task for each configured webhook, so that none waits for another, and scheduling for none."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Collection
from functools import partial
from typing import Protocol

import aiohttp

from streams.errors import SlotstreamError
from streams.messages.events import Event
from streams.notifications.webhook import Webhook
from streams.pipeline.live_settings import LiveSettings
from streams.settings.notifications import NotificationSettings
from streams.timestamps import SECOND

log = logging.getLogger(__name__)

Deliver = Callable[[Event], Awaitable[None]]
_RESTART_SECONDS = 10
# Kubernetes' times are in whole seconds, by a clock of its own.
_CLOCK_TOLERANCE = 5 * SECOND


class Feed(Protocol):
    """Where the events come from, and where each webhook's place in them is kept."""

    def note_webhooks(self, webhooks: Collection[Webhook]) -> None:
        """These are now all the webhooks."""

    async def follow(self, webhook: Webhook, deliver: Deliver) -> None:
        """Deliver the events that a webhook takes, in order and at least once, until cancelled."""


def first_news() -> int:
    """Return the time from which events are news to a webhook that starts now."""
    return time.time_ns() // 10**6 - _CLOCK_TOLERANCE


class Notifier:
    def __init__(self, live: LiveSettings, feed: Feed) -> None:
        self._live = live
        self._feed = feed
        self._webhooks: dict[str, Webhook] = {}
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._configure(live.current.notifications)

    def warnings(self) -> list[str]:
        """For `/readyz`. Anyone may read that, and a webhook's name may be a team's."""
        failing = sum(each.is_failing for each in self._webhooks.values())
        return [f"{failing} of the webhooks cannot be posted to: see the log"] if failing else []

    async def run(self) -> None:
        # Egress often goes through the proxy that HTTPS_PROXY names.
        async with aiohttp.ClientSession(trust_env=True, cookie_jar=aiohttp.DummyCookieJar()) as session:
            try:
                while True:
                    settings = self._live.current
                    self._configure(settings.notifications)
                    await self._stop(self._tasks.keys() - self._webhooks.keys())
                    for name in self._webhooks.keys() - self._tasks.keys():
                        self._tasks[name] = asyncio.create_task(self._serve(self._webhooks[name], session))
                    await self._live.wait_for_change(settings)
            finally:
                await self._stop(list(self._tasks))

    def _configure(self, settings: NotificationSettings) -> None:
        self._webhooks = {
            each.name: self._webhooks.get(each.name) or Webhook(each) for each in settings.webhooks
        }
        for each in settings.webhooks:
            self._webhooks[each.name].configure(each)
        self._feed.note_webhooks(list(self._webhooks.values()))

    async def _serve(self, webhook: Webhook, session: aiohttp.ClientSession) -> None:
        while True:
            try:
                await self._feed.follow(webhook, partial(webhook.deliver, session))
            except Exception as error:  # Whatever it is, it must not end the process that schedules.
                cause = error if isinstance(error, SlotstreamError) else type(error).__name__
                webhook.note_failure(f"cannot read its events: {cause}")
                await asyncio.sleep(_RESTART_SECONDS)
                webhook.is_failing = False

    async def _stop(self, names: Collection[str]) -> None:
        tasks = [self._tasks.pop(name) for name in names]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
