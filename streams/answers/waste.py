"""Advice against waste, and shadow mode's verdict."""

from typing import Literal

from streams.messages.base import Message


class Advice(Message):
    change: str
    cause: str
    gpu_hours: float
    """The most that the change could have won in the range."""
    cost: float | None


Verdict = Literal["sooner", "held", "evicted", "unbindable"]


class Difference(Message, kw_only=True):
    team: str
    verdict: Verdict
    job: str | None
    """NAMESPACE/JOB, in a row for one job."""
    jobs: int
    pods: int
    gpu_hours: float
    cost: float | None
    unpriced_gpu_hours: float
    reasons: list[str]
    """The one with most pods first."""


class ShadowReport(Message, kw_only=True):
    currency: str
    teams: list[Difference]
    jobs: list[Difference]
    """Within a team and verdict, the largest first."""
    same_pods: int
    """Pods that we placed within a minute of their real start."""
    undecided_pods: int
    """Pods that were bound before shadow mode had decided on them."""
