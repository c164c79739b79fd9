"""Reads all the events of a range, and lays them out as rows."""

from typing import Any

from msgspec.structs import replace

from streams.answers.events import describe_event, short_type
from streams.cli.sources import Source
from streams.messages.base import encode
from streams.messages.events import Event
from streams.questions.jobs import FeedPage, FeedParameters, feed
from streams.timestamps import parse_time

EVENT_COLUMNS = ("time", "cluster", "type", "job", "detail", "id", "jobUid", "mode", "queue", "user", "data")


def all_events(source: Source, wanted: FeedParameters) -> FeedPage:
    """Return every event that matches, the oldest first."""
    found = FeedPage([], "{}")
    while (page := source.ask(feed, replace(wanted, cursor=found.cursor))).events:
        found.events += page.events
        found.cursor = page.cursor
    found.events.sort(key=lambda event: parse_time(event.time))
    return found


def event_row(event: Event) -> dict[str, Any]:
    data = event.data
    shown = (event.time, data.cluster, short_type(event), event.subject, describe_event(event))
    more = (event.id, data.job_uid, data.mode, data.queue, data.user, encode(data).decode())
    return dict(zip(EVENT_COLUMNS, (*shown, *more), strict=True))
