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
    cluster_uid: str = ""
    time: int = 0
    """That of the frame. A history whose mark is later was written by another engine since."""
    stored_mark: int = 0
    """A mark that the history is known to have been given."""
    reconciled: bool = True
    """False if the stream comes from 0.1.0, whose lists did not end what only the history had."""
    start_over: bool = False
    """The engine's state does not match the history, and must be dropped."""


class Transport(Protocol):
    async def resume(self) -> Resume | None:
        """Return where the cluster's stream ended, or None for a new cluster."""

    async def send(self, frame: Frame) -> object:
        """Deliver a frame to the engine. Once this returns, the next frame may be sent."""

    async def receive(self, handle: Callable[[Event | Control], None]) -> None:
        """Pass the engine's decisions and requests to `handle`, until cancelled."""
