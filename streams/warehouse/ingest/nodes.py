"""Keeps an engine that starts afresh from rewriting a node's past."""

from streams.messages.records import NodeChange
from streams.warehouse.base import Warehouse


def without_rewrites(warehouse: Warehouse, changes: list[NodeChange]) -> list[NodeChange]:
    """Drop the first revisions of a live cluster's node states that are already stored.

    An engine dates its first sight of a node back to the node's creation. That row would replace the one from
    an earlier engine, and a node that is cordoned today would have been so from its start. A replay may replace
    its rows, and a correction has a higher revision.
    """
    times = [change.time for change in changes if not change.revision]
    if not times:
        return changes
    rows = warehouse.query(
        """SELECT cluster, node, time FROM ledger_nodes
        WHERE cluster IN (SELECT cluster FROM clusters WHERE live AND mark_ms > {first:Int64})
            AND time BETWEEN {first:Int64} AND {last:Int64}""",
        {"first": min(times), "last": max(times)},
    )
    stored = {(row["cluster"], row["node"], row["time"]) for row in rows}
    return [each for each in changes if each.revision or (each.cluster, each.node, each.time) not in stored]
