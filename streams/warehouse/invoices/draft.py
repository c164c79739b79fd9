"""Draws up the invoice of an open month, and says what keeps it from being closed."""

import time
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import islice
from typing import NamedTuple

import msgspec
from babel.numbers import get_currency_precision

from streams.billing.charges import Charge
from streams.billing.invoice import Invoice, add_up
from streams.billing.keys import NONE
from streams.billing.tally import Tally
from streams.timestamps import HOUR, SECOND, format_time
from streams.warehouse.invoices.book import Book
from streams.warehouse.invoices.dues import Dues
from streams.warehouse.queries.clusters import gaps_within, query_clusters
from streams.warehouse.queries.selection import Selection
from streams.warehouse.queries.span import history_span

_BATCH = 20_000
_UNPRICED_SHOWN = 3


class Draft(NamedTuple):
    invoice: Invoice
    obstacles: list[str]
    """What in the invoice keeps the month from being closed. Each follows the words "MONTH cannot be closed:"."""
    checked: dict[str, str]
    """The ledger's fingerprint for each month that was taken into account."""


def draw_up(book: Book, name: str, keep: Callable[[list[Charge]], None] | None = None) -> Draft:
    """`keep` is given the charges behind the lines, in batches."""
    rules, month = book.tariff.rules, book.month(name)
    digits = get_currency_precision(rules.currency)
    tally, checked = Tally(name, digits), {}
    for each in [*(each for each in book.closed_before(name) if not book.why_final(each)), name]:
        dues = Dues(book, each)
        checked[each] = dues.fingerprint()
        if checked[each] != book.fingerprint(each):
            for batch in _batches(dues.outstanding()):
                tally.add(batch)
                if keep:
                    keep(batch)
    lines = tally.lines()
    invoice = Invoice(
        id=name,
        month=name,
        status="draft",
        issuer=rules.provider,
        currency=rules.currency,
        digits=digits,
        timezone=rules.timezone,
        start=format_time(month.start),
        end=format_time(month.end),
        total=add_up(lines, digits),
        lines=lines,
        users=tally.users(),
        note=rules.invoices.note,
        rules=msgspec.json.decode(msgspec.json.encode(rules)),
    )
    obstacles = []
    if unpriced := tally.unpriced():
        more = f" and {len(unpriced) - _UNPRICED_SHOWN} more" * (len(unpriced) > _UNPRICED_SHOWN)
        obstacles.append(
            f"it has unpriced hours ({'; '.join(unpriced[:_UNPRICED_SHOWN])}{more}):"
            " add a price, which may be 0, with `slotstream billing apply`"
        )
    return Draft(invoice, obstacles, checked)


def _batches(charges: Iterable[Charge]) -> Iterator[list[Charge]]:
    remaining = iter(charges)
    return iter(lambda: list(islice(remaining, _BATCH)), [])


def obstacles_in_history(book: Book, name: str, stopped: Collection[str] = ()) -> list[str]:
    """Say why the ledger is not whole for a month. `stopped` names the clusters that will never reach its end."""
    month, clusters = book.month(name), query_clusters(book.warehouse)
    if cause := book.why_final(name):
        return [f"{cause}: raise `warehouse.retention.allocations`, or later months may go the same way"]
    reached = max((row["mark_ms"] for row in clusters), default=0)
    if reached < month.end:
        known = f"reaches only to {format_time(reached)}" if reached else "is empty"
        return [f"it has not ended: it ends at {format_time(month.end)}, and the history {known}"]
    # Retention would wait at the month after a mistyped one.
    if not book.closed_before(name) and (history_span(book.warehouse, None) or month[2:])[0] >= month.end:
        return ["the history has no use until after it"]
    # A recording or a wrong clock can put a mark in the future.
    if time.time() * SECOND < month.end:
        return [
            f"it has not ended: it ends at {format_time(month.end)}, by this machine's clock in the future"
        ]
    return [
        f"it has not ended in cluster {row['cluster']}, which was last watched at {format_time(row['mark_ms'])}:"
        f" let that catch up, or if it is gone for good add --stopped {row['cluster']}"
        for row in clusters
        if row["live"] and month.start <= row["mark_ms"] < month.end and row["cluster"] not in stopped
    ]


def doubts(book: Book, name: str) -> list[str]:
    """What someone should know before closing a month, although it is no obstacle."""
    month, clusters, found = book.month(name), query_clusters(book.warehouse), []
    if gaps := gaps_within(book.warehouse, month.start, month.end):
        hours = sum(min(gap["end_ms"], month.end) - max(gap["start_ms"], month.start) for gap in gaps) / HOUR
        found.append(f"Pods were not watched for {hours:,.2f} hours of {name}; see the view `gaps`.")
    found += [
        f"Cluster {row['cluster']} was last watched at {format_time(row['mark_ms'])}, before {name} began."
        for row in clusters
        if row["live"] and row["mark_ms"] < month.start
    ]
    if 0 < len(unwatched := [row["cluster"] for row in clusters if not row["live"]]) < len(clusters):
        selection = Selection(month[1:])
        sql = f"SELECT DISTINCT cluster FROM {selection.allocations(columns=['cluster'])} ORDER BY cluster"
        found += [
            f"Cluster {row['cluster']} is a replay or a demo, and its use is on the invoice unless you delete it."
            for row in book.warehouse.query(sql, selection.parameters)
            if row["cluster"] in unwatched
        ]
    teams = {"", NONE, *(team.name for team in book.tariff.rules.teams)}
    found += [
        f"The credit {each.reason!r} refunds nothing in {name}, since the rules no longer have its team"
        f" {each.team!r}. If the team has a new name, give the credit again."
        for each in book.credits
        if each.team not in teams and each.start < month.end and month.start < each.end
    ]
    currencies = {book.closed[each].invoice.currency for each in book.closed_before(name)[-1:]}
    found += [
        f"The months that were invoiced in {currency} get no more corrections, since the currency has changed."
        for currency in currencies - {book.tariff.rules.currency}
    ]
    return found
