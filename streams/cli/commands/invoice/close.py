"""`slotstream invoice close`."""

import sys

import click

from streams.cli.commands.invoice._book import open_book
from streams.cli.commands.invoice._month import month_argument, print_as
from streams.cli.options import Common, history_options, output_option
from streams.cli.render.output import note
from streams.errors import InvalidInputError
from streams.warehouse.invoices.book import Book
from streams.warehouse.invoices.close import CloseMonth, refuse_to_close
from streams.warehouse.invoices.draft import doubts, draw_up, obstacles_in_history
from streams.warehouse.queries.clusters import cluster_marks


@click.command("close")
@month_argument
@click.option("--yes", is_flag=True, help="Do not ask.")
@click.option("--stopped", multiple=True, metavar="CLUSTER", help="It will never reach the month's end.")
@output_option
@history_options
def command(common: Common, month: str, yes: bool, stopped: tuple[str, ...], output: str) -> None:
    """Freeze a month such as 2026-03, for good. Closing it again changes nothing."""
    with open_book(common, to_change=True) as book:
        if month not in book.closed:
            if common.cluster and (others := sorted(cluster_marks(book.warehouse).keys() - {common.cluster})):
                raise InvalidInputError(
                    f"an invoice covers every cluster, also {others[0]}: leave out --cluster and SLOTSTREAM_CLUSTER"
                )
            for doubt in doubts(book, month):
                note(doubt)
            if not yes:
                _confirm(book, month, stopped)
        [result] = book.warehouse.change(CloseMonth(month, list(stopped)))
        note(f"Closed {month}." if result["stored"] else f"{month} was closed already.")
        print_as(Book(book.warehouse).closed[month].invoice, output)


def _confirm(book: Book, month: str, stopped: tuple[str, ...]) -> None:
    invoice, unpriced, _ = draw_up(book, month)
    obstacles = obstacles_in_history(book, month, stopped) + unpriced
    refuse_to_close(month, obstacles)
    what = f"{month} for good, at {invoice.total} {invoice.currency} in {len(invoice.lines):,} line(s)"
    if not sys.stdin.isatty():
        raise InvalidInputError(f"this would close {what}: add --yes to do so")
    click.confirm(f"Close {what}?", abort=True, err=True)
