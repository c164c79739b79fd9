"""The time that the history covers."""

from streams.timestamps import LATEST
from streams.warehouse.base import Row, Warehouse
from streams.warehouse.queries.clusters import IN_CLUSTER
from streams.warehouse.queries.rollup import Settled, read_settled
from streams.warehouse.queries.selection import Selection


def history_span(warehouse: Warehouse, cluster: str | None, *starts: str) -> tuple[int, int] | None:
    """The range from the first allocation to the last known instant, or None without history.

    `starts` names more views whose rows may begin it.
    """
    selection = Selection([0, LATEST], {"cluster": [cluster]} if cluster else {})
    views = [selection.parameters.get(view, view) for view in ("allocations", *starts)]

    def read(settled: Settled | None) -> Row:
        sources = [f"{view} WHERE {IN_CLUSTER}" for view in views]
        if settled:
            sources = [f"{sources[0]} AND {settled.rest}", *sources[1:], settled.usage]
        spans = " UNION ALL ".join(
            f"SELECT minOrNull(start_ms) AS first, max(until_ms) AS last FROM {source}" for source in sources
        )
        return warehouse.query(
            f"""SELECT min(first) AS start, max(last) AS end
            FROM ({spans} UNION ALL SELECT NULL, max(mark_ms) FROM clusters WHERE {IN_CLUSTER})""",
            selection.parameters,
        )[0]

    row = read_settled(warehouse, selection, (), read)
    return None if row["start"] is None else (row["start"], row["end"])
