"""`slotstream resources`."""

import click

from streams.cli.options import Common, common_options
from streams.cli.render.output import print_chunks
from streams.reports import aggregated_export, allocations_export, raw_export
from streams.warehouse import open_warehouse

_json_option = click.option("--json", "as_json", is_flag=True, help="JSON instead of CSV.")


class _ShortNames(click.Group):
    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return super().get_command(ctx, {"agg": "aggregated", "alloc": "allocations"}.get(cmd_name, cmd_name))


@click.group("resources", cls=_ShortNames)
def command() -> None:
    """Export allocations in Determined's formats."""


@command.command()
@click.argument("after")
@click.argument("before")
@_json_option
@common_options
def raw(common: Common, after: str, before: str, as_json: bool) -> None:
    """Each allocation between two RFC 3339 times, with its elapsed seconds."""
    with open_warehouse(common.data_folder, common.clickhouse, common.settings) as warehouse:
        print_chunks(raw_export(warehouse, after, before, common.cluster, as_json))


@command.command()
@click.argument("start")
@click.argument("end")
@click.option("--monthly", is_flag=True, help="By month; give the dates as YYYY-MM.")
@_json_option
@common_options
def aggregated(common: Common, start: str, end: str, monthly: bool, as_json: bool) -> None:
    """Slot-seconds by label, user and pool for each day from START to END."""
    period = "monthly" if monthly else "daily"
    with open_warehouse(common.data_folder, common.clickhouse, common.settings) as warehouse:
        print_chunks(aggregated_export(warehouse, start, end, period, common.cluster, as_json))


@command.command()
@click.argument("after")
@click.argument("before")
@common_options
def allocations(common: Common, after: str, before: str) -> None:
    """Each allocation between two RFC 3339 times, with its slot-hours."""
    with open_warehouse(common.data_folder, common.clickhouse, common.settings) as warehouse:
        print_chunks(allocations_export(warehouse, after, before, common.cluster))
