"""`slotstream billing history`."""

import click
import msgspec

from streams.cli.options import Common, output_option, report_options
from streams.cli.render.output import note, print_rows, print_table
from streams.cli.sources import open_source
from streams.questions import billing
from streams.questions.base import Parameters


@click.command("history")
@output_option
@report_options
def command(common: Common, output: str) -> None:
    """List the stored versions and what each changed. The last is in force."""
    with open_source(common) as source:
        rows = msgspec.to_builtins(source.ask(billing.history, Parameters()))
    if not rows:
        note("No billing rules are stored: add them with `slotstream billing apply --config FILE`.")
    if output != "table":
        print_rows(rows, ["version", "stored", "source", "changes"], output)
    elif rows:
        print_table(
            ["VERSION", "STORED", "SOURCE", "CHANGE"],
            (
                [row["version"], row["stored"], row["source"], line]
                for row in rows
                for line in row["changes"] or [""]
            ),
        )
