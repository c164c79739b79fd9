"""`slotstream restore`."""

from pathlib import Path

import click

from streams.cli.options import Common, history_options
from streams.cli.render.output import note, progress
from streams.warehouse import open_warehouse
from streams.warehouse.admin.backup import check_backup, restore
from streams.warehouse.billing_rules import latest_version


@click.command("restore")
@click.argument("file", type=Path)
@history_options
def command(common: Common, file: Path) -> None:
    """Add the backup in FILE, with all its clusters, to the history. Nothing is removed."""
    check_backup(file)
    with (
        open_warehouse(common.data_folder, common.clickhouse, common.settings, write=True) as warehouse,
        progress("Restoring rows") as advance,
    ):
        before = latest_version(warehouse)
        rows = restore(warehouse, file, advance)
        after = latest_version(warehouse)
    note(f"Restored {rows:,} rows from {file}.")
    if before and after and before.rules != after.rules:
        note("The backup's later billing rules are now in force: see `slotstream billing history`.")
