"""The body of a webhook's request."""

from html import escape

from streams.answers.events import describe_event, short_type
from streams.messages import events
from streams.messages.base import encode
from streams.messages.events import Event
from streams.terminal import printable

_SLACK_CHARACTERS = 2000


def is_shadow_decision(event: Event) -> bool:
    """Shadow mode also reports what really happens: a job's submission, start, end and drain."""
    is_observed = isinstance(
        event, events.Submitted | events.Started | events.Updated | events.Finished | events.Drained
    )
    return event.data.mode == "shadow" and not is_observed


def as_cloud_event(event: Event) -> tuple[bytes, str]:
    """Return the body and its media type, as CloudEvents' structured mode has them."""
    return encode(event), "application/cloudevents+json; charset=utf-8"


def as_slack_message(event: Event) -> tuple[bytes, str]:
    shadow = " (shadow mode: nothing was done)" if is_shadow_decision(event) else ""
    text = f"[{event.data.cluster}] {event.subject} {short_type(event)}{shadow}: {describe_event(event)}"
    message = {
        # Slack makes mentions and links of what is between < and >.
        "text": escape(printable(text)[:_SLACK_CHARACTERS], quote=False),
        "mrkdwn": False,
        "parse": "none",
        "unfurl_links": False,
        "unfurl_media": False,
    }
    return encode(message), "application/json"
