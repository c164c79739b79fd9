"""Jobs, queues and events, now or at any past time."""

from dataclasses import replace

import msgspec

from streams.answers.explanations import explain_job
from streams.answers.jobs import JobPage, JobSummary
from streams.answers.query import ReportQuery
from streams.answers.queues import QueueSummary
from streams.endpoints.base import endpoint
from streams.endpoints.reader import Reader
from streams.errors import InvalidInputError
from streams.messages.base import Amount
from streams.messages.events import Event
from streams.questions import jobs as questions
from streams.questions.base import AtMoment
from streams.questions.jobs import (
    EventParameters,
    Explained,
    ExplainParameters,
    FeedPage,
    FeedParameters,
    JobFilterParameters,
    JobListParameters,
    JobSearchParameters,
)
from streams.reports.events import EventFeed
from streams.reports.jobs import find_job, list_jobs, search_jobs
from streams.reports.queues import list_queues
from streams.reports.waste.waits import wait_by_cause
from streams.timestamps import parse_time
from streams.warehouse.billing_rules import stored_rules
from streams.warehouse.queries.jobs import JobFilter


@endpoint(questions.jobs, "Jobs that run or wait", "scoped")
def jobs(reader: Reader, params: JobListParameters) -> list[JobSummary]:
    at = None if params.at is None else parse_time(params.at)
    found = list_jobs(reader.warehouse, _job_filter(params), at, params.finished, reader.billing)
    return [job for job in found if params.state in (None, job.state)]


@endpoint(questions.search, "A page of all jobs: the unfinished ones, then the last to end", "scoped")
def search(reader: Reader, params: JobSearchParameters) -> JobPage:
    wanted = JobFilter(
        params.cluster, params.namespace, None, params.queue, params.user, kind=params.kind, text=params.q
    )
    page = range(params.offset, params.offset + params.limit)
    return search_jobs(reader.warehouse, wanted, params.state, params.time(), page, reader.billing)


@endpoint(questions.queues, "Queues with their shares and limits", "scoped")
def queues(reader: Reader, params: AtMoment) -> list[QueueSummary]:
    return list_queues(reader.warehouse, params.cluster, params.time())


@endpoint(questions.explain, "Why a job waits", "scoped")
def explain(reader: Reader, params: ExplainParameters) -> Explained:
    job = find_job(reader.warehouse, params.job, params.cluster, params.time(), params.uid, reader.billing)
    waited = wait_by_cause(reader.warehouse, job)
    return Explained(job, explain_job(job, waited), waited)


@endpoint(questions.events, "The last scheduling events, the oldest first", "scoped")
def events(reader: Reader, params: EventParameters) -> list[Event]:
    return _event_feed(reader, params).last(reader.warehouse, params.limit)


@endpoint(questions.feed, "The last scheduling events, and then each new one once", "scoped")
def feed(reader: Reader, params: FeedParameters) -> FeedPage:
    source = _event_feed(reader, params)
    if params.cursor is None:
        found = source.last(reader.warehouse, params.limit)
    else:
        try:
            source.positions = msgspec.json.decode(params.cursor, type=dict[str, Amount])
        except (msgspec.DecodeError, UnicodeError):
            raise InvalidInputError("the cursor is not one that this route gave") from None
        found = source.new(reader.warehouse)
    return FeedPage(found, msgspec.json.encode(source.positions).decode())


def _job_filter(params: JobFilterParameters) -> JobFilter:
    return JobFilter(params.cluster, params.namespace, params.job, params.queue, params.user)


def _event_feed(reader: Reader, params: EventParameters) -> EventFeed:
    start = end = None
    if (params.start, params.end, params.range) != (None, None, None):
        zone = params.tz or reader.billing.over(stored_rules(reader.warehouse)).timezone
        start, end = ReportQuery(params.start, params.end, params.range, tz=zone).bounds()
    return EventFeed(replace(_job_filter(params), start=start, end=end), params.type)
