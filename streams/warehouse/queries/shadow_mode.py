"""Whether there is a shadow report to ask for."""

from streams.warehouse.base import Warehouse
from streams.warehouse.queries.clusters import IN_CLUSTER


def ran_in_shadow(warehouse: Warehouse, cluster: str | None, start: int, end: int) -> bool:
    """Whether any event within a range of time is from shadow mode."""
    sql = f"""SELECT 1 FROM ledger_events
        WHERE mode = 'shadow' AND time >= {{start:Int64}} AND time < {{end:Int64}} AND {IN_CLUSTER} LIMIT 1"""
    return bool(warehouse.query(sql, {"cluster": cluster or "", "start": start, "end": end}))
