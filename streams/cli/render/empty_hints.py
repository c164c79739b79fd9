"""Explains why a report is empty."""

from streams.timestamps import format_time
from streams.warehouse import Warehouse
from streams.warehouse.queries.clusters import cluster_marks


def why_empty(warehouse: Warehouse, cluster: str | None, otherwise: str) -> str:
    """Say why there are no rows. A misspelt cluster is pointed out, because it looks like an idle one."""
    marks = cluster_marks(warehouse)
    if not marks:
        return f"{otherwise} No cluster has been stored yet: see the log of `slotstream run`."
    if cluster is not None and cluster not in marks:
        return f"The history has no cluster {cluster}: give --cluster one of {', '.join(sorted(marks))}."
    return (
        f"{otherwise} The history ends at {format_time(marks[cluster] if cluster else max(marks.values()))}."
    )
