"""The stored clusters."""

from streams.endpoints.base import endpoint
from streams.endpoints.reader import Reader
from streams.questions import clusters as questions
from streams.questions.base import InCluster, Parameters
from streams.questions.clusters import Cluster, ClusterSummary
from streams.timestamps import format_time
from streams.warehouse.queries.clusters import query_clusters, summarize_clusters


@endpoint(questions.clusters, "The stored clusters, and how far each is known", "scoped")
def clusters(reader: Reader, params: Parameters) -> list[Cluster]:
    rows = query_clusters(reader.warehouse)
    return [Cluster(row["cluster"], format_time(row["mark_ms"]), row["live"]) for row in rows]


@endpoint(questions.summaries, "The stored clusters, with their pods and GPU-hours", "scoped")
def summaries(reader: Reader, params: InCluster) -> list[ClusterSummary]:
    return [
        ClusterSummary(
            cluster=row["cluster"],
            uid=row["uid"],
            live=row["live"],
            source="run" if row["live"] else "replay",
            until=format_time(row["mark_ms"]),
            pods=row["pods"],
            gpu_hours=row["hours"],
            shares_pods_with=row["twins"],
        )
        for row in summarize_clusters(reader.warehouse, params.cluster)
    ]
