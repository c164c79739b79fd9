"""Reads and writes recordings. Reading goes from bytes to documents, to recorded events, to steps."""

from streams.replay.recordings.recording import Recording

__all__ = ["Recording"]
