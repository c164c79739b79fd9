"""Keeps retention, and changes to clusters, from altering what is due for closed months."""

from streams.billing.tally import Tally
from streams.errors import InvalidInputError
from streams.warehouse.base import Warehouse
from streams.warehouse.invoices.book import ENTRIES, Book
from streams.warehouse.invoices.dues import Dues


def removable_until(book: Book, cutoff: int) -> int:
    """How far retention may go. From the first closed month on, it takes whole months for which nothing is due."""
    if not book.closed:
        return cutoff
    first = next(iter(book.closed))
    limit = min(cutoff, book.month(first).start)
    for name in book.closed_before(book.first_open(first)):
        month = book.month(name)
        if month.end > cutoff or (not book.why_final(name) and _has_dues(book, name)):
            break
        limit = month.end
    return limit


def _has_dues(book: Book, name: str) -> bool:
    dues, tally = Dues(book, name), Tally(name, 0)
    if dues.fingerprint() != book.fingerprint(name):
        tally.add(dues.outstanding())
    return bool(tally.lines() or tally.unpriced())


def refuse_deleting_invoiced(warehouse: Warehouse, cluster: str) -> None:
    """A name may be deleted if each invoiced pod under it is only a copy of the one that was invoiced."""
    ours = "cluster = {cluster:String}"
    # Where the name on the invoice has been changed since, the copy that counts now stands for it.
    rows = warehouse.query(
        f"""SELECT usage_month FROM {ENTRIES}
        WHERE attempt IN {{attempts:Array(String)}} AND (
            {ours} AND (created, uid) IN (SELECT created, uid FROM ledger_allocations WHERE {ours})
            OR (created, uid) IN (SELECT created_ms, uid FROM allocations WHERE {ours})
                AND (cluster, created, uid) NOT IN (SELECT cluster, created, uid FROM ledger_allocations))
        ORDER BY usage_month LIMIT 1""",
        {"cluster": cluster, "attempts": [each.attempt for each in Book(warehouse).closed.values()]},
    )
    if rows:
        raise InvalidInputError(
            f"cluster {cluster} cannot be deleted: its hours of {rows[0]['usage_month']} are on a closed invoice"
        )


def refuse_repricing(warehouse: Warehouse, *clusters: str) -> None:
    """Refuse to give or take a name for which a closed month has prices of its own."""
    book = Book(warehouse)
    for name, closing in book.closed.items():
        priced = {price.cluster for price in closing.tariff.rules.prices}.intersection(clusters)
        if priced and not book.why_final(name):
            raise InvalidInputError(
                f"the closed invoice of {name} has prices for cluster {priced.pop()} only,"
                " so a change of name would change what is due for it"
            )
