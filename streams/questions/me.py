"""One user's jobs, spending and budgets."""

from typing import Annotated

from msgspec import Meta

from streams.answers.jobs import JobSummary
from streams.messages.base import Message
from streams.messages.history import Budget
from streams.questions.base import InCluster, Question


class UserParameters(InCluster, kw_only=True):
    user: Annotated[str, Meta(min_length=1, description="By default the caller")] | None = None
    range: Annotated[str, Meta(description="Of the spending, such as 7d or lastmonth")] = "month"


class Spending(Message, kw_only=True):
    range: str
    gpu_hours: float
    unpriced_gpu_hours: float
    cost: float | None
    currency: str


class BudgetLeft(Budget, kw_only=True):
    cluster: str
    left: float
    """In its currency if it has one, else in GPU-hours."""


class Overview(Message, kw_only=True):
    user: str
    jobs: list[JobSummary]
    spent: Spending
    budgets: list[BudgetLeft]


me = Question("me", "/api/v1/me", UserParameters, Overview)
