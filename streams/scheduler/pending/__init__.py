"""The scheduling queue: what waits, and in which order it is tried."""
