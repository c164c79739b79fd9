"""The changes of the scheduling policy."""

from streams.warehouse.base import Row, Warehouse


def query_policy_changes(warehouse: Warehouse, cluster: str | None) -> list[Row]:
    return warehouse.query(
        "SELECT * FROM policy_changes WHERE {cluster:String} IN ('', cluster) ORDER BY time_ms, cluster, version",
        {"cluster": cluster or ""},
    )
