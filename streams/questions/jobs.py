"""Jobs, queues and events, now or at any past time."""

from typing import Annotated

import msgspec
from msgspec import Meta

from streams.answers.jobs import JobPage, JobState, JobSummary
from streams.answers.queues import QueueSummary
from streams.messages.base import Message
from streams.messages.events import Event
from streams.questions.accounting import Bound
from streams.questions.base import AtMoment, InCluster, Question, Time

Count = Annotated[int, Meta(ge=0, le=10_000)]


class JobFilterParameters(InCluster, kw_only=True):
    namespace: str | None = None
    job: str | None = None
    queue: str | None = None
    user: str | None = None


class JobListParameters(JobFilterParameters, kw_only=True):
    at: Time | None = None
    state: JobState | None = None
    finished: Annotated[Count, Meta(description="Also the last so many jobs to end")] = 0


class JobSearchParameters(AtMoment, kw_only=True):
    namespace: str | None = None
    queue: str | None = None
    user: str | None = None
    kind: str | None = None
    state: JobState | None = None
    q: Annotated[str, Meta(max_length=1024, description="A part of NAMESPACE/JOB, in any case")] | None = None
    offset: Annotated[int, Meta(ge=0, le=10**9)] = 0
    limit: Annotated[int, Meta(ge=0, le=1000)] = 50


class EventParameters(JobFilterParameters, kw_only=True):
    type: Annotated[list[str], Meta(description="Such as placed; may be repeated")] = []
    limit: Annotated[Count, Meta(description="The last so many")] = 100
    start: Bound | None = msgspec.field(default=None, name="from")
    end: Bound | None = msgspec.field(default=None, name="to")
    range: Annotated[str, Meta(description="Such as 7d or lastmonth, in place of from and to")] | None = None
    tz: Annotated[str, Meta(description="The zone of dates; by default the billing zone")] | None = None


class FeedParameters(EventParameters, kw_only=True):
    cursor: Annotated[str, Meta(description="From the previous answer, for the events since")] | None = None


class ExplainParameters(AtMoment, kw_only=True):
    job: Annotated[str, Meta(description="NAMESPACE/JOB")]
    uid: Annotated[str, Meta(description="The `jobUid` of one run; by default the latest")] | None = None


class Explained(Message):
    job: JobSummary
    lines: list[tuple[str, str]]
    """Headings with their sentences, as `slotstream explain` prints them."""
    wait_seconds_by_cause: dict[str, float] = {}
    """From its submission to its start."""


class FeedPage(Message):
    events: list[Event]
    cursor: str


jobs = Question("jobs", "/api/v1/jobs", JobListParameters, list[JobSummary])
search = Question("jobs", "/api/v1/jobs/search", JobSearchParameters, JobPage)
queues = Question("jobs", "/api/v1/queues", AtMoment, list[QueueSummary])
explain = Question("jobs", "/api/v1/explain", ExplainParameters, Explained)
events = Question("jobs", "/api/v1/events", EventParameters, list[Event])
feed = Question("jobs", "/api/v1/events/feed", FeedParameters, FeedPage)
