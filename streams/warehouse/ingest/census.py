"""Applies a census: closes the open allocations and nodes that it does not list, at the cluster's last mark."""

from collections.abc import Sequence

from streams.ledger.versions import ESTIMATED, version
from streams.messages.records import Census, DeadLetter, Mark, Record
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
            {{mark:Int64}} AS `end`, true AS estimated, 'deleted' AS outcome, {{version:UInt64}} AS version
        )
        FROM (
            SELECT * FROM ledger_allocations FINAL
            WHERE `end` IS NULL AND start <= {{mark:Int64}} AND {_MISSING % {"name": "uid"}}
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
}


def apply_censuses(warehouse: Warehouse, records: Sequence[Record | DeadLetter]) -> None:
    """Apply the censuses among the records. Call it after storing their rows, and before storing their marks."""
    marks = cluster_marks(warehouse)
    for record in records:
        if isinstance(record, Mark):
            marks[record.cluster] = max(record.healthy, marks.get(record.cluster, 0))
        # A census that is delivered again finds the mark already past it.
        elif isinstance(record, Census) and 0 < marks.get(record.cluster, 0) < record.time:
            mark = marks[record.cluster]
            parameters: Parameters = {
                "cluster": record.cluster,
                "first": record.first,
                "last": record.before is None,
                "before": record.before or "",
                "names": record.names,
                "time": record.time,
                "mark": mark,
                "version": version(ESTIMATED, 0, mark),
            }
            warehouse.execute(_CLOSE[record.of], parameters)
