"""Runs queries in a thread pool, so that they do not block the event loop."""

import asyncio
import logging
from collections.abc import Callable, Generator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import Any, Self, TypeVar

from aiohttp import web

log = logging.getLogger(__name__)

T = TypeVar("T")

MAX_WAITING = 64
_STALL_SECONDS = 600
_PIECE_BYTES = 64 * 1024


class QueryPool:
    def __init__(self, threads: int) -> None:
        self._pool = ThreadPoolExecutor(threads, "http")
        self._free_slots = threads + MAX_WAITING

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        # The warehouse is closed next, and no query may still be running then.
        await asyncio.to_thread(self._pool.shutdown, cancel_futures=True)

    async def run(self, work: Callable[[], T]) -> T:
        """Run `work` in a thread. Answers 429 if too many queries are already waiting."""
        if not self._free_slots:
            raise web.HTTPTooManyRequests(text="too many queries are waiting: try again shortly")
        self._free_slots -= 1
        try:
            return await asyncio.get_running_loop().run_in_executor(self._pool, work)
        finally:
            self._free_slots += 1

    async def stream(
        self,
        request: web.Request,
        media: str,
        produce: Callable[[], Generator[Any, None, None]],
        headers: Mapping[str, str] | None = None,
    ) -> web.StreamResponse:
        """Stream chunks as fast as the client takes them.

        A failure before the first piece is sent gets an error status. A later one breaks the connection.
        """
        loop = asyncio.get_running_loop()
        response = web.StreamResponse(headers={"Content-Type": media, **(headers or {})})

        async def send(piece: bytes) -> None:
            await response.prepare(request)
            await asyncio.wait_for(response.write(piece), _STALL_SECONDS)

        def pump() -> None:
            pending = bytearray()
            with closing(produce()) as chunks:
                for chunk in chunks:
                    pending += chunk.encode() if isinstance(chunk, str) else chunk
                    if len(pending) >= _PIECE_BYTES:
                        asyncio.run_coroutine_threadsafe(send(bytes(pending)), loop).result()
                        pending.clear()
            asyncio.run_coroutine_threadsafe(send(bytes(pending)), loop).result()

        try:
            await self.run(pump)
        except BaseException as error:
            if not response.prepared:
                raise
            # The status has gone out. Only a broken connection tells the client that rows are missing.
            if request.transport is not None:
                request.transport.abort()
            if not isinstance(error, Exception):
                raise
            level = logging.DEBUG if isinstance(error, ConnectionError) else logging.WARNING
            log.log(level, "the answer to %s broke off: %r", request.path, error)
        return response
