"""The ways to reach the history: embedded, on a server, or through a running process."""
