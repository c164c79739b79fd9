"""What the engine returns for its caller to publish and store."""

from dataclasses import dataclass, field

from streams.messages.controls import Control
from streams.messages.events import Event
from streams.messages.records import DeadLetter, Record

TableWrite = tuple[str, bytes | None]
"""A key with its new value, or with None to delete it."""


@dataclass(slots=True)
class Outputs:
    """To be published, each list in order, before the next checkpoint is written."""

    events: list[Event] = field(default_factory=list)
    records: list[Record] = field(default_factory=list)
    controls: list[Control] = field(default_factory=list)
    dead_letters: list[DeadLetter] = field(default_factory=list)


@dataclass(slots=True)
class Checkpoint:
    """What changed since the last checkpoint."""

    records: list[Record]
    """The mark, queue states and causes of idle GPUs. Publish them after all earlier outputs."""
    nodes: list[TableWrite]
    jobs: list[TableWrite]
    objects: list[TableWrite]
    """Write these last and in this order. A crash at any point is safe."""
