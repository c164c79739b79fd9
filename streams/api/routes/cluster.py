"""Routes for the state of clusters: nodes, jobs, queues and events, now or at any past time."""

from typing import Annotated, Any

from aiohttp import web
from msgspec import Meta

from streams.api.reader import InCluster, Reader
from streams.api.routing import Parameters, Route
from streams.messages.base import Message
from streams.messages.events import Event
from streams.reports.events import EventFeed
from streams.reports.explanations import explain_job
from streams.reports.jobs import JobState, JobSummary, UnknownJobError, find_job, list_jobs
from streams.reports.queues import QueueSummary, list_queues
from streams.timestamps import format_time, parse_time
from streams.topnode import build_nodes, list_node_details
from streams.training.history import job_log_links
from streams.training.logs.links import LogLinks
from streams.warehouse.queries.jobs import JobFilter, query_clusters

Count = Annotated[int, Meta(ge=0, le=10_000)]
Time = Annotated[str, Meta(description="RFC 3339. By default, the latest known state")]


class AtMoment(InCluster, kw_only=True):
    at: Time | None = None

    def time(self) -> int | None:
        return None if self.at is None else parse_time(self.at)


class NodesAsked(AtMoment, kw_only=True):
    name: Annotated[list[str], Meta(description="May be repeated")] = []
    mode: Annotated[str, Meta(description="exclusive, share, topology or none")] | None = None


class OfJobs(InCluster, kw_only=True):
    namespace: str | None = None
    job: str | None = None
    queue: str | None = None
    user: str | None = None

    def job_filter(self) -> JobFilter:
        return JobFilter(self.cluster, self.namespace, self.job, self.queue, self.user)


class JobsAsked(OfJobs, kw_only=True):
    at: Time | None = None
    state: JobState | None = None
    finished: Annotated[Count, Meta(description="Also the last so many jobs to end")] = 0


class EventsAsked(OfJobs, kw_only=True):
    type: Annotated[list[str], Meta(description="Such as placed; may be repeated")] = []
    limit: Annotated[Count, Meta(description="The last so many")] = 100


class JobAsked(AtMoment, kw_only=True):
    job: Annotated[str, Meta(description="NAMESPACE/JOB")]


class RunAsked(Parameters, kw_only=True):
    cluster: str
    job_uid: str


class Cluster(Message):
    cluster: str
    known_until: str
    live: bool


class Explained(Message):
    job: JobSummary
    lines: list[tuple[str, str]]
    """Headings with their sentences, as `slotstream explain` prints them."""


def cluster_routes(reader: Reader) -> list[Route]:
    warehouse = reader.warehouse

    def clusters(asked: Parameters) -> list[Cluster]:
        rows = query_clusters(warehouse)
        return [Cluster(row["cluster"], format_time(row["mark_ms"]), row["live"]) for row in rows]

    def nodes(asked: NodesAsked) -> dict[str, list[dict[str, Any]]]:
        return list_node_details(
            build_nodes(
                warehouse, asked.name, asked.mode, cluster=asked.cluster, at=asked.time(), gpu_pods_only=True
            )
        )

    def jobs(asked: JobsAsked) -> list[JobSummary]:
        at = None if asked.at is None else parse_time(asked.at)
        found = list_jobs(warehouse, asked.job_filter(), at, asked.finished)
        return [job for job in found if asked.state in (None, job.state)]

    def queues(asked: AtMoment) -> list[QueueSummary]:
        return list_queues(warehouse, asked.cluster, asked.time())

    def explain(asked: JobAsked) -> Explained:
        try:
            job = find_job(warehouse, asked.job, asked.cluster, asked.time())
        except UnknownJobError as error:
            raise web.HTTPNotFound(text=str(error)) from None
        return Explained(job, explain_job(job))

    def events(asked: EventsAsked) -> list[Event]:
        return EventFeed(asked.job_filter(), asked.type).last(warehouse, asked.limit)

    def logs(asked: RunAsked) -> LogLinks:
        return job_log_links(warehouse, reader.settings, asked.cluster, asked.job_uid)

    return [
        reader.report("/api/v1/clusters", "The stored clusters, and how far each is known", clusters),
        reader.report("/api/v1/nodes", "Nodes with their cards and holders, as Arena lists them", nodes),
        reader.report("/api/v1/jobs", "Jobs that run or wait", jobs),
        reader.report("/api/v1/queues", "Queues with their shares and limits", queues),
        reader.report("/api/v1/explain", "Why a job waits", explain),
        reader.report("/api/v1/events", "The last scheduling events, the oldest first", events),
        reader.report("/api/v1/logs", "Links to the logs of a job's replicas", logs),
    ]
