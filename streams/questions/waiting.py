"""The queues together with the jobs that wait in them."""

from typing import Annotated

from msgspec import Meta

from streams.answers.jobs import JobPage
from streams.answers.queues import QueueSummary
from streams.messages.base import Message
from streams.questions.base import AtMoment, Question


class WaitingParameters(AtMoment, kw_only=True):
    queue: Annotated[str, Meta(description="Only the jobs of this one")] | None = None
    limit: Annotated[int, Meta(ge=0, le=1000)] = 25


class QueuesAndWaiting(Message):
    queues: list[QueueSummary]
    waiting: JobPage
    """The jobs with pods that wait, running ones too. The first of each queue comes first."""


waiting = Question("waiting", "/api/v1/queues/waiting", WaitingParameters, QueuesAndWaiting)
