"""Queries and deletions that concern whole clusters."""

from streams.warehouse.base import Parameters, Row, Warehouse

IN_CLUSTER = "({cluster:String} = '' OR cluster = {cluster:String})"
"""Pass the empty name for all clusters; no cluster can have it."""
VIEW_COLUMNS = """
    SELECT table AS view, name AS column, type FROM system.columns
    WHERE database = currentDatabase()
        AND table IN (SELECT name FROM system.tables WHERE database = currentDatabase() AND engine = 'View')
    ORDER BY table, position"""
JOB_STARTS = "(SELECT cluster, started_ms AS start_ms, ifNull(started_ms + 1, 0) AS until_ms FROM jobs)"


def query_clusters(warehouse: Warehouse) -> list[Row]:
    return warehouse.query("SELECT cluster, mark_ms, live FROM clusters ORDER BY cluster")


def cluster_marks(warehouse: Warehouse) -> dict[str, int]:
    """Each cluster's mark: the instant up to which its ledger is complete."""
    return {
        row["cluster"]: row["mark_ms"] for row in warehouse.query("SELECT cluster, mark_ms FROM clusters")
    }


def live_clusters(warehouse: Warehouse) -> list[str]:
    """The clusters whose latest mark came from a connector, not from a replay."""
    return [row["cluster"] for row in warehouse.query("SELECT cluster FROM clusters WHERE live ORDER BY 1")]


def labelled_clusters(warehouse: Warehouse, label: str) -> set[str]:
    """The clusters in which every node ever recorded had this label."""
    rows = warehouse.query(
        """SELECT cluster FROM node_capacity GROUP BY cluster
        HAVING min(JSONHas(object, 'metadata', 'labels', {label:String}))""",
        {"label": label},
    )
    return {row["cluster"] for row in rows}


def identity(warehouse: Warehouse) -> str:
    """A UUID for this history, which changes only if its tables are created again."""
    rows = warehouse.query(
        "SELECT uuid FROM system.tables WHERE database = currentDatabase() AND name = 'ledger_allocations'"
    )
    return str(rows[0]["uuid"])


def forget_cluster(warehouse: Warehouse, cluster: str) -> None:
    """Remove a cluster's whole history. The mark goes first, so that nothing open counts meanwhile."""
    tables = warehouse.query(
        """SELECT table FROM system.columns
        WHERE database = currentDatabase() AND startsWith(table, 'ledger_') AND name = 'cluster'
        ORDER BY table != 'ledger_marks'"""
    )
    for row in tables:
        delete_rows(warehouse, row["table"], "cluster = {cluster:String}", {"cluster": cluster})


def delete_rows(warehouse: Warehouse, table: str, condition: str, parameters: Parameters) -> None:
    """Delete the matching rows. It checks for some first, because even an empty deletion rewrites table parts."""
    if warehouse.query(f"SELECT 1 FROM {table} WHERE {condition} LIMIT 1", parameters):
        warehouse.execute(f"ALTER TABLE {table} DELETE WHERE {condition}", parameters)


def history_span(warehouse: Warehouse, cluster: str | None, *starts: str) -> tuple[int, int] | None:
    """The range from the first allocation to the last known instant, or None without history.

    `starts` names more views whose rows may begin it.
    """
    spans = " UNION ALL ".join(
        f"SELECT minOrNull(start_ms) AS first, max(until_ms) AS last FROM {view} WHERE {IN_CLUSTER}"
        for view in ("allocations", *starts)
    )
    [row] = warehouse.query(
        f"""SELECT min(first) AS start, max(last) AS end
        FROM ({spans} UNION ALL SELECT NULL, max(mark_ms) FROM clusters WHERE {IN_CLUSTER})""",
        {"cluster": cluster or ""},
    )
    return None if row["start"] is None else (row["start"], row["end"])


def gaps_within(warehouse: Warehouse, start: int, end: int) -> list[Row]:
    return warehouse.query(
        """SELECT cluster, start_ms, end_ms FROM gaps
        WHERE start_ms < {end:Int64} AND end_ms > {start:Int64} ORDER BY start_ms, cluster""",
        {"start": start, "end": end},
    )
