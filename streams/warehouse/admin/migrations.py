"""Brings a database up to the schema in `schemas/clickhouse`.

Every statement there can be run again without effect. That is what makes a migration safe when it was
interrupted, or when two processes start at once.
"""

from importlib.resources import files

from streams.errors import SlotstreamError
from streams.warehouse.admin.settle import settle_all
from streams.warehouse.base import QueryError, Warehouse

_UNKNOWN_TABLE = 60


def known_migrations() -> dict[int, str]:
    """The SQL of each version, in order."""
    scripts = (files("streams") / "schemas" / "clickhouse").iterdir()
    return {
        int(script.name.partition("_")[0]): script.read_text(encoding="utf-8")
        for script in sorted(scripts, key=lambda script: script.name)
        if script.name.endswith(".sql")
    }


def pending_migrations(warehouse: Warehouse) -> dict[int, str]:
    try:
        applied = {row["version"] for row in warehouse.query("SELECT version FROM schema_migrations")}
    except QueryError as error:
        if error.code != _UNKNOWN_TABLE:
            raise
        applied = set()
    known = known_migrations()
    if unknown := applied - known.keys():
        raise SlotstreamError(
            f"the history has schema version {max(unknown)}, and this slotstream knows up to {max(known)}:"
            " upgrade slotstream"
        )
    return {version: script for version, script in known.items() if version not in applied}


def migrate(warehouse: Warehouse) -> None:
    pending = pending_migrations(warehouse)
    for version, script in pending.items():
        warehouse.execute(
            "CREATE TABLE IF NOT EXISTS schema_migrations (version UInt32, applied DateTime DEFAULT now())"
            " ENGINE = ReplacingMergeTree ORDER BY version"
        )
        for statement in filter(str.strip, script.split(";\n")):
            warehouse.execute(statement)
        warehouse.insert("schema_migrations", b'{"version":%d}' % version)
    if pending:
        settle_all(warehouse)
