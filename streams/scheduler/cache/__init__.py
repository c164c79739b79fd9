"""The scheduler's view of nodes and queues, kept up to date event by event."""
