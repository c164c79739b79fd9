"""Queries and deletions that concern whole clusters."""

from collections.abc import Sequence

from streams.billing.keys import Families
from streams.warehouse.base import Parameters, Row, Warehouse

IN_CLUSTER = "({cluster:String} = '' OR cluster = {cluster:String})"
"""Pass the empty name for all clusters; no cluster can have it."""
VIEW_COLUMNS = """
    SELECT table AS view, name AS column, type FROM system.columns
    WHERE database = currentDatabase()
        AND table IN (SELECT name FROM system.tables WHERE database = currentDatabase() AND engine = 'View')
        AND NOT startsWith(table, 'ledger_')
    ORDER BY table, position"""
JOB_STARTS = (
    "(SELECT cluster, started_ms AS start_ms, ifNull(started_ms + 1, 0) AS until_ms FROM {jobs:Identifier})"
)


def scope(cluster: str | None) -> dict[str, str]:
    """The parameters for a query of one cluster, or of all: `cluster`, and each view as an `Identifier`.

    One cluster is read as it is stored. Across clusters, what is stored under several names is read once.
    """
    views = ("allocations", "node_capacity", "scheduling_events", "jobs")
    return {
        "cluster": cluster or "",
        "job_index": "ledger_all_runs" if cluster else "ledger_runs",
        **{view: f"all_{view}" if cluster else view for view in views},
    }


def query_clusters(warehouse: Warehouse) -> list[Row]:
    return warehouse.query("SELECT cluster, mark_ms, live, uid FROM clusters ORDER BY cluster")


def summarize_clusters(warehouse: Warehouse, cluster: str | None) -> list[Row]:
    """Each cluster with the pods and GPU-hours stored under its name, and its twins."""
    return warehouse.query(
        f"""SELECT cluster, uid, live, mark_ms, pods, hours, twins FROM clusters
        LEFT JOIN (
            SELECT toString(cluster) AS cluster, countIf(segment = 0) AS pods, sum(gpu_hours) AS hours
            FROM all_allocations GROUP BY cluster
        ) AS used USING (cluster)
        LEFT JOIN (SELECT cluster, arraySort(groupUniqArray(twin)) AS twins FROM ledger_twins GROUP BY cluster)
            AS shared USING (cluster)
        WHERE {IN_CLUSTER} ORDER BY cluster""",
        {"cluster": cluster or ""},
    )


def cluster_marks(warehouse: Warehouse) -> dict[str, int]:
    """Each cluster's mark: the instant up to which its ledger is complete."""
    return {
        row["cluster"]: row["mark_ms"] for row in warehouse.query("SELECT cluster, mark_ms FROM clusters")
    }


def twin_families(warehouse: Warehouse) -> Families:
    rows = warehouse.query("SELECT cluster, family FROM ledger_families ORDER BY cluster")
    return Families((row["cluster"], row["family"]) for row in rows)


def live_clusters(warehouse: Warehouse) -> list[str]:
    """The clusters whose latest mark came from a connector, not from a replay."""
    return [row["cluster"] for row in warehouse.query("SELECT cluster FROM clusters WHERE live ORDER BY 1")]


def clusters_holding(warehouse: Warehouse, clusters: Sequence[str], uids: Sequence[str]) -> list[str]:
    """Those of the clusters that have a node or a pod with one of these UIDs, the first to be stored first."""
    rows = warehouse.query(
        """SELECT cluster FROM (
            SELECT cluster FROM ledger_nodes
            WHERE cluster IN {clusters:Array(String)}
                AND JSONExtractString(object, 'metadata', 'uid') IN {uids:Array(String)}
            UNION DISTINCT
            SELECT cluster FROM ledger_allocations
            WHERE cluster IN {clusters:Array(String)} AND uid IN {uids:Array(String)}
        ) AS found
        LEFT JOIN ledger_twin_order USING (cluster) ORDER BY first_stored, cluster""",
        {"clusters": clusters, "uids": uids},
    )
    return [row["cluster"] for row in rows]


def labelled_clusters(warehouse: Warehouse, label: str) -> set[str]:
    """The clusters in which every node ever recorded had this label."""
    rows = warehouse.query(
        """SELECT cluster FROM all_node_capacity GROUP BY cluster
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


def delete_rows(warehouse: Warehouse, table: str, condition: str, parameters: Parameters) -> None:
    """Delete the matching rows. It checks for some first, because even an empty deletion rewrites table parts."""
    if warehouse.query(f"SELECT 1 FROM {table} WHERE {condition} LIMIT 1", parameters):
        warehouse.execute(f"ALTER TABLE {table} DELETE WHERE {condition}", parameters)


def gaps_within(warehouse: Warehouse, start: int, end: int) -> list[Row]:
    return warehouse.query(
        """SELECT cluster, start_ms, end_ms FROM gaps
        WHERE start_ms < {end:Int64} AND end_ms > {start:Int64} ORDER BY start_ms, cluster""",
        {"start": start, "end": end},
    )
