"""One webhook: which events it takes, and posting them with retries. No message here may hold its URL."""

import asyncio
import logging
import os
import time
from collections import OrderedDict

import aiohttp
import tenacity
from msgspec.structs import replace
from prometheus_client import Counter
from yarl import URL

from streams.answers.events import EVENT_TYPES, short_type
from streams.errors import InvalidInputError
from streams.messages import events
from streams.messages.events import Event
from streams.notifications.formats import as_cloud_event, as_slack_message, is_shadow_decision
from streams.settings.notifications import NotificationSettings, WebhookSettings
from streams.settings.password_file import read_password
from streams.timestamps import parse_time
from streams.validation import InvalidKeyError, closest

log = logging.getLogger(__name__)

NOTIFICATIONS = Counter("slotstream_notifications", "Events for webhooks, by outcome", ["webhook", "result"])
BACK_OFF = tenacity.wait_exponential(0.5, max=60) + tenacity.wait_random(0, 0.5)
_TIMEOUT = aiohttp.ClientTimeout(total=10)
_LONGEST_RETRY_AFTER = 600
_IDS_REMEMBERED = 10_000
# These refuse one event. Any other status is of the webhook as a whole, and may be put right.
_NEVER_ACCEPTED = (400, 413, 422)


class _NotDeliveredError(Exception):
    def __init__(self, cause: str, retry_after: float = 0) -> None:
        super().__init__(cause)
        self.retry_after = retry_after


def check_webhooks(settings: NotificationSettings) -> None:
    for index, webhook in enumerate(settings.webhooks):
        for place, name in enumerate(webhook.types):
            if name not in EVENT_TYPES:
                meant = closest(name.rpartition(".")[2], EVENT_TYPES)
                raise InvalidKeyError(
                    ("notifications", "webhooks", index, "types", place),
                    f" is {name[:60]!r}, but must be one of {', '.join(EVENT_TYPES)}"
                    + (f": did you mean {meant}?" if meant else ""),
                )


class Webhook:
    def __init__(self, settings: WebhookSettings) -> None:
        self.settings = settings
        self.name = settings.name
        self.not_before = 0
        """What happened earlier is history. It is set at the first start, when old jobs are announced."""
        self.is_failing = False
        self._posted: OrderedDict[str, None] = OrderedDict()

    def takes(self, event: Event) -> bool:
        settings, data = self.settings, event.data
        if short_type(event) not in settings.types or (is_shadow_decision(event) and not settings.shadow):
            return False
        filters = (
            (settings.clusters, data.cluster),
            (settings.namespaces, event.subject.partition("/")[0]),
            (settings.queues, data.queue),
            (settings.users, data.user),
        )
        if any(allowed is not None and value not in allowed for allowed, value in filters):
            return False
        return _happened_at(event) >= self.not_before

    def configure(self, settings: WebhookSettings) -> None:
        """Take on settings, and say at once if no event could be posted with them."""
        self.is_failing &= settings == self.settings
        self.settings = settings
        try:
            self._address()
        except _NotDeliveredError as error:
            self.note_failure(str(error))

    def note_failure(self, cause: str) -> None:
        log.log(logging.DEBUG if self.is_failing else logging.WARNING, "Webhook %s: %s", self.name, cause)
        self.is_failing = True

    async def deliver(self, session: aiohttp.ClientSession, event: Event) -> None:
        """Return once the event has been accepted, refused for good, or is too old."""
        if event.id in self._posted:
            return  # A worker that takes over may publish an event again.
        deadline = (_happened_at(event) + self.settings.give_up_after.ms) / 1000
        retrying = tenacity.AsyncRetrying(
            retry=tenacity.retry_if_exception_type(_NotDeliveredError),
            wait=lambda state: min(self._pause(state), max(deadline - time.time(), 0)),
        )
        result: str = await retrying(self._try, session, event, deadline)
        NOTIFICATIONS.labels(self.name, result).inc()
        self._posted[event.id] = None
        if len(self._posted) > _IDS_REMEMBERED:
            self._posted.popitem(last=False)

    def _pause(self, state: tenacity.RetryCallState) -> float:
        error = state.outcome and state.outcome.exception()
        assert isinstance(error, _NotDeliveredError)
        NOTIFICATIONS.labels(self.name, "retried").inc()
        self.note_failure(f"{error}; trying again")
        return max(BACK_OFF(state), error.retry_after)

    async def _try(self, session: aiohttp.ClientSession, event: Event, deadline: float) -> str:
        if time.time() >= deadline:
            return "expired"
        url, headers = await asyncio.to_thread(self._address)
        render = as_slack_message if self.settings.format == "slack" else as_cloud_event
        body, headers["Content-Type"] = render(self._for_its_readers(event))
        try:
            async with session.post(
                url, data=body, headers=headers, timeout=_TIMEOUT, allow_redirects=False
            ) as response:
                status, wait = response.status, response.headers.get("Retry-After", "")
        except (aiohttp.ClientError, OSError, ValueError) as error:
            # Their texts hold the host or the whole URL.
            cause = "no answer in time" if isinstance(error, TimeoutError) else type(error).__name__
            raise _NotDeliveredError(f"cannot reach it ({cause})") from None
        if status in _NEVER_ACCEPTED:
            log.warning("Webhook %s refused the event %s with status %d", self.name, event.id, status)
            return "refused"
        if not 200 <= status < 300:
            seconds = min(float(wait), _LONGEST_RETRY_AFTER) if wait.isdecimal() else 0
            raise _NotDeliveredError(f"it answered with status {status}", seconds)
        if self.is_failing:
            log.info("Webhook %s works again", self.name)
        self.is_failing = False
        return "delivered"

    def _address(self) -> tuple[URL, dict[str, str]]:
        """Read the secrets anew each time, so that they can be replaced."""
        settings = self.settings
        try:
            if settings.url_file:
                text = read_password(settings.url_file, "its urlFile")
            else:
                text = os.environ.get(settings.url_variable or "", "")
            token = read_password(settings.token_file, "its tokenFile") if settings.token_file else ""
            url = URL(text.strip(), encoded=True)
            if url.scheme in ("http", "https") and url.host and url.port:
                return url, {"Authorization": f"Bearer {token.strip()}"} if token else {}
        except InvalidInputError as error:
            raise _NotDeliveredError(str(error)) from None
        except ValueError:
            pass
        place = settings.url_file or f"the variable {settings.url_variable}"
        raise _NotDeliveredError(f"{place} holds no URL that begins with http:// or https://")

    def _for_its_readers(self, event: Event) -> Event:
        """A team's webhook is not told whose job took its place."""
        settings = self.settings
        is_limited = (settings.namespaces, settings.queues, settings.users) != (None, None, None)
        if is_limited and isinstance(event, events.Preempted):
            return replace(event, data=replace(event.data, beneficiary=""))
        return event


def _happened_at(event: Event) -> int:
    """A job's own time where it has one, since a list may find it long afterwards."""
    match event:
        case events.Finished():
            return parse_time(event.data.finished)
        case events.Submitted():
            return parse_time(event.data.submitted)
        case events.Started() | events.Admitted() if event.data.started:
            return parse_time(event.data.started)
    return parse_time(event.time)
