"""Parses and formats instants, which throughout slotstream are whole milliseconds since the Unix epoch."""

from datetime import UTC, datetime, timedelta
from functools import lru_cache

from streams.errors import InvalidInputError

SECOND = 1000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_NAIVE_EPOCH = _EPOCH.replace(tzinfo=None)
_MILLISECOND = timedelta(milliseconds=1)
# The last instant that ClickHouse's DateTime64 holds in every supported version.
LATEST = (datetime(2262, 1, 1, tzinfo=UTC) - _EPOCH) // _MILLISECOND


@lru_cache(maxsize=2048)
def parse_time(text: str) -> int:
    """Read an RFC 3339 time. The zone is required, because guessing it would move a bill."""
    try:
        instant = (datetime.fromisoformat(text) - _EPOCH) // _MILLISECOND
    except (TypeError, ValueError):
        raise InvalidInputError(f"{text!r} is not an RFC 3339 time such as 2026-03-01T09:00:00Z") from None
    if not 0 <= instant < LATEST:
        raise InvalidInputError(f"the time {text!r} is outside the years 1970 to 2261")
    return instant


@lru_cache(maxsize=1024)
def format_time(instant: int) -> str:
    """Write RFC 3339 in UTC, with milliseconds only when there are some."""
    seconds, milliseconds = divmod(instant, SECOND)
    text = (_NAIVE_EPOCH + timedelta(0, seconds)).isoformat()
    return f"{text}.{milliseconds:03}Z" if milliseconds else f"{text}Z"
