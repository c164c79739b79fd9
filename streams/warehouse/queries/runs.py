"""Finds runs of jobs in the table that has a row for each, and then reads only their events and allocations."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import pairwise

from streams.billing.resources import UNITS
from streams.billing.tariff import Tariff
from streams.timestamps import HOUR, LATEST
from streams.warehouse.base import Parameters, Row, Warehouse
from streams.warehouse.queries.jobs import RUNS_PER_QUERY, JobFilter

JOB_TABLES = ("derived_jobs", "derived_job_events")
"""ClickHouse fills them from the events. What removes events must remove their rows here too."""
OF_RUNS = """job_uid IN {runs:Array(String)}
    AND created_ms IN (SELECT created FROM ledger_allocations WHERE jobUid IN {runs:Array(String)})"""
"""The condition for the allocations of some runs."""

# The rows of a job that has finished are soon merged into one that says so.
_PERHAPS_UNFINISHED = "job_uid IN (SELECT jobUid FROM derived_jobs WHERE ending = 0)"
_EVENTS = """
WITH
    substringIndex(type, '.', -1) AS what,
    (time_ms, position) AS order,
    what IN ('submitted', 'admitted', 'started', 'updated', 'finished') AS describes,
    what IN ('waiting', 'placed', 'bound', 'bind-failed', 'started') AS is_step
SELECT
    cluster, job_uid,
    max(what = 'finished') AS finished,
    argMaxIf(data, (what = 'finished', order), describes) AS description,
    argMaxIf(JSONExtractRaw(data, 'training'), order, JSONType(data, 'training') = 'Object') AS training,
    argMaxIf(data, order, what = 'waiting') AS wait,
    argMaxIf(what, order, is_step) AS last_step,
    maxIf(time_ms, is_step) AS last_step_ms,
    argMax(queue, order) AS last_queue,
    argMax(user, order) AS last_user,
    countIf(what = 'preempted' AND mode != 'shadow') AS preemptions,
    countIf(what = 'preempted' AND mode = 'shadow') AS shadow_preemptions
FROM ledger_run_events
WHERE time_ms <= {at:Int64} AND job_uid IN {runs:Array(String)}
GROUP BY cluster, job_uid
HAVING countIf(describes) > 0
"""
_HOLDINGS = f"""
WITH end_ms IS NULL OR end_ms > {{at:Int64}} AS held
SELECT
    cluster, job_uid,
    sum(gpus * (least(until_ms, {{at:Int64}}) - start_ms)) / 3600000 AS total_hours,
    sumIf(gpus, held) AS held_gpus,
    countIf(held) AS held_pods,
    arraySort(groupUniqArrayIf(node, held)) AS nodes
FROM all_allocations
WHERE start_ms <= {{at:Int64}} AND {OF_RUNS}
GROUP BY cluster, job_uid
"""


def unfinished_runs(warehouse: Warehouse, job_filter: JobFilter, at: int) -> list[Row]:
    """The runs that had begun and not finished, with allocation totals where they have any."""
    # A job can move to another queue or user, so where it has later events, the earlier ones must decide.
    found = warehouse.query(
        f"""SELECT cluster, job_uid, subject AS name, last_ms FROM {{job_index:Identifier}}
        WHERE first_ms <= {{at:Int64}} AND ifNull(finished_ms > {{at:Int64}}, true) AND {_named(job_filter)}
            AND (last_ms > {{at:Int64}} OR {job_filter.condition("queue", "user")})
            AND {_PERHAPS_UNFINISHED if at == LATEST else "1"}""",
        {**job_filter.parameters(), "at": at},
    )
    return [
        row
        for row in _described(warehouse, found, at)
        if not row["finished"]
        and (
            row["last_ms"] <= at
            or (job_filter.queue in (None, row["last_queue"]) and job_filter.user in (None, row["last_user"]))
        )
    ]


def finished_runs(
    warehouse: Warehouse, job_filter: JobFilter, at: int, offset: int, limit: int
) -> tuple[list[Row], int]:
    """A page of the runs that had finished, the last first, and the number of them all."""
    source = f"""{{job_index:Identifier}}
        WHERE finished_ms <= {{at:Int64}} AND {_named(job_filter)} AND {job_filter.condition("queue", "user")}"""
    parameters: Parameters = {**job_filter.parameters(), "at": at, "offset": offset, "limit": limit}
    found = warehouse.query(
        f"""SELECT cluster, job_uid, subject AS name FROM {source}
        ORDER BY finished_ms DESC, job_uid, cluster LIMIT {{offset:UInt64}}, {{limit:UInt64}}""",
        parameters,
    )
    total = offset + len(found)
    if len(found) == limit or (offset and not found):
        total = warehouse.query(f"SELECT count() AS total FROM {source}", parameters)[0]["total"]
    return _described(warehouse, found, at), total


def _named(job_filter: JobFilter) -> str:
    condition = job_filter.condition("cluster", "namespace", "job", "job_uid", "kind", "workload")
    condition += " AND positionCaseInsensitive(subject, {text:String}) > 0" * bool(job_filter.text)
    return f"{condition} AND {job_filter.named_runs()}"


def _described(warehouse: Warehouse, runs: list[Row], at: int) -> list[Row]:
    uids = {run["job_uid"] for run in runs}
    # A job that has passed to another team would otherwise seem to have lost its pods.
    events, holdings = (
        {(row["cluster"], row["job_uid"]): row for row in _of_runs(source, sql, uids, at)}
        for source, sql in ((warehouse, _EVENTS), (warehouse.with_all_load(), _HOLDINGS))
    )
    keyed = (((run["cluster"], run["job_uid"]), run) for run in runs)
    return [run | events[key] | holdings.get(key, {}) for key, run in keyed if key in events]


def _of_runs(warehouse: Warehouse, sql: str, uids: Collection[str], at: int) -> Iterator[Row]:
    ordered = sorted(set(uids))
    for first in range(0, len(ordered), RUNS_PER_QUERY):
        yield from warehouse.query(sql, {"runs": ordered[first : first + RUNS_PER_QUERY], "at": at})


@dataclass(slots=True)
class RunCost:
    cost: float | None = None
    """None if none of its use has a price."""
    unpriced_gpu_hours: float = 0.0


def run_costs(
    warehouse: Warehouse, tariff: Tariff, uids: Collection[str], at: int = LATEST
) -> dict[tuple[str, str], RunCost]:
    """What runs had cost by `at`, by cluster and UID."""
    columns = dict.fromkeys(["cluster", "job_uid", "start_ms", *tariff.price_columns])
    amounts = (f"sum({unit.column}) AS {resource}_held" for resource, unit in UNITS.items())
    sql = f"""SELECT {", ".join([*columns, *amounts])}, least(until_ms, {{at:Int64}}) AS stop_ms
        FROM all_allocations WHERE start_ms < {{at:Int64}} AND {OF_RUNS} GROUP BY ALL"""
    costs: dict[tuple[str, str], RunCost] = defaultdict(RunCost)
    for span in _of_runs(warehouse, sql, uids, at):
        run, start, end = costs[span["cluster"], span["job_uid"]], span["start_ms"], span["stop_ms"]
        cuts = sorted({start, end, *(change for change in tariff.price_changes if start < change < end)})
        for first, last in pairwise(cuts):
            for resource, unit in UNITS.items():
                hours = span[f"{resource}_held"] / unit.scale * (last - first) / HOUR
                price = tariff.price(first, span, resource)
                if hours and price is not None:
                    run.cost = (run.cost or 0) + hours * price
                elif resource == "gpu":
                    run.unpriced_gpu_hours += hours
    return costs
