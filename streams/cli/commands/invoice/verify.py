"""`slotstream invoice verify`."""

import click
import msgspec

from streams.cli.commands.invoice._book import open_book
from streams.cli.commands.invoice._month import month_argument
from streams.cli.options import Common, history_options, output_option
from streams.cli.render.invoice import print_lines
from streams.cli.render.output import note, print_chunks, print_document, print_rows
from streams.warehouse.invoices.verify import verify


@click.command("verify")
@month_argument
@output_option
@history_options
def command(common: Common, month: str, output: str) -> None:
    """Check a closed month against its digest, and show what the ledger now says beside it."""
    with open_book(common) as book:
        found = verify(book, month)
    if output == "csv":
        row = msgspec.to_builtins(found)
        print_rows([row], [name for name in row if name not in ("lines", "remarks")], output)
    elif output != "table":
        print_document(found, output)
    else:
        print_chunks([f"The invoice of {month} matches its digest, {found.digest}.\n"])
        print_chunks([f"Invoiced for its use so far: {found.invoiced} {found.currency}\n"])
        if found.ledger is not None:
            print_chunks([f"The ledger now says:         {found.ledger} {found.currency}\n"])
        if found.lines and found.outstanding:
            print_chunks(
                [f"\nThe difference{f', which is due in {found.due_in}' if found.due_in else ''}:\n"]
            )
            print_lines(found.lines, found.currency, found.outstanding)
    for remark in found.remarks:
        note(remark)
