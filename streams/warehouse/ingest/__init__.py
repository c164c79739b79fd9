"""Writes the engine's records as rows."""
