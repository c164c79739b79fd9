"""Has each question answered by a process of its own, which shares nothing with the live engine."""

import asyncio
import pickle
import sys
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from streams.errors import NotFoundError, SlotstreamError, UnreachableError
from streams.forecast.messages import TIMEOUT_SECONDS, Outlook, Question
from streams.messages.base import Mode
from streams.pipeline.sqlite_store import SqliteStore
from streams.settings import Settings

_MOST_QUESTIONS = 16
_ROWS_AT_ONCE = 500


class Order(NamedTuple):
    """What the process reads first. Without Kafka, lists of rows follow, the last of them empty."""

    cluster: str
    settings: Settings
    question: Question
    kafka: str | None
    mode: Mode


@dataclass(frozen=True, slots=True)
class LocalState:
    """The one cluster of a process without Kafka."""

    cluster: str
    mode: Mode
    store: SqliteStore


class Forecaster:
    def __init__(self, settings: Settings, kafka: str | None) -> None:
        self.local: LocalState | None = None
        self._settings = settings
        self._kafka = kafka
        # One at a time, because each takes as much memory as an engine.
        self._turn = asyncio.Lock()
        self._questions = 0

    async def ask(self, cluster: str, question: Question) -> Outlook:
        if not (self._kafka or self.local):
            raise UnreachableError("the scheduler is starting: try again shortly")
        if self.local and cluster != self.local.cluster:
            raise NotFoundError(f"this process watches the cluster {self.local.cluster}, not {cluster}")
        if self._questions >= _MOST_QUESTIONS:
            raise UnreachableError("too many dry runs are waiting: try again shortly")
        self._questions += 1
        try:
            async with asyncio.timeout(TIMEOUT_SECONDS), self._turn:
                mode = self.local.mode if self.local else "observe"
                return await self._run(Order(cluster, self._settings, question, self._kafka, mode))
        except TimeoutError:
            raise UnreachableError(f"the dry run did not end within {TIMEOUT_SECONDS} s") from None
        finally:
            self._questions -= 1

    async def _run(self, order: Order) -> Outlook:
        pipe = asyncio.subprocess.PIPE
        # -P keeps the working folder off the module path.
        command = (sys.executable, "-P", "-m", "streams.forecast.process")
        process = await asyncio.create_subprocess_exec(*command, stdin=pipe, stdout=pipe)
        try:
            assert process.stdin
            with suppress(ConnectionError):
                await self._send(order, process.stdin)
            written, _ = await process.communicate()
        finally:
            if process.returncode is None:
                process.kill()
                await process.wait()
        if process.returncode:
            raise SlotstreamError(
                f"the dry run failed with status {process.returncode}: see the server's log"
            )
        answer: Outlook | SlotstreamError = pickle.loads(written)
        if isinstance(answer, SlotstreamError):
            raise answer
        return answer

    async def _send(self, order: Order, pipe: asyncio.StreamWriter) -> None:
        pipe.write(pickle.dumps(order))
        if self.local:
            rows = await asyncio.to_thread(self.local.store.snapshot)
            while batch := list(islice(rows, _ROWS_AT_ONCE)):
                pipe.write(pickle.dumps(batch))
                await pipe.drain()
                await asyncio.sleep(0)
            pipe.write(pickle.dumps([]))
        await pipe.drain()
