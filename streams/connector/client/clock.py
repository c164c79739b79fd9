"""The connector's clock, from which all time in the stream comes."""

import time

from streams.timestamps import SECOND, format_time


def now() -> int:
    """Return the current time in milliseconds since the Unix epoch."""
    return time.time_ns() // 1_000_000


def timestamp() -> str:
    """Return the current time in whole seconds, as Kubernetes objects hold it."""
    return format_time(now() // SECOND * SECOND)
