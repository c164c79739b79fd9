"""Routes for the state of clusters: nodes, jobs, queues and events, now or at any past time."""

from typing import Annotated, Any

from aiohttp import web
from msgspec import Meta

from streams.api.route_builder import InCluster, RouteBuilder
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
from streams.warehouse.queries.clusters import query_clusters
from streams.warehouse.queries.jobs import JobFilter

Count = Annotated[int, Meta(ge=0, le=10_000)]
Time = Annotated[str, Meta(description="RFC 3339. By default, the latest known state")]


class AtMoment(InCluster, kw_only=True):
    at: Time | None = None

    def time(self) -> int | None:
        return None if self.at is None else parse_time(self.at)


class NodeParameters(AtMoment, kw_only=True):
    name: Annotated[list[str], Meta(description="May be repeated")] = []
    mode: Annotated[str, Meta(description="exclusive, share, topology or none")] | None = None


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


class ExplainParameters(AtMoment, kw_only=True):
    job: Annotated[str, Meta(description="NAMESPACE/JOB")]


class LogParameters(Parameters, kw_only=True):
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


def cluster_routes(builder: RouteBuilder) -> list[Route]:
    warehouse = builder.warehouse

    def clusters(params: Parameters) -> list[Cluster]:
        rows = query_clusters(warehouse)
        return [Cluster(row["cluster"], format_time(row["mark_ms"]), row["live"]) for row in rows]

    def nodes(params: NodeParameters) -> dict[str, list[dict[str, Any]]]:
        return list_node_details(
            build_nodes(
                warehouse,
                params.name,
                params.mode,
                cluster=params.cluster,
                at=params.time(),
                gpu_pods_only=True,
            )
        )

    def jobs(params: JobListParameters) -> list[JobSummary]:
        at = None if params.at is None else parse_time(params.at)
        found = list_jobs(warehouse, params.job_filter(), at, params.finished)
        return [job for job in found if params.state in (None, job.state)]

    def queues(params: AtMoment) -> list[QueueSummary]:
        return list_queues(warehouse, params.cluster, params.time())

    def explain(params: ExplainParameters) -> Explained:
        try:
            job = find_job(warehouse, params.job, params.cluster, params.time())
        except UnknownJobError as error:
            raise web.HTTPNotFound(text=str(error)) from None
        return Explained(job, explain_job(job))

    def events(params: EventParameters) -> list[Event]:
        return EventFeed(params.job_filter(), params.type).last(warehouse, params.limit)

    def logs(params: LogParameters) -> LogLinks:
        return job_log_links(warehouse, builder.settings, params.cluster, params.job_uid)

    return [
        builder.report("/api/v1/clusters", "The stored clusters, and how far each is known", clusters),
        builder.report("/api/v1/nodes", "Nodes with their cards and holders, as Arena lists them", nodes),
        builder.report("/api/v1/jobs", "Jobs that run or wait", jobs),
        builder.report("/api/v1/queues", "Queues with their shares and limits", queues),
        builder.report("/api/v1/explain", "Why a job waits", explain),
        builder.report("/api/v1/events", "The last scheduling events, the oldest first", events),
        builder.report("/api/v1/logs", "Links to the logs of a job's replicas", logs),
    ]
