"""`slotstream invoice show`."""

import click

from streams.cli.commands.invoice._month import month_argument, print_as
from streams.cli.options import Common, report_options
from streams.cli.render.output import note
from streams.cli.sources import open_source
from streams.questions import invoices


@click.command("show")
@month_argument
@click.option("--team", metavar="NAME", help="Only this team's part.")
@click.option("--focus", is_flag=True, help="As FOCUS 1.2 CSV.")
@click.option(
    "-o",
    "--output",
    type=click.Choice(["table", "json", "yaml", "csv", "html"]),
    default="table",
    help="Format.",
)
@report_options
def command(common: Common, month: str, team: str | None, focus: bool, output: str) -> None:
    """Show a closed month as it was frozen, or an open one as a draft."""
    if focus and output not in ("table", "csv"):
        raise click.UsageError("--focus is CSV: leave out -o")
    with open_source(common) as source:
        answer = source.ask(invoices.document, invoices.InvoiceParameters(month=month, team=team))
    print_as(answer.invoice, "focus" if focus else output)
    if common.cluster:
        note(f"An invoice covers every cluster. For {common.cluster} alone, see `slotstream usage`.")
    for remark in answer.remarks:
        note(remark)
