"""The pure state machine that every way of running slotstream shares."""

from streams.engine.engine import Engine
from streams.engine.facts import Cursor, read_cursor
from streams.engine.outputs import Checkpoint, Outputs

__all__ = ["Checkpoint", "Cursor", "Engine", "Outputs", "read_cursor"]
