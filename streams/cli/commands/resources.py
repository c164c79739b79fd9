"""`slotstream resources`."""

import click

from streams.cli.options import Common, report_options
from streams.cli.render.output import print_chunks
from streams.cli.sources import open_source
from streams.questions import determined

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
@report_options
def raw(common: Common, after: str, before: str, as_json: bool) -> None:
    """Each allocation between two RFC 3339 times, with its elapsed seconds."""
    window = determined.Window(cluster=common.cluster, timestamp_after=after, timestamp_before=before)
    with open_source(common) as source:
        print_chunks(source.ask(determined.raw_json if as_json else determined.raw_csv, window))


@command.command()
@click.argument("start")
@click.argument("end")
@click.option("--monthly", is_flag=True, help="By month; give the dates as YYYY-MM.")
@_json_option
@report_options
def aggregated(common: Common, start: str, end: str, monthly: bool, as_json: bool) -> None:
    """Slot-seconds by label, user and pool for each day from START to END."""
    period = "monthly" if monthly else "daily"
    periods = determined.Periods(cluster=common.cluster, start_date=start, end_date=end, period=period)
    with open_source(common) as source:
        print_chunks(
            source.ask(determined.aggregated_json if as_json else determined.aggregated_csv, periods)
        )


@command.command()
@click.argument("after")
@click.argument("before")
@report_options
def allocations(common: Common, after: str, before: str) -> None:
    """Each allocation between two RFC 3339 times, with its slot-hours."""
    window = determined.Window(cluster=common.cluster, timestamp_after=after, timestamp_before=before)
    with open_source(common) as source:
        print_chunks(source.ask(determined.allocations_csv, window))
