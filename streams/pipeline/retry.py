"""Retries calls with back-off, and keeps the current outages for `/readyz`."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import TypeVar

import tenacity

from streams.errors import UnreachableError
from streams.pipeline.metrics import RETRIES

log = logging.getLogger(__name__)
T = TypeVar("T")
_RECOVERED_SECONDS = 35


class Retrier:
    def __init__(self, seconds: float | None = None) -> None:
        """Gives up on a call after `seconds`; by default, never."""
        self._stop = tenacity.stop_never if seconds is None else tenacity.stop_after_delay(seconds)
        self._outages: dict[object, str] = {}

    def waiting_for(self) -> list[str]:
        """Return the latest error of each call that is being retried."""
        return sorted(set(self._outages.values()))

    async def retry(
        self, service: str, call: Callable[[], Awaitable[T]], on: type[Exception] = UnreachableError
    ) -> T:
        """Await `call`, and call it again for as long as it raises `on`. `service` labels the metric."""
        this_call = object()

        def note(state: tenacity.RetryCallState) -> None:
            assert state.outcome
            self._outages[this_call] = cause = str(state.outcome.exception())
            RETRIES.labels(service).inc()
            # One failure is routine, as when a new broker elects a coordinator.
            level = logging.WARNING if state.attempt_number > 1 else logging.DEBUG
            log.log(level, "%s; trying again in %.1f s", cause, state.upcoming_sleep)

        async def attempt() -> T:
            # A call that runs for ever, such as a consumer, has recovered once it has lasted a while.
            forget = asyncio.get_running_loop().call_later(
                _RECOVERED_SECONDS, self._outages.pop, this_call, None
            )
            try:
                return await call()
            finally:
                forget.cancel()

        retrying = tenacity.AsyncRetrying(
            retry=tenacity.retry_if_exception_type(on),
            wait=tenacity.wait_exponential(0.25, max=10) + tenacity.wait_random(0, 0.25),
            stop=self._stop,
            before_sleep=note,
            reraise=True,
        )
        try:
            return await retrying(attempt)
        finally:
            self._outages.pop(this_call, None)
