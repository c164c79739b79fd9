"""What the built-in plugins put into `QueueState.history`."""

from typing import Literal

from streams.messages.base import Message


class FairShare(Message, kw_only=True):
    half_life: str
    gpu_hours: float
    """Decayed, of the queue and those below it."""
    users: dict[str, float]
    """Likewise, for the queue's heaviest users."""


class Budget(Message, kw_only=True):
    queue: str
    user: str
    period: str
    gpu_hours: float
    limit_gpu_hours: float
    spent: bool
    when_spent: Literal["last", "stop"]
    renews: str

    @property
    def owner(self) -> str:
        return budget_owner(self.queue, self.user)


class History(Message, kw_only=True, omit_defaults=True):
    fair_share: FairShare | None = None
    budgets: list[Budget] = []


def budget_owner(queue: str, user: str) -> str:
    return " in ".join(filter(None, (user and f"the user {user}", queue and f"the queue {queue}")))
