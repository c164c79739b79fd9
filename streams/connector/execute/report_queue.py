"""Holds the writes that give way to Bindings, and makes them at a limited rate."""

import asyncio
import math
import time
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress

from streams.connector.client.rest import ApiError
from streams.connector.client.retries import is_transient, warn
from streams.connector.metrics import ConnectorMetrics
from streams.errors import UnreachableError

Report = Callable[[], Awaitable[object]]
"""Makes a write. It returns False if it found that none was needed."""

_MAX_DEFERRAL_SECONDS = 1
_MAX_SERVER_ERRORS = 5


class Binds:
    """Counts the binds in flight: each is a `with` block."""

    def __init__(self) -> None:
        self._count = 0
        self._none = asyncio.Event()

    def __enter__(self) -> None:
        self._count += 1
        self._none.clear()

    def __exit__(self, *_: object) -> None:
        self._count -= 1
        if not self._count:
            self._none.set()

    async def give_way(self) -> None:
        """Wait a while for them to end. The API server is the bottleneck, so other writes would slow them."""
        if self._count:
            with suppress(TimeoutError):
                async with asyncio.timeout(_MAX_DEFERRAL_SECONDS):
                    while self._count:
                        await self._none.wait()


class ReportQueue:
    """It keeps only the latest report for each object, and drops the oldest of a kind that is full."""

    def __init__(self, capacity: Mapping[str, int], binds: Binds, metrics: ConnectorMetrics) -> None:
        """`capacity` names the kinds, with the most urgent first."""
        self._capacity = capacity
        self._binds = binds
        self._metrics = metrics
        self._backlogs = {kind: OrderedDict[str, tuple[Report, int]]() for kind in capacity}
        self._in_progress: set[tuple[str, str]] = set()
        self._has_work = asyncio.Event()

    def __len__(self) -> int:
        return sum(map(len, self._backlogs.values()))

    def add(self, kind: str, key: str, report: Report, server_errors: int = 0) -> None:
        backlog = self._backlogs[kind]
        backlog[key] = (report, server_errors)
        if len(backlog) > self._capacity[kind]:
            backlog.popitem(last=False)
            self._metrics.reports.labels(kind, "dropped").inc()
        self._has_work.set()

    def discard(self, kind: str, key: str) -> None:
        self._backlogs[kind].pop(key, None)

    def start(self, tasks: asyncio.TaskGroup, at_once: int, per_second: float = math.inf) -> None:
        for _ in range(at_once):
            tasks.create_task(self._work(pause=at_once / per_second))

    async def _work(self, pause: float) -> None:
        while True:
            await self._has_work.wait()
            await self._binds.give_way()
            began = time.monotonic()
            if next_up := self._next():
                await self._write(*next_up)
                await asyncio.sleep(began + pause - time.monotonic())
            else:
                self._has_work.clear()

    def _next(self) -> tuple[str, str] | None:
        """Return the most urgent report whose object is not being written. Two writes could land in either order."""
        waiting = ((kind, key) for kind, backlog in self._backlogs.items() for key in backlog)
        return next((each for each in waiting if each not in self._in_progress), None)

    async def _write(self, kind: str, key: str) -> None:
        report, server_errors = self._backlogs[kind].pop(key)
        self._in_progress.add((kind, key))
        try:
            result = "unchanged" if await report() is False else "written"
        except (ApiError, UnreachableError) as error:
            result, status = "failed", error.status if isinstance(error, ApiError) else 0
            server_errors += status >= 500
            if status not in (404, 409):
                warn(f"cannot write to a {kind}: {error}")
            # An Event's name is its own, so a conflict means that an earlier attempt got through.
            again = (is_transient(error) and server_errors < _MAX_SERVER_ERRORS) or (
                status == 409 and kind != "Event"
            )
            if again and key not in self._backlogs[kind]:
                self.add(kind, key, report, server_errors)
            if is_transient(error):
                await asyncio.sleep(1)
        finally:
            self._in_progress.remove((kind, key))
            self._has_work.set()
        self._metrics.reports.labels(kind, result).inc()
