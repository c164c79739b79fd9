"""What the engine hands to the shell around it."""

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
    """The mark and queue states. They are outputs, published after all earlier ones."""
    nodes: list[TableWrite]
    jobs: list[TableWrite]
    objects: list[TableWrite]
    """Written last and in this order. Recovery is right after any prefix of it."""
