"""Turns changes of state into allocation and node-history records."""
