"""`slotstream invoice credit`."""

import click
import msgspec
from babel.numbers import get_currency_precision

from streams.answers.query import ReportQuery
from streams.billing.credits import Credit
from streams.billing.invoice import Line, add_up
from streams.cli.commands.invoice._book import open_book
from streams.cli.options import Common, history_options, output_option
from streams.cli.render.invoice import print_lines
from streams.cli.render.output import note, print_rows
from streams.errors import InvalidInputError
from streams.warehouse.invoices.credit import GiveCredit

_MAX_REASON = 200


@click.command("credit")
@click.option("--reason", required=True, metavar="TEXT", help="It is printed on the invoice.")
@click.option("--from", "start", required=True, metavar="WHEN", help="A date or an RFC 3339 time.")
@click.option("--to", "end", required=True, metavar="WHEN", help="Likewise; a date is included.")
@click.option("--node", metavar="NAME", help="Only use on this node.")
@click.option("--team", metavar="NAME", help="Only this team's use.")
@click.option("--job", metavar="NS/JOB", help="Only this job's use.")
@click.option("--dry-run", is_flag=True, help="Only show what would be refunded.")
@output_option
@history_options
def command(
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
    with open_book(common, to_change=True) as book:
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
