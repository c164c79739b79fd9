"""The doubts about how nodes' GPUs were counted."""

from streams.answers.warnings import NodeWarning
from streams.timestamps import LATEST
from streams.warehouse.base import Warehouse

# Not from `node_capacity`, whose window covers every node, while few ever have a warning.
_WARNINGS = """
    SELECT DISTINCT cluster, node, arrayJoin(JSONExtract(gpuDetails, 'warnings', 'Array(String)')) AS warning
    FROM (
        SELECT cluster, node, time, present, gpuDetails, leadInFrame(toNullable(time))
            OVER (PARTITION BY cluster, node ORDER BY time ROWS BETWEEN CURRENT ROW AND 1 FOLLOWING) AS next
        FROM ledger_nodes FINAL
        WHERE (cluster, node) IN (SELECT cluster, node FROM ledger_nodes WHERE gpuDetails LIKE '%"warnings"%')
    )
    WHERE present AND time < {end:Int64} AND (next IS NULL OR next > {start:Int64})
    ORDER BY cluster, node, warning
"""


def node_warnings(warehouse: Warehouse, start: int = LATEST - 1, end: int = LATEST) -> list[NodeWarning]:
    """The warnings that nodes had within a range of time, by default those that they have now."""
    rows = warehouse.query(_WARNINGS, {"start": start, "end": end})
    return [NodeWarning(**row) for row in rows]
