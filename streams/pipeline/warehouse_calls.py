"""Calls the warehouse from the event loop, and retries until it succeeds."""

import asyncio
from collections.abc import Callable, Sequence
from typing import TypeVar

from streams.errors import SlotstreamError
from streams.messages.events import Event
from streams.messages.records import DeadLetter, Record
from streams.pipeline.driver import report_dead_letters
from streams.pipeline.metrics import STORED_ROWS
from streams.pipeline.retry import Retrier
from streams.warehouse import Warehouse

T = TypeVar("T")
_LAST_CALL_SECONDS = 10


async def query_with_retry(retrier: Retrier, query: Callable[[], T]) -> T:
    """Run a blocking warehouse call in a thread, with retries.

    A refusal is retried too: a full disk or a withdrawn permission must not stop scheduling.
    """
    return await retrier.retry("clickhouse", lambda: in_thread(query), on=SlotstreamError)


async def in_thread(call: Callable[[], T]) -> T:
    """Run a call in a thread. If cancelled, let it finish, so that the warehouse is not closed under it."""
    running = asyncio.ensure_future(asyncio.to_thread(call))
    try:
        return await asyncio.shield(running)
    except asyncio.CancelledError:
        await asyncio.wait([running], timeout=_LAST_CALL_SECONDS)
        raise


async def store_with_retry(
    warehouse: Warehouse, retrier: Retrier, records: Sequence[Record | DeadLetter], events: Sequence[Event]
) -> None:
    report_dead_letters(await query_with_retry(retrier, lambda: warehouse.store(records, events)))
    STORED_ROWS.inc(len(records) + len(events))
