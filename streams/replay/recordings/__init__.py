"""Reads what `replay` takes: bytes to documents, documents to entries, entries to steps."""

from streams.replay.recordings.recording import Recording

__all__ = ["Recording"]
