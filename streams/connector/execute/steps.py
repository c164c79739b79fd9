"""What must be done for a gang before its first Binding."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Protocol

from streams.connector.client.rest import ApiError
from streams.connector.client.retries import retrying
from streams.connector.execute.writer import describe
from streams.messages.events import Placement

_POLL_SECONDS = 0.5


class NotReadyError(Exception):
    """A step will not be done for this decision."""


class Step(Protocol):
    """One kind of preparation, for one decision. `write` and `wait` raise NotReadyError."""

    async def write(self) -> None:
        """Make the step's writes. It is not interrupted, so that none is in flight when it returns."""

    async def wait(self) -> None:
        """Wait until others have acted on the writes. It may be cancelled at any point."""

    async def undo(self, unbound: list[Placement]) -> None:
        """Take back what was written for these pods, however far `write` came."""


async def poll(
    claims: list[str], is_done: Callable[[str], Awaitable[bool]], timeout: float, state: str
) -> None:
    """Ask of each claim until all are done. `state` is the word for that in the message of a timeout."""
    waiting = list(claims)
    try:
        async with asyncio.timeout(timeout):
            while waiting := [name for name in waiting if not await retrying()(is_done, name)]:
                await asyncio.sleep(_POLL_SECONDS)
    except TimeoutError:
        raise NotReadyError(f"the claim {waiting[0]} was not {state} within {timeout:g} s") from None
    except ApiError as error:
        raise NotReadyError(describe(error)) from None
