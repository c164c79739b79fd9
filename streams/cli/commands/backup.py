"""`slotstream backup`."""

from pathlib import Path

import click

from streams.cli.options import Common, history_options
from streams.cli.render.output import note, progress
from streams.warehouse import open_warehouse
from streams.warehouse.admin.backup import back_up


@click.command("backup")
@click.argument("file", type=Path)
@history_options
def command(common: Common, file: Path) -> None:
    """Save the history of all clusters to FILE, also while `run` is writing it."""
    with (
        open_warehouse(common.data_folder, common.clickhouse, common.settings) as warehouse,
        progress("Saving rows") as advance,
    ):
        rows = back_up(warehouse, file, advance)
    note(f"Saved {rows:,} rows of all clusters to {file}.")
