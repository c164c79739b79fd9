"""`slotstream billing apply`."""

import click

from streams.cli.options import Common, history_options, output_option
from streams.cli.render.output import print_chunks, print_document, print_rows
from streams.errors import InvalidInputError
from streams.settings.billing import BillingSettings
from streams.terminal import printable
from streams.warehouse import open_warehouse
from streams.warehouse.backends.open import open_for_changes
from streams.warehouse.billing_rules import APPLY, ApplyBilling


@click.command("apply")
@click.option("--dry-run", is_flag=True, help="Only show what would change.")
@output_option
@history_options
def command(common: Common, dry_run: bool, output: str) -> None:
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
