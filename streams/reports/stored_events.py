"""Reads rows of the history as the CloudEvents that were published."""

import msgspec

from streams.messages.events import Event, decode_event
from streams.timestamps import format_time
from streams.warehouse import Row


def stored_event(row: Row) -> Event:
    envelope = {name: row[name] for name in ("type", "id", "source", "subject")}
    content = {"time": format_time(row["time_ms"]), "data": msgspec.Raw(row["data"])}
    return decode_event(msgspec.json.encode(envelope | content))
