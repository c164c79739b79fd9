"""How far the ledger had come at one moment, for a report that needs several queries."""

from typing import NamedTuple

from streams.timestamps import LATEST
from streams.warehouse.base import Warehouse


class Snapshot(NamedTuple):
    """Lists of equal length, with an item for each live cluster. The others do not grow."""

    clusters: list[str]
    marks: list[int]
    last_ends: list[int]
    """The latest end known. An allocation or a node's state that ends later was still open."""


def take_snapshot(warehouse: Warehouse) -> Snapshot | None:
    """Read where the live clusters stand. None if there is none."""
    # The marks are read last, so that what ends between the two queries is held to them too.
    rows = warehouse.query(
        """WITH ifNull((SELECT minOrNull(mark_ms) FROM clusters WHERE live), {never:Int64}) AS since
        SELECT cluster, max(ended) AS last FROM (
            SELECT cluster, assumeNotNull(`end`) AS ended FROM ledger_allocations WHERE `end` > since
            UNION ALL SELECT cluster, time FROM ledger_nodes WHERE time > since
        ) GROUP BY cluster""",
        {"never": LATEST},
    )
    live = warehouse.query("SELECT cluster, mark_ms FROM clusters WHERE live")
    if not live:
        return None
    ends = {row["cluster"]: row["last"] for row in rows}
    return Snapshot(
        [row["cluster"] for row in live],
        [row["mark_ms"] for row in live],
        [max(row["mark_ms"], ends.get(row["cluster"], 0)) for row in live],
    )
