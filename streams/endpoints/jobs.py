"""Jobs, queues and events, now or at any past time."""

from dataclasses import replace
from typing import Annotated

import msgspec
from msgspec import Meta

from streams.endpoints.accounting import Bound
from streams.endpoints.base import AtMoment, InCluster, Time, endpoint
from streams.endpoints.reader import Reader
from streams.errors import InvalidInputError
from streams.messages.base import Amount, Message
from streams.messages.events import Event
from streams.reports.events import EventFeed
from streams.reports.explanations import explain_job
from streams.reports.jobs import JobState, JobSummary, find_job, list_jobs
from streams.reports.query import ReportQuery
from streams.reports.queues import QueueSummary, list_queues
from streams.reports.waste.waits import wait_by_cause
from streams.timestamps import parse_time
from streams.warehouse.billing_rules import stored_rules
from streams.warehouse.queries.jobs import JobFilter

Count = Annotated[int, Meta(ge=0, le=10_000)]


class JobFilterParameters(InCluster, kw_only=True):
    namespace: str | None = None
    job: str | None = None
    queue: str | None = None
    user: str | None = None

    def job_filter(self) -> JobFilter:
        return JobFilter(self.cluster, self.namespace, self.job, self.queue, self.user)


class JobListParameters(JobFilterParameters, kw_only=True):
    at: Time | None = None
    state: JobState | None = None
    finished: Annotated[Count, Meta(description="Also the last so many jobs to end")] = 0


class EventParameters(JobFilterParameters, kw_only=True):
    type: Annotated[list[str], Meta(description="Such as placed; may be repeated")] = []
    limit: Annotated[Count, Meta(description="The last so many")] = 100
    start: Bound | None = msgspec.field(default=None, name="from")
    end: Bound | None = msgspec.field(default=None, name="to")
    range: Annotated[str, Meta(description="Such as 7d or lastmonth, in place of from and to")] | None = None
    tz: Annotated[str, Meta(description="The zone of dates; by default the billing zone")] | None = None

    def feed(self, reader: Reader) -> EventFeed:
        start = end = None
        if (self.start, self.end, self.range) != (None, None, None):
            zone = self.tz or reader.billing.over(stored_rules(reader.warehouse)).timezone
            start, end = ReportQuery(self.start, self.end, self.range, tz=zone).bounds()
        return EventFeed(replace(self.job_filter(), start=start, end=end), self.type)


class FeedParameters(EventParameters, kw_only=True):
    cursor: Annotated[str, Meta(description="From the previous answer, for the events since")] | None = None


class ExplainParameters(AtMoment, kw_only=True):
    job: Annotated[str, Meta(description="NAMESPACE/JOB")]


class Explained(Message):
    job: JobSummary
    lines: list[tuple[str, str]]
    """Headings with their sentences, as `slotstream explain` prints them."""
    wait_seconds_by_cause: dict[str, float] = {}
    """From its submission to its start."""


class FeedPage(Message):
    events: list[Event]
    cursor: str


@endpoint("/api/v1/jobs", "Jobs that run or wait", "scoped")
def jobs(reader: Reader, params: JobListParameters) -> list[JobSummary]:
    at = None if params.at is None else parse_time(params.at)
    found = list_jobs(reader.warehouse, params.job_filter(), at, params.finished)
    return [job for job in found if params.state in (None, job.state)]


@endpoint("/api/v1/queues", "Queues with their shares and limits", "scoped")
def queues(reader: Reader, params: AtMoment) -> list[QueueSummary]:
    return list_queues(reader.warehouse, params.cluster, params.time())


@endpoint("/api/v1/explain", "Why a job waits", "scoped")
def explain(reader: Reader, params: ExplainParameters) -> Explained:
    job = find_job(reader.warehouse, params.job, params.cluster, params.time())
    waited = wait_by_cause(reader.warehouse, job)
    return Explained(job, explain_job(job, waited), waited)


@endpoint("/api/v1/events", "The last scheduling events, the oldest first", "scoped")
def events(reader: Reader, params: EventParameters) -> list[Event]:
    return params.feed(reader).last(reader.warehouse, params.limit)


@endpoint("/api/v1/events/feed", "The last scheduling events, and then each new one once", "scoped")
def feed(reader: Reader, params: FeedParameters) -> FeedPage:
    source = params.feed(reader)
    if params.cursor is None:
        found = source.last(reader.warehouse, params.limit)
    else:
        try:
            source.positions = msgspec.json.decode(params.cursor, type=dict[str, Amount])
        except (msgspec.DecodeError, UnicodeError):
            raise InvalidInputError("the cursor is not one that this route gave") from None
        found = source.new(reader.warehouse)
    return FeedPage(found, msgspec.json.encode(source.positions).decode())
