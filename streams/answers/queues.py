"""A queue as the reports show it."""

from typing import Any

from streams.messages.base import Message


class QueueSummary(Message, kw_only=True):
    """Amounts are cores, bytes or whole units, by resource; `gpus` is physical GPUs of every kind."""

    cluster: str
    queue: str
    parent: str
    depth: int
    open: bool
    weight: int
    guarantee: dict[str, int | float]
    capability: dict[str, int | float]
    deserved: dict[str, int | float]
    allocated: dict[str, int | float]
    pending: dict[str, int | float]
    running_jobs: int
    waiting_jobs: int
    history: dict[str, Any]
    changed: str
    defined: bool = True
    """False for a queue that jobs name although it does not exist."""
