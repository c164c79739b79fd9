"""Holds a closed month against its digest, and against the ledger as it is now."""

import msgspec

from streams.billing.invoice import Line, add_up
from streams.billing.tally import Tally
from streams.errors import InvalidInputError
from streams.warehouse.invoices.book import Book
from streams.warehouse.invoices.dues import Dues


class Verification(msgspec.Struct, rename="camel", kw_only=True):
    month: str
    intact: bool = True
    """An invoice that is not is refused."""
    digest: str
    currency: str
    total: str
    """Of the month's invoice, with what it carries for earlier months."""
    invoiced: str
    """For the month's use, on its own invoice and on later ones."""
    outstanding: str | None
    """What the ledger now adds to that. None if retention has removed some of the month."""
    ledger: str | None
    """The sum of the two."""
    lines: list[Line]
    """The parts of `outstanding`."""
    due_in: str | None
    """The month whose invoice will have those lines, if any can."""
    remarks: list[str]


def verify(book: Book, name: str) -> Verification:
    if name not in book.closed:
        raise InvalidInputError(f"{name} is not closed, so there is nothing to verify")
    invoice, due_in, final = book.closed[name].invoice, book.first_open(name), book.why_final(name)
    carriers = [each for each in book.closed_before(due_in) if each >= name]
    book.check_charges(carriers)
    invoiced = [
        line for each in carriers for line in book.closed[each].invoice.lines if line.usage_month == name
    ]
    tally, is_whole = Tally(due_in, invoice.digits), book.month(name).start >= book.horizon
    if is_whole:
        tally.add(Dues(book, name).outstanding())
    lines = tally.lines()
    return Verification(
        month=name,
        digest=book.closed[name].digest,
        currency=invoice.currency,
        total=invoice.total,
        invoiced=add_up(invoiced, invoice.digits),
        outstanding=add_up(lines, invoice.digits) if is_whole else None,
        ledger=add_up([*invoiced, *lines], invoice.digits) if is_whole else None,
        lines=lines,
        due_in=None if final else due_in,
        remarks=[
            *([f"{name} gets no more corrections: {final}."] if final else []),
            *(f"{each} have no price." for each in tally.unpriced()),
        ],
    )
