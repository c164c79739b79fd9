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
    gpu_hours: float | None
    limit_gpu_hours: float | None
    spent: bool
    when_spent: Literal["last", "stop"]
    renews: str
    team: str = ""
    cost: float | None = None
    limit_cost: float | None = None
    currency: str = ""
    """A budget in money has these three, and no GPU-hours."""

    @property
    def owner(self) -> str:
        return budget_owner(self.queue, self.user, self.team)


class History(Message, kw_only=True, omit_defaults=True):
    fair_share: FairShare | None = None
    budgets: list[Budget] = []


def budget_owner(queue: str, user: str, team: str) -> str:
    parts = (user and f"the user {user}", team and f"the team {team}", queue and f"the queue {queue}")
    return " in ".join(filter(None, parts))
