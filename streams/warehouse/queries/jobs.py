"""Queries about jobs, queues and scheduling events, as they stood at a given time."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass

from streams.warehouse.base import Parameters, Row, Warehouse
from streams.warehouse.queries.clusters import scope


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

    def condition(self, *columns: str) -> str:
        given = (column for column in columns if getattr(self, column) is not None)
        return " AND ".join(f"{column} = {{{column}:String}}" for column in given) or "1"

    def parameters(self) -> dict[str, str]:
        return scope(self.cluster) | {
            name: value for name, value in asdict(self).items() if value is not None
        }


# A job can move to another queue or user, so those two are compared with its last event.
_RUNS = """
WITH runs AS (
    SELECT cluster, job_uid, max(time_ms) AS last_ms, max(type = 'slotstream.job.finished') AS ended,
        argMax(({moved}), (time_ms, position)) AS wanted
    FROM {{scheduling_events:Identifier}}
    WHERE time_ms <= {{at:Int64}} AND job_uid != '' AND {named}
    GROUP BY cluster, job_uid
    HAVING wanted
)
SELECT cluster, job_uid FROM runs WHERE NOT ended
UNION ALL
SELECT cluster, job_uid FROM runs WHERE ended ORDER BY last_ms DESC, job_uid LIMIT {{finished:UInt64}}
"""
_JOBS = """
WITH
    substringIndex(type, '.', -1) AS what,
    (time_ms, position) AS order,
    what IN ('submitted', 'admitted', 'started', 'updated', 'finished') AS describes,
    what IN ('waiting', 'placed', 'bound', 'bind-failed', 'started') AS is_step
SELECT
    cluster, job_uid,
    argMax(subject, order) AS name,
    argMaxIf(data, (what = 'finished', order), describes) AS description,
    argMaxIf(JSONExtractRaw(data, 'training'), order, JSONType(data, 'training') = 'Object') AS training,
    argMaxIf(data, order, what = 'waiting') AS wait,
    argMaxIf(what, order, is_step) AS last_step,
    maxIf(time_ms, is_step) AS last_step_ms,
    countIf(what = 'preempted' AND mode != 'shadow') AS preemptions,
    countIf(what = 'preempted' AND mode = 'shadow') AS shadow_preemptions
FROM {{scheduling_events:Identifier}}
WHERE time_ms <= {{at:Int64}} AND (cluster, job_uid) IN ({runs})
GROUP BY cluster, job_uid
HAVING countIf(describes) > 0
"""
_HOLDINGS = """
WITH end_ms IS NULL OR end_ms > {{at:Int64}} AS held
SELECT
    cluster, job_uid,
    sum(gpus * (least(until_ms, {{at:Int64}}) - start_ms)) / 3600000 AS total_hours,
    sumIf(gpus, held) AS held_gpus,
    countIf(held) AS held_pods,
    arraySort(groupUniqArrayIf(node, held)) AS nodes
FROM {{allocations:Identifier}}
WHERE start_ms <= {{at:Int64}} AND (cluster, job_uid) IN ({runs})
GROUP BY cluster, job_uid
"""
_EVENTS = """
SELECT cluster, position, id, source, type, subject, time_ms, data
FROM {{scheduling_events:Identifier}}
WHERE {condition} AND (empty({{types:Array(String)}}) OR has({{types:Array(String)}}, type))
    AND position > mapFromArrays({{clusters:Array(String)}}, {{positions:Array(Int64)}})[toString(cluster)]
ORDER BY {order} LIMIT {{limit:UInt64}}
"""


def query_jobs(warehouse: Warehouse, job_filter: JobFilter, at: int, finished: int) -> list[Row]:
    """The unfinished jobs and the last `finished` others, with allocation totals where they have any."""
    runs = _RUNS.format(
        named=job_filter.condition("cluster", "namespace", "job"), moved=job_filter.condition("queue", "user")
    )
    parameters: Parameters = {**job_filter.parameters(), "at": at, "finished": finished}
    jobs = warehouse.query(_JOBS.format(runs=runs), parameters)
    # A job that has passed to another team would otherwise seem to have lost its pods.
    whole = warehouse.with_all_load()
    holdings = {
        (row["cluster"], row["job_uid"]): row
        for row in (whole.query(_HOLDINGS.format(runs=runs), parameters) if jobs else ())
    }
    return [job | holdings.get((job["cluster"], job["job_uid"]), {}) for job in jobs]


def query_queues(warehouse: Warehouse, cluster: str | None, at: int) -> list[Row]:
    job_filter = JobFilter(cluster)
    return warehouse.query(
        f"""
        SELECT * FROM queue_states
        WHERE present AND (cluster, queue, time_ms) IN (
            SELECT cluster, queue, max(time_ms) FROM queue_states
            WHERE time_ms <= {{at:Int64}} AND {job_filter.condition("cluster")} GROUP BY cluster, queue)
        ORDER BY cluster, queue
        """,
        {**job_filter.parameters(), "at": at},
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
        WHERE cluster = {cluster:String} AND job_uid = {job_uid:String} AND has({types:Array(String)}, type)
            AND time_ms <= {at:Int64}
        ORDER BY time_ms DESC, position DESC LIMIT {limit:UInt64}""",
        {"cluster": cluster, "job_uid": job_uid, "types": types, "at": at, "limit": limit},
    )


def query_event_positions(warehouse: Warehouse) -> dict[str, int]:
    rows = warehouse.query(
        "SELECT cluster, max(position) AS last FROM all_scheduling_events GROUP BY cluster"
    )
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
    condition += " AND time_ms >= {start:Int64}" * (job_filter.start is not None)
    condition += " AND time_ms < {end:Int64}" * (job_filter.end is not None)
    cursor: Parameters = {"clusters": list(after), "positions": list(after.values())}
    return warehouse.query(
        _EVENTS.format(condition=condition, order=order),
        {**job_filter.parameters(), "types": types, "limit": limit, **cursor},
    )
