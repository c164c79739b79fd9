"""The connector's clock, from which all time in the stream comes."""

import time

from streams.timestamps import SECOND, format_time


def now() -> int:
    return time.time_ns() // 1_000_000


def timestamp() -> str:
    """The present in whole seconds, as Kubernetes objects hold it."""
    return format_time(now() // SECOND * SECOND)
