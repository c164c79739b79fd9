"""`slotstream billing`."""

import click
import msgspec

from streams.cli.options import Common, history_options, output_option, report_options
from streams.cli.render.output import note, print_chunks, print_document, print_rows, print_table
from streams.cli.sources import open_source
from streams.errors import InvalidInputError
from streams.questions import billing
from streams.questions.base import Parameters
from streams.settings.billing import BillingSettings
from streams.terminal import printable
from streams.warehouse import open_warehouse
from streams.warehouse.backends.open import open_for_changes
from streams.warehouse.billing_rules import APPLY, ApplyBilling


@click.group("billing")
def command() -> None:
    """Store prices and teams, and list their versions."""


@command.command("apply")
@click.option("--dry-run", is_flag=True, help="Only show what would change.")
@output_option
@history_options
def apply(common: Common, dry_run: bool, output: str) -> None:
    """Store the `billing` section of --config as a new version. A part that it leaves out is kept."""
    section = common.settings.billing
    if section == BillingSettings():
        raise InvalidInputError("nothing to apply: give --config a file with a `billing` section")
    opener = open_warehouse if dry_run else open_for_changes
    with opener(common.data_folder, common.clickhouse, common.settings) as warehouse:
        [result] = warehouse.change(ApplyBilling(section, APPLY, dry_run=dry_run))
    version, changes = result["version"], result["changes"]
    if output == "csv":
        print_rows([result], list(result), output)
    elif output != "table":
        print_document(result, output)
    elif not changes:
        print_chunks(
            [f"Nothing changes: {f'version {version} stays' if version else 'the defaults stay'}.\n"]
        )
    else:
        heading = f"Stored version {version}" if result["stored"] else f"Version {version + 1} would have"
        print_chunks([f"{heading}:\n", *(f"  {printable(line)}\n" for line in changes)])


@command.command("history")
@output_option
@report_options
def history(common: Common, output: str) -> None:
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
