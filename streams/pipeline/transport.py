"""How a connector reaches its engine: through Kafka, or within the process."""

from collections.abc import Callable, Mapping
from typing import NamedTuple, Protocol

from streams.messages.controls import Control
from streams.messages.events import Event
from streams.messages.frames import Frame


class Resume(NamedTuple):
    """The position of the last durable frame, with the resourceVersion from which each kind is watched."""

    term: int
    sequence: int
    versions: Mapping[str, str]


class Transport(Protocol):
    async def resume(self) -> Resume | None:
        """Return where the cluster's stream ended, or None for a new cluster."""

    async def send(self, frame: Frame) -> object:
        """Deliver a frame to the engine. Once this returns, the next frame may be sent."""

    async def receive(self, handle: Callable[[Event | Control], None]) -> None:
        """Pass the engine's decisions and requests to `handle`, until cancelled."""
