"""`slotstream invoice list`."""

import click
import msgspec

from streams.cli.options import Common, output_option, report_options
from streams.cli.render.output import print_rows
from streams.cli.sources import open_source
from streams.questions import invoices
from streams.questions.base import Parameters

_MONTH_COLUMNS = {
    "month": "MONTH",
    "status": "STATUS",
    "total": "TOTAL",
    "currency": "CURRENCY",
    "closed": "CLOSED",
}


@click.command("list")
@output_option
@report_options
def command(common: Common, output: str) -> None:
    """List the months, closed and open."""
    with open_source(common) as source:
        print_rows(msgspec.to_builtins(source.ask(invoices.months, Parameters())), _MONTH_COLUMNS, output)
