"""Closes a month."""

import secrets
import time
from collections.abc import Sequence

import msgspec

from streams.billing.charges import Charge
from streams.billing.months import check_month
from streams.errors import InvalidInputError, SlotstreamError
from streams.timestamps import SECOND, format_time
from streams.warehouse.base import Change, Row, Warehouse
from streams.warehouse.invoices.book import CLOSINGS, DOCUMENTS, ENTRIES, Book, digest_of
from streams.warehouse.invoices.draft import draw_up, obstacles_in_history
from streams.warehouse.queries.clusters import delete_rows


def refuse_to_close(month: str, obstacles: Sequence[str]) -> None:
    if obstacles:
        raise InvalidInputError(f"{month} cannot be closed: {'; also, '.join(obstacles)}")


class CloseMonth(Change):
    """The answer is one row: whether this change `stored` the invoice, or found the month closed."""

    month: str
    stopped: list[str] = []

    def apply(self, warehouse: Warehouse) -> list[Row]:
        month, book = check_month(self.month), Book(warehouse)
        if month in book.closed:
            return [{"stored": False}]
        refuse_to_close(month, obstacles_in_history(book, month, self.stopped))
        book.check_charges(book.closed_before(month))
        attempt = _Attempt(warehouse, month)
        draft = draw_up(book, month, attempt.store_charges)
        if draft.obstacles:
            attempt.discard()
            refuse_to_close(month, draft.obstacles)
        closed = format_time(int(time.time()) * SECOND)
        document = msgspec.json.encode(msgspec.structs.replace(draft.invoice, status="closed", closed=closed))
        stored = attempt.publish(document.decode(), draft.checked)
        if not stored:
            attempt.discard()
        return [{"stored": stored}]


class _Attempt:
    """The rows of one close. They count for nothing until its one row in the closings is stored."""

    def __init__(self, warehouse: Warehouse, month: str) -> None:
        self._warehouse = warehouse
        self._month = month
        self._id = secrets.token_hex(16)
        self._charges = 0

    def store_charges(self, charges: list[Charge]) -> None:
        rows = [
            msgspec.structs.asdict(charge)
            # As text, since neither survives ClickHouse's reading and writing of JSON numbers exactly.
            | {"price": repr(charge.price), "numerator": str(charge.numerator)}
            | {"attempt": self._id, "month": self._month, "position": position}
            for position, charge in enumerate(charges, self._charges)
        ]
        self._warehouse.insert(ENTRIES, msgspec.json.Encoder().encode_lines(rows))
        self._charges += len(rows)

    def publish(self, document: str, checked: dict[str, str]) -> bool:
        """Return whether this attempt is the month's invoice, and not one that came just before it."""
        warehouse, month = self._warehouse, self._month
        warehouse.insert(
            DOCUMENTS, msgspec.json.encode({"attempt": self._id, "document": document, "checked": checked})
        )
        warehouse.execute(
            f"""INSERT INTO {CLOSINGS} SETTINGS insert_deduplicate = 1, insert_deduplication_token = '{month}'
            VALUES ('{month}', '{self._id}', '{digest_of(document)}', {self._charges})"""
        )
        winners = warehouse.query(f"SELECT attempt FROM {CLOSINGS} WHERE month = '{month}'")
        if not winners:
            raise SlotstreamError(f"{month} was closed before, and its row has been deleted from {CLOSINGS}")
        return winners == [{"attempt": self._id}]

    def discard(self) -> None:
        for table in ENTRIES, DOCUMENTS:
            delete_rows(self._warehouse, table, "attempt = {attempt:String}", {"attempt": self._id})
