"""The API server's clock, from which all time in the stream comes."""

import time
from contextlib import suppress
from email.utils import parsedate_to_datetime
from functools import lru_cache

from streams.timestamps import SECOND, format_time


def local_time() -> int:
    """Return this machine's time in milliseconds since the Unix epoch."""
    return time.time_ns() // 1_000_000


def timestamp() -> str:
    """Return this machine's time in whole seconds, as Kubernetes objects hold it. Nothing is billed by it."""
    return format_time(local_time() // SECOND * SECOND)


def ticks() -> int:
    """Return milliseconds on a clock that nobody can set."""
    return time.monotonic_ns() // 1_000_000


class ServerClock:
    """Starts at this machine's time, and moves as little as each reply's `Date` header demands."""

    def __init__(self) -> None:
        self._offset = local_time() - ticks()

    def now(self) -> int:
        """Return the current time in milliseconds since the Unix epoch."""
        return ticks() + self._offset

    def note_reply(self, date: str, sent: int) -> None:
        """`date` names a whole second, which the server's clock showed between the tick `sent` and now."""
        with suppress(ValueError):
            second = _parse_date(date)
            self._offset = min(max(self._offset, second - ticks()), second + SECOND - sent)


@lru_cache(maxsize=2)
def _parse_date(date: str) -> int:
    return round(parsedate_to_datetime(date).timestamp()) * SECOND
