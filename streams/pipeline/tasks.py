"""Runs the parts of a process side by side."""

import asyncio
from collections.abc import AsyncIterator, Awaitable
from contextlib import asynccontextmanager, suppress


async def run_together(*parts: Awaitable[object]) -> None:
    """Run the parts until one returns or raises. Then cancel the others in order, waiting for each to end."""
    tasks = [asyncio.ensure_future(part) for part in parts]
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        failed = [task for task in tasks if task.done()]
        for task in tasks:
            task.cancel()
            await asyncio.wait([task])
        errors = [task.exception() for task in (*failed, *tasks) if not task.cancelled()]
        if error := next(filter(None, errors), None):
            raise error


@asynccontextmanager
async def in_background(work: Awaitable[object]) -> AsyncIterator[None]:
    """Run the work for the length of the block. If it has failed, that is raised at the block's end."""
    task = asyncio.ensure_future(work)
    try:
        yield
    finally:
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task
