"""`slotstream invoice`."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

import click
import msgspec
from babel.numbers import get_currency_precision

from streams.answers.query import ReportQuery
from streams.billing.credits import Credit
from streams.billing.differences import describe_changes
from streams.billing.invoice import Invoice, Line, add_up
from streams.billing.months import check_month
from streams.cli.options import Common, history_options, output_option, report_options
from streams.cli.render.invoice import print_invoice, print_lines
from streams.cli.render.output import note, print_chunks, print_document, print_rows
from streams.cli.sources import open_source
from streams.errors import InvalidInputError
from streams.questions import invoices
from streams.questions.base import Parameters
from streams.reports.invoices.exports import invoice_csv, invoice_focus_csv
from streams.reports.invoices.page import invoice_html
from streams.warehouse import open_warehouse
from streams.warehouse.billing_rules import stored_rules
from streams.warehouse.invoices.book import Book
from streams.warehouse.invoices.close import CloseMonth, refuse_to_close
from streams.warehouse.invoices.credit import GiveCredit
from streams.warehouse.invoices.draft import doubts, draw_up
from streams.warehouse.invoices.verify import verify
from streams.warehouse.queries.clusters import cluster_marks

_MAX_REASON = 200
_MONTH_COLUMNS = {
    "month": "MONTH",
    "status": "STATUS",
    "total": "TOTAL",
    "currency": "CURRENCY",
    "closed": "CLOSED",
}
month_argument = click.argument("month", callback=lambda _, __, text: check_month(text))


@click.group("invoice")
def command() -> None:
    """Close months, show their invoices, and give credits. An invoice covers every cluster."""


@contextmanager
def _open_book(common: Common, *, to_change: bool = False) -> Iterator[Book]:
    """What is stored must follow from the stored rules, so only a reader may try out those of --config."""
    with open_warehouse(common.data_folder, common.clickhouse, common.settings) as warehouse:
        stored = stored_rules(warehouse)
        rules = common.settings.billing.over(stored)
        if to_change and (changes := describe_changes(stored, rules)):
            raise InvalidInputError(
                f"the `billing` section of --config differs from the stored rules ({changes[0]}):"
                " store it with `slotstream billing apply`, or leave it out"
            )
        yield Book(warehouse, rules)


@command.command("close")
@month_argument
@click.option("--yes", is_flag=True, help="Do not ask.")
@click.option("--stopped", multiple=True, metavar="CLUSTER", help="It will never reach the month's end.")
@output_option
@history_options
def close(common: Common, month: str, yes: bool, stopped: tuple[str, ...], output: str) -> None:
    """Freeze a month such as 2026-03, for good. Closing it again changes nothing."""
    with _open_book(common, to_change=True) as book:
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
        _print(Book(book.warehouse).closed[month].invoice, output)


def _confirm(book: Book, month: str, stopped: tuple[str, ...]) -> None:
    invoice, obstacles, _ = draw_up(book, month, stopped)
    refuse_to_close(month, obstacles)
    what = f"{month} for good, at {invoice.total} {invoice.currency} in {len(invoice.lines):,} line(s)"
    if not sys.stdin.isatty():
        raise InvalidInputError(f"this would close {what}: add --yes to do so")
    click.confirm(f"Close {what}?", abort=True, err=True)


@command.command("show")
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
def show(common: Common, month: str, team: str | None, focus: bool, output: str) -> None:
    """Show a closed month as it was frozen, or an open one as a draft."""
    if focus and output not in ("table", "csv"):
        raise click.UsageError("--focus is CSV: leave out -o")
    with open_source(common) as source:
        answer = source.ask(invoices.document, invoices.InvoiceParameters(month=month, team=team))
    _print(answer.invoice, "focus" if focus else output)
    if common.cluster:
        note(f"An invoice covers every cluster. For {common.cluster} alone, see `slotstream usage`.")
    for remark in answer.remarks:
        note(remark)


def _print(invoice: Invoice, output: str) -> None:
    match output:
        case "table":
            print_invoice(invoice)
        case "csv":
            print_chunks(invoice_csv(invoice))
        case "focus":
            print_chunks(invoice_focus_csv(invoice))
        case "html":
            print_chunks([invoice_html(invoice)])
        case _:
            print_document(invoice, output)


@command.command("list")
@output_option
@report_options
def list_invoices(common: Common, output: str) -> None:
    """List the months, closed and open."""
    with open_source(common) as source:
        print_rows(msgspec.to_builtins(source.ask(invoices.months, Parameters())), _MONTH_COLUMNS, output)


@command.command("credit")
@click.option("--reason", required=True, metavar="TEXT", help="It is printed on the invoice.")
@click.option("--from", "start", required=True, metavar="WHEN", help="A date or an RFC 3339 time.")
@click.option("--to", "end", required=True, metavar="WHEN", help="Likewise; a date is included.")
@click.option("--node", metavar="NAME", help="Only use on this node.")
@click.option("--team", metavar="NAME", help="Only this team's use.")
@click.option("--job", metavar="NS/JOB", help="Only this job's use.")
@click.option("--dry-run", is_flag=True, help="Only show what would be refunded.")
@output_option
@history_options
def credit(
    common: Common,
    reason: str,
    start: str,
    end: str,
    node: str | None,
    team: str | None,
    job: str | None,
    dry_run: bool,
    output: str,
) -> None:
    """Refund use, in the first month that is still open. It cannot be taken back."""
    if not reason.strip() or len(reason) > _MAX_REASON or not reason.isprintable():
        raise InvalidInputError(f"--reason must be one line of 1 to {_MAX_REASON} characters")
    # An empty variable in a script must not widen a credit to everyone.
    if unusable := [
        name for name, given in {"node": node, "team": team, "job": job}.items() if _is_unusable(given)
    ]:
        raise InvalidInputError(f"--{unusable[0]} is empty, or is no name")
    namespace, _, name = (job or "").partition("/")
    if job and not (namespace and name):
        raise InvalidInputError(f"--job {job[:60]!r} is not NAMESPACE/JOB")
    with _open_book(common, to_change=True) as book:
        first, last = ReportQuery(start, end, tz=book.tariff.rules.timezone).bounds()
        given = Credit(
            reason=reason.strip(),
            start=first or 0,
            end=last or 0,
            cluster=common.cluster or "",
            node=node or "",
            team=team or "",
            namespace=namespace,
            job=name,
        )
        rows = book.warehouse.change(GiveCredit(given, dry_run))
    if output == "table":
        lines, currency = msgspec.convert(rows, list[Line]), book.tariff.rules.currency
        print_lines(lines, currency, add_up(lines, get_currency_precision(currency)))
    else:
        print_rows(rows, list(rows[0]), output)
    months = " and ".join(sorted({row["month"] for row in rows}))
    note(f"This {'would be' if dry_run else 'will be'} refunded in the invoice of {months}.")


def _is_unusable(name: str | None) -> bool:
    return name is not None and not (name.strip() and name.isprintable())


@command.command("verify")
@month_argument
@output_option
@history_options
def verify_invoice(common: Common, month: str, output: str) -> None:
    """Check a closed month against its digest, and show what the ledger now says beside it."""
    with _open_book(common) as book:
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
