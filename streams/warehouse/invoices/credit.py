"""Gives a credit."""

import secrets
import time
from dataclasses import replace

import msgspec
from babel.numbers import get_currency_precision

from streams.billing.charges import Charger, corrections
from streams.billing.credits import Credit, Refunds
from streams.billing.months import Month
from streams.billing.tally import Tally
from streams.errors import InvalidInputError
from streams.timestamps import format_time
from streams.warehouse.base import Change, Row, Warehouse
from streams.warehouse.invoices.book import CREDITS, Book
from streams.warehouse.invoices.dues import Dues, pods_of
from streams.warehouse.queries.span import history_span


class GiveCredit(Change):
    """The answer has a row for each line that the credit adds, with the `month` in whose invoice it will be."""

    credit: Credit
    dry_run: bool = False

    def apply(self, warehouse: Warehouse) -> list[Row]:
        book, credit = Book(warehouse), self.credit
        first, last = history_span(warehouse, None) or (0, 0)
        # Use that is yet to come is never refunded, so that a mistyped end cannot give GPUs away for years.
        credit = msgspec.structs.replace(credit, end=min(credit.end, last))
        rows: list[Row] = []
        matches, unpriced = False, []
        for month in book.months(max(credit.start, first), credit.end):
            tally = Tally(month.name, get_currency_precision(book.tariff.rules.currency))
            if not _refund(book, month, credit, tally):
                continue
            if cause := book.why_final(month.name):
                raise InvalidInputError(f"use in {month.name} cannot be credited: {cause}")
            matches = True
            unpriced += tally.unpriced()
            rows += (
                {"month": book.first_open(month.name), **msgspec.to_builtins(line)} for line in tally.lines()
            )
        if not matches:
            until = f"; the history reaches to {format_time(last)}" * (last < self.credit.end)
            raise InvalidInputError(f"the credit matches no use: check its times, node, team and job{until}")
        if unpriced:
            raise InvalidInputError(
                f"the credit is for unpriced hours ({unpriced[0]}): add their price first"
            )
        if not rows:
            raise InvalidInputError("this credit was already given: all the use that it matches is refunded")
        if not self.dry_run:
            _store(warehouse, credit)
        return rows


def _refund(book: Book, month: Month, credit: Credit, tally: Tally) -> bool:
    """Add to the tally what the credit refunds that nothing else does. Return whether it matches any use."""
    dues, tariffs = Dues(book, month.name), book.tariffs(month.name)
    alone = Charger(month, tariffs, Refunds([credit], families=dues.refunds.families))
    with_it = Charger(month, tariffs, replace(dues.refunds, credits=[*dues.refunds.credits, credit]))
    filters = {key: [value] for key in ("node", "namespace") if (value := getattr(credit, key))}
    matches = False
    for _, allocations in pods_of(book.warehouse, month, filters):
        if any(each.kind == "credit" for each in alone.due(allocations)):
            matches = True
            tally.add(corrections(with_it.due(allocations), dues.charger.due(allocations)))
    return matches


def leave_credits_to_twins(warehouse: Warehouse, cluster: str) -> None:
    """A cluster's credits hold under all its names, so they outlast one that is to be deleted."""
    warehouse.execute(
        f"""INSERT INTO {CREDITS} SELECT ours.* REPLACE (twin AS cluster)
        FROM (SELECT * FROM {CREDITS} WHERE cluster = {{cluster:String}}) AS ours
        CROSS JOIN (SELECT twin FROM ledger_twins WHERE cluster = {{cluster:String}}) AS twins""",
        {"cluster": cluster},
    )


def _store(warehouse: Warehouse, credit: Credit) -> None:
    # Where credits overlap the earlier one counts, so their order must not follow a clock that goes back.
    [latest] = warehouse.query(f"SELECT max(given) AS last FROM {CREDITS}")
    given = max(latest["last"] + 1, time.time_ns() // 10**6)
    row = msgspec.structs.asdict(credit) | {"given": given, "id": secrets.token_hex(8)}
    warehouse.insert(CREDITS, msgspec.json.encode(row))
