"""Finds a month's invoice, and lists the months."""

from typing import NamedTuple

from streams.answers.months import MonthSummary
from streams.billing.invoice import Invoice
from streams.billing.months import check_month
from streams.warehouse.invoices.book import Book
from streams.warehouse.invoices.draft import doubts, draw_up, obstacles_in_history
from streams.warehouse.queries.span import history_span


class Shown(NamedTuple):
    invoice: Invoice
    remarks: list[str]
    """What keeps a draft from being closed, or casts doubt on it. They concern all teams."""


def find_invoice(book: Book, month: str) -> Shown:
    """A closed month as it was frozen, and an open one as a draft."""
    if closing := book.closed.get(check_month(month)):
        return Shown(closing.invoice, [])
    draft = draw_up(book, month)
    obstacles = obstacles_in_history(book, month) + draft.obstacles
    return Shown(
        draft.invoice, [f"{month} cannot be closed yet: {each}." for each in obstacles] + doubts(book, month)
    )


def list_months(book: Book) -> list[MonthSummary]:
    """Each closed month, and each open one that the history touches."""
    span = history_span(book.warehouse, None)
    names = {month.name for month in book.months(*span)} if span else set()
    summaries = {name: MonthSummary(name, "draft", book.tariff.rules.currency) for name in names}
    for name, closing in book.closed.items():
        invoice = closing.invoice
        summaries[name] = MonthSummary(
            name, "closed", invoice.currency, invoice.total, invoice.closed, invoice.digest
        )
    return [summaries[name] for name in sorted(summaries)]
