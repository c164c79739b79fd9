"""Selects jobs, and queries queues and scheduling events as they stood at a given time."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass

from streams.warehouse.base import Parameters, Row, Warehouse
from streams.warehouse.queries.clusters import scope

# A server limits the size of a parameter.
RUNS_PER_QUERY = 2000


@dataclass(frozen=True, slots=True)
class JobFilter:
    """Selects jobs. A field that is None matches anything."""

    cluster: str | None = None
    namespace: str | None = None
    job: str | None = None
    queue: str | None = None
    user: str | None = None
    start: int | None = None
    end: int | None = None
    """These two bound the times of events. The end is exclusive."""
    job_uid: str | None = None
    kind: str | None = None
    workload: str | None = None
    text: str | None = None
    """A part of `NAMESPACE/JOB`, in any letter case."""

    def condition(self, *columns: str) -> str:
        given = (column for column in columns if getattr(self, column) is not None)
        return " AND ".join(f"{column} = {{{column}:String}}" for column in given) or "1"

    def named_runs(self) -> str:
        """A condition that holds for all events and rows of the named job, and lets ClickHouse skip most others."""
        if self.job is None:
            return "1"
        return """job_uid IN (
            SELECT jobUid FROM derived_jobs WHERE endsWith(subject, concat('/', {job:String})) UNION ALL SELECT '')"""

    def parameters(self) -> dict[str, str]:
        return scope(self.cluster) | {
            name: value for name, value in asdict(self).items() if value is not None
        }


_EVENTS = """
SELECT cluster, position, id, source, type, subject, time_ms, data
FROM {{scheduling_events:Identifier}}
WHERE {condition} AND (empty({{types:Array(String)}}) OR has({{types:Array(String)}}, type))
    AND position > mapFromArrays({{clusters:Array(String)}}, {{positions:Array(Int64)}})[toString(cluster)]
ORDER BY {order} LIMIT {{limit:UInt64}}
"""


def query_queues(
    warehouse: Warehouse, cluster: str | None, at: int, *, lines: bool = True, runs: Sequence[str] = ()
) -> list[Row]:
    """The queues' states.

    Their `lines` of waiting jobs are dear to read for a viewer with a scope, unless only some `runs` are looked for.
    """
    job_filter = JobFilter(cluster)
    return warehouse.query(
        f"""
        SELECT * {"" if lines else "EXCEPT (line)"} FROM queue_states
        WHERE present AND (cluster, queue, time_ms) IN (
            SELECT cluster, queue, max(time) FROM ledger_queues
            WHERE time <= {{at:Int64}} AND {job_filter.condition("cluster")} GROUP BY cluster, queue)
        ORDER BY cluster, queue
        """,
        {**job_filter.parameters(), "at": at, "runs": runs if len(runs) <= RUNS_PER_QUERY else []},
    )


def query_last_events(warehouse: Warehouse, job_filter: JobFilter, types: list[str], limit: int) -> list[Row]:
    """The last `limit` events, the newest first."""
    return _query_events(warehouse, job_filter, types, {}, "time_ms DESC, position DESC", limit)


def query_new_events(
    warehouse: Warehouse, job_filter: JobFilter, types: list[str], after: Mapping[str, int], limit: int
) -> list[Row]:
    """The events after each cluster's position in `after`, in the order in which they were stored."""
    return _query_events(warehouse, job_filter, types, after, "position, cluster", limit)


def query_run_events(
    warehouse: Warehouse, cluster: str, job_uid: str, types: list[str], at: int, limit: int
) -> list[Row]:
    """One run's last `limit` events of these types, the newest first."""
    return warehouse.query(
        """SELECT id, source, type, subject, time_ms, data FROM all_scheduling_events
        WHERE cluster = {cluster:String} AND job_uid IN {runs:Array(String)}
            AND has({types:Array(String)}, type) AND time_ms <= {at:Int64}
        ORDER BY time_ms DESC, position DESC LIMIT {limit:UInt64}""",
        {"cluster": cluster, "runs": [job_uid], "types": types, "at": at, "limit": limit},
    )


def query_event_positions(warehouse: Warehouse) -> dict[str, int]:
    rows = warehouse.query("SELECT cluster, max(position) AS last FROM ledger_events GROUP BY cluster")
    return {row["cluster"]: row["last"] for row in rows}


def _query_events(
    warehouse: Warehouse,
    job_filter: JobFilter,
    types: list[str],
    after: Mapping[str, int],
    order: str,
    limit: int,
) -> list[Row]:
    condition = job_filter.condition("cluster", "namespace", "job", "queue", "user")
    condition += f" AND {job_filter.named_runs()}"
    condition += " AND time_ms >= {start:Int64}" * (job_filter.start is not None)
    condition += " AND time_ms < {end:Int64}" * (job_filter.end is not None)
    cursor: Parameters = {"clusters": list(after), "positions": list(after.values())}
    return warehouse.query(
        _EVENTS.format(condition=condition, order=order),
        {**job_filter.parameters(), "types": types, "limit": limit, **cursor},
    )
