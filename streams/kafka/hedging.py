"""Repeats a question that any broker can answer, so that one which is down or paused delays nothing."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

from aiokafka import errors

T = TypeVar("T")
_TRIES = 12
_PATIENCE_SECONDS = 0.5


async def first_answer(ask: Callable[[], Awaitable[T]]) -> T:
    """Ask again whenever a try fails or is slow. aiokafka sends each try to a broker chosen at random."""
    tries: list[asyncio.Future[T]] = []
    waiting: set[asyncio.Future[T]] = set()
    try:
        while len(tries) < _TRIES or waiting:
            if len(tries) < _TRIES:
                tries.append(asyncio.ensure_future(ask()))
                waiting.add(tries[-1])
            done, waiting = await asyncio.wait(
                waiting, timeout=_PATIENCE_SECONDS, return_when=asyncio.FIRST_COMPLETED
            )
            for each in done:
                if not isinstance(each.exception(), errors.KafkaError | OSError):
                    return each.result()
        return tries[-1].result()
    finally:
        for each in tries:
            if not each.cancel() and not each.cancelled():
                each.exception()  # Otherwise asyncio would log it as never retrieved.
