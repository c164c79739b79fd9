"""Applies a census: what it does not list, and the history still has open, ends at the cluster's last mark."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import msgspec

from streams.ledger.census import SHORTEST_GAP
from streams.ledger.versions import ESTIMATED, version
from streams.messages.events import Ending, Finished
from streams.messages.records import Allocation, Census, DeadLetter, Gap, Mark, Record
from streams.timestamps import format_time
from streams.warehouse.base import Parameters, Warehouse
from streams.warehouse.queries.clusters import cluster_marks

_MISSING = """
    cluster = {cluster:String} AND %(name)s >= {first:String} AND ({last:Bool} OR %(name)s < {before:String})
    AND %(name)s NOT IN {names:Array(String)}
"""
_CLOSE = {
    "pods": f"""
        INSERT INTO ledger_allocations
        SELECT * REPLACE (
            greatest(start, {{mark:Int64}}) AS `end`, true AS estimated, 'deleted' AS outcome,
            {{version:UInt64}} AS version
        )
        FROM (
            SELECT * FROM ledger_allocations FINAL
            WHERE `end` IS NULL AND start < {{time:Int64}} AND {_MISSING % {"name": "uid"}}
                AND uid NOT IN {{newer:Array(String)}}
        )
    """,
    "nodes": f"""
        INSERT INTO ledger_nodes
        SELECT * REPLACE (greatest(time, {{mark:Int64}}) AS time, revision + 1 AS revision, false AS present)
        FROM (
            SELECT * FROM ledger_nodes FINAL
            WHERE {_MISSING % {"name": "node"}} ORDER BY time DESC LIMIT 1 BY node
        ) AS latest
        WHERE latest.present AND latest.time < {{time:Int64}}
    """,
    "queues": f"""
        INSERT INTO ledger_queues
        SELECT * REPLACE (greatest(time + 1, {{mark:Int64}}) AS time, false AS present)
        FROM (
            SELECT * FROM ledger_queues FINAL
            WHERE {_MISSING % {"name": "queue"}} ORDER BY time DESC LIMIT 1 BY queue
        ) AS latest
        WHERE latest.present AND latest.time < {{time:Int64}}
    """,
}
_LOST_JOBS = f"""
    WITH lost AS (
        SELECT job_uid, any(subject) AS name, max(time_ms) AS last_ms,
            argMaxIf(data, (time_ms, position), JSONHas(data, 'submitted')) AS description
        FROM all_scheduling_events
        WHERE job_uid IN (
            SELECT jobUid FROM ledger_events WHERE {_MISSING % {"name": "jobUid"}}
            GROUP BY jobUid HAVING NOT max(type = 'slotstream.job.finished')
        ) AND cluster = {{cluster:String}}
        GROUP BY job_uid HAVING description != '' AND last_ms < {{time:Int64}}
    )
    SELECT job_uid, name, last_ms, description, held FROM lost
    LEFT JOIN (
        SELECT job_uid, sum(gpu_hours) AS held FROM all_allocations
        WHERE cluster = {{cluster:String}} AND job_uid IN (SELECT job_uid FROM lost) GROUP BY job_uid
    ) AS pods USING (job_uid)
"""


def apply_censuses(
    warehouse: Warehouse, records: Sequence[Record | DeadLetter]
) -> tuple[list[Gap], list[Finished]]:
    """Apply the censuses among the records, and return the gaps and job endings that are left to store.

    Call it after storing the records' rows, and before storing their marks.
    """
    marks = cluster_marks(warehouse)
    gaps: list[Gap] = []
    endings: list[Finished] = []
    opened: defaultdict[str, list[tuple[int, Allocation]]] = defaultdict(list)
    for index, record in enumerate(records):
        if isinstance(record, Allocation) and record.end is None:
            opened[record.cluster].append((index, record))
    for index, record in enumerate(records):
        if isinstance(record, Mark):
            marks[record.cluster] = max(record.healthy, marks.get(record.cluster, 0))
        # A census that is delivered again finds the mark already past it.
        elif isinstance(record, Census) and 0 < (mark := marks.get(record.cluster, 0)) < record.time:
            parameters: Parameters = {
                "cluster": record.cluster,
                "first": record.first,
                "last": record.before is None,
                "before": record.before or "",
                "names": record.names,
                "time": record.time,
                "mark": mark,
                "version": version(ESTIMATED, 0, mark),
                # A pod that was bound just after the list may have a start, in whole seconds, before it.
                "newer": [
                    each.uid
                    for at, each in opened[record.cluster]
                    if at > index and _covers(record, each.uid)
                ],
            }
            if record.of == "jobs":
                endings += _end_lost_jobs(warehouse, record.cluster, mark, parameters)
            else:
                warehouse.execute(_CLOSE[record.of], parameters)
            if record.of == "pods" and not record.first and record.time - mark >= SHORTEST_GAP:
                gaps.append(Gap(cluster=record.cluster, start=mark, end=record.time))
    return gaps, endings


def _covers(census: Census, name: str) -> bool:
    return census.first <= name and (census.before is None or name < census.before)


def _end_lost_jobs(
    warehouse: Warehouse, cluster: str, mark: int, parameters: Parameters
) -> Iterator[Finished]:
    for row in warehouse.query(_LOST_JOBS, parameters):
        time = format_time(max(mark, row["last_ms"]))
        ending = {"outcome": "deleted", "finished": time, "gpuHours": row["held"]}
        try:
            data = msgspec.convert(msgspec.json.decode(row["description"]) | ending, Ending)
        except msgspec.ValidationError:
            continue  # Another producer's event, which describes no job of ours.
        # The id is the one that the engine would give. The table ranks this source below the engine's.
        event_id = f"{cluster}/{row['job_uid']}/finished"
        yield Finished(
            id=event_id, source=f"/slotstream-census/{cluster}", subject=row["name"], time=time, data=data
        )
