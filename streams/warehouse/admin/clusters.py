"""Renames and deletes whole clusters in the history."""

import orjson

from streams.errors import InvalidInputError
from streams.warehouse.base import Change, Row, Warehouse
from streams.warehouse.ingest.twins import find_all_twins
from streams.warehouse.invoices.credit import leave_credits_to_twins
from streams.warehouse.invoices.guards import refuse_deleting_invoiced, refuse_repricing
from streams.warehouse.queries.clusters import cluster_marks, delete_rows
from streams.warehouse.queries.rollup import ROLLUP
from streams.warehouse.queries.runs import JOB_TABLES

_MARKS = "ledger_marks"
_TWINS = "ledger_twins"
_OURS = "cluster = {cluster:String}"
_RENAMED_EVENT = """,
    if(startsWith(id, concat({cluster:String}, '/')),
        concat({new:String}, substring(id, length({cluster:String}) + 1)), id) AS id,
    replaceRegexpOne(source, '[^/]*$', {new:String}) AS source,
    replaceOne(data, concat('"cluster":"', {cluster:String}, '"'), concat('"cluster":"', {new:String}, '"')) AS data
"""


class DeleteCluster(Change):
    cluster: str

    def apply(self, warehouse: Warehouse) -> list[Row]:
        refuse_deleting_invoiced(warehouse, self.cluster)
        leave_credits_to_twins(warehouse, self.cluster)
        forget_cluster(warehouse, self.cluster)
        return []


class RenameCluster(Change):
    """Copies the rows, the mark last, and then deletes the old ones. If interrupted, it loses nothing."""

    old: str
    new: str

    def apply(self, warehouse: Warehouse) -> list[Row]:
        self.check(warehouse)
        # As twins, the two names are not added together while both have rows.
        for cluster, twin in (self.old, self.new), (self.new, self.old):
            warehouse.insert(_TWINS, orjson.dumps({"cluster": cluster, "twin": twin}))
        for table, versioned in reversed(_tables(warehouse).items()):
            warehouse.execute(
                f"""INSERT INTO {table}
                SELECT * REPLACE ({{new:String}} AS cluster {_RENAMED_EVENT * (table == "ledger_events")})
                FROM (SELECT * FROM {table} {"FINAL" * versioned} WHERE {_OURS})""",
                {"cluster": self.old, "new": self.new},
            )
        find_all_twins(warehouse)
        forget_cluster(warehouse, self.old)
        return []

    def check(self, warehouse: Warehouse) -> None:
        """Refuse a name that is taken, or under which the cluster's hours would lose their prices."""
        if self.new in cluster_marks(warehouse):
            raise InvalidInputError(f"the history already has a cluster {self.new}: choose another name")
        refuse_repricing(warehouse, self.old, self.new)
        priced = {row["cluster"] for row in warehouse.query("SELECT DISTINCT cluster FROM prices")}
        if self.old in priced and self.new not in priced:
            raise InvalidInputError(
                f"some stored prices are for cluster {self.old} only, so renaming it would change its bills:"
                f" first add the same for cluster {self.new} with `slotstream billing apply`"
            )


def has_rows(warehouse: Warehouse, cluster: str) -> bool:
    """Whether anything is stored under the name, even what an interrupted change left without a mark."""
    return any(
        warehouse.query(f"SELECT 1 FROM {table} WHERE {_OURS} LIMIT 1", {"cluster": cluster})
        for table in (*_tables(warehouse), *JOB_TABLES)
    )


def forget_cluster(warehouse: Warehouse, cluster: str) -> None:
    """Remove a cluster's whole history. The mark goes first, so that nothing open counts meanwhile."""
    for table in (*_tables(warehouse), *JOB_TABLES):
        delete_rows(warehouse, table, _OURS, {"cluster": cluster})
    delete_rows(warehouse, ROLLUP, "mapContains(last_ends, {cluster:String})", {"cluster": cluster})
    delete_rows(warehouse, _TWINS, f"{_OURS} OR twin = {{cluster:String}}", {"cluster": cluster})


def _tables(warehouse: Warehouse) -> dict[str, bool]:
    """The tables of clusters' rows, marks first, and whether each keeps superseded versions."""
    rows = warehouse.query(
        f"""SELECT name, engine LIKE '%Replacing%' AS versioned FROM system.tables
        WHERE database = currentDatabase() AND startsWith(name, 'ledger_') AND engine != 'View'
            AND name != '{_TWINS}'
            AND name IN (SELECT table FROM system.columns WHERE database = currentDatabase() AND name = 'cluster')
        ORDER BY name != '{_MARKS}', name"""
    )
    return {row["name"]: bool(row["versioned"]) for row in rows}
