"""The pure state machine that every way of running slotstream shares."""

from streams.engine.engine import Engine
from streams.engine.outputs import Checkpoint, Outputs
from streams.engine.store import Cursor, read_cursor

__all__ = ["Checkpoint", "Cursor", "Engine", "Outputs", "read_cursor"]
