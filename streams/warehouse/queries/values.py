"""The values that keys have had."""

from collections.abc import Sequence
from typing import Literal

from streams.timestamps import LATEST
from streams.warehouse.base import Warehouse
from streams.warehouse.queries.selection import Selection


def distinct_values(
    warehouse: Warehouse,
    view: Literal["allocations", "node_capacity"],
    keys: Sequence[str],
    cluster: str | None,
    limit: int,
) -> list[tuple[str, ...]]:
    """Up to `limit` of the combinations that these keys have ever had."""
    selection = Selection([0, LATEST], {"cluster": [cluster]} if cluster else {})
    columns = ", ".join(f"{sql} AS {name}" for name, sql in selection.keys(keys).items())
    sql = f"SELECT DISTINCT {columns} FROM all_{view} WHERE {selection.condition()} LIMIT {limit:d}"
    return [tuple(row.values()) for row in warehouse.query(sql, selection.parameters)]
