"""Which failures are tried again, and how soon."""

import logging
import time
from collections.abc import Callable
from functools import lru_cache

import tenacity

from streams.connector.client.rest import ApiError
from streams.errors import UnreachableError

log = logging.getLogger(__name__)
_REPEAT_WARNING_SECONDS = 30


def is_transient(error: BaseException) -> bool:
    if isinstance(error, ApiError):
        return error.status in (401, 408, 429) or error.status >= 500
    return isinstance(error, UnreachableError)


def is_outage(error: BaseException) -> bool:
    """Like `is_transient`, for a first request: there a 401 means wrong credentials."""
    return is_transient(error) and not (isinstance(error, ApiError) and error.status == 401)


def retrying(when: Callable[[BaseException], bool] = is_transient) -> tenacity.AsyncRetrying:
    """`await retrying()(call, *arguments)` backs off and calls again for as long as `when` holds."""
    return tenacity.AsyncRetrying(
        retry=tenacity.retry_if_exception(when),
        wait=tenacity.wait_random_exponential(multiplier=0.2, min=0.1, max=10),
        before_sleep=lambda state: warn(f"{state.outcome and state.outcome.exception()}; trying again"),
    )


def warn(message: str) -> None:
    """Log a warning, but not the same one for each of the many requests that one outage fails."""
    _warn_once(message, int(time.monotonic() / _REPEAT_WARNING_SECONDS))


@lru_cache(maxsize=256)
def _warn_once(message: str, _period: int) -> None:
    log.warning("%s", message)
