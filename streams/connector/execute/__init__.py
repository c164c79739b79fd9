"""Carries out the engine's decisions: binds, evicts and writes statuses."""
