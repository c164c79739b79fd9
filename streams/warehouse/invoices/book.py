"""The closed months, the credits and the rules in force, as they stood at one reading."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from itertools import count, takewhile

import msgspec

from streams.billing.credits import Credit
from streams.billing.invoice import Invoice
from streams.billing.months import Month, month_of, month_start, shift
from streams.billing.tariff import Tariff
from streams.errors import SlotstreamError
from streams.settings.billing import BillingRules
from streams.timestamps import parse_time
from streams.warehouse.base import Warehouse
from streams.warehouse.billing_rules import stored_rules

CLOSINGS, DOCUMENTS, ENTRIES = "invoice_closings", "invoice_documents", "invoice_entries"
CREDITS, HORIZONS = "ledger_credits", "ledger_horizons"


class DamagedInvoiceError(SlotstreamError):
    def __init__(self, month: str, cause: str) -> None:
        super().__init__(
            f"the stored invoice of {month} has been altered: {cause}; restore the history from a backup"
        )


def digest_of(document: str) -> str:
    return hashlib.sha256(document.encode()).hexdigest()


@dataclass
class Closing:
    month: str
    attempt: str
    digest: str
    charges: int
    document: str
    checked: dict[str, str]

    @cached_property
    def invoice(self) -> Invoice:
        if digest_of(self.document) != self.digest:
            raise DamagedInvoiceError(self.month, "it does not match its digest")
        return msgspec.structs.replace(msgspec.json.decode(self.document, type=Invoice), digest=self.digest)

    @cached_property
    def tariff(self) -> Tariff:
        return Tariff(msgspec.convert(self.invoice.rules, BillingRules))


class Book:
    def __init__(self, warehouse: Warehouse, rules: BillingRules | None = None) -> None:
        """`rules` stands in for the stored ones, in months that are open."""
        self.warehouse = warehouse
        self.tariff = Tariff(rules or stored_rules(warehouse))
        rows = warehouse.query(
            f"""SELECT month, attempt, digest, charges, document, checked FROM {CLOSINGS}
            LEFT JOIN {DOCUMENTS} FINAL USING (attempt) ORDER BY month LIMIT 1 BY month"""
        )
        self.closed = {row["month"]: Closing(**row) for row in rows}
        """In the order of the months."""
        self.credits = msgspec.convert(
            warehouse.query(f"SELECT * FROM {CREDITS} FINAL ORDER BY given, id"), list[Credit]
        )
        self.horizon: int = warehouse.query(f"SELECT max(horizon) AS last FROM {HORIZONS}")[0]["last"]
        """Retention has removed some of the ledger from before this instant."""

    def month(self, name: str) -> Month:
        """A closed month keeps its bounds and its neighbours meet them, so a new zone leaves no gap or overlap."""
        return Month(name, self._start(name), self._start(shift(name, 1)))

    def _start(self, name: str) -> int:
        if closing := self.closed.get(name):
            return parse_time(closing.invoice.start)
        if closing := self.closed.get(shift(name, -1)):
            return parse_time(closing.invoice.end)
        return month_start(name, self.tariff.rules.timezone)

    def months(self, start: int, end: int) -> list[Month]:
        """The months that overlap a range."""
        before = shift(month_of(start, self.tariff.rules.timezone), -1)
        following = (self.month(shift(before, number)) for number in count())
        return [each for each in takewhile(lambda each: each.start < end, following) if each.end > start]

    def first_open(self, name: str) -> str:
        """This month if it is open, else the one that takes its corrections."""
        return next(each for number in count() if (each := shift(name, number)) not in self.closed)

    def closed_before(self, name: str) -> list[str]:
        """The closed months whose corrections this one takes, the earliest first."""
        return [*takewhile(self.closed.__contains__, (shift(name, -number) for number in count(1)))][::-1]

    def tariffs(self, name: str) -> list[Tariff]:
        """The rules of a month, and of each later one up to the first that is open."""
        later = takewhile(self.closed.__contains__, (shift(name, number) for number in count()))
        tariffs = [*(self.closed[each].tariff for each in later), self.tariff]
        return [each for each in tariffs if each.rules.currency == tariffs[0].rules.currency]

    def why_final(self, name: str) -> str:
        """Why nothing more can be invoiced for a month, or the empty string."""
        if self.month(name).start < self.horizon:
            return "retention has removed some of its history"
        currency = self.tariffs(name)[0].rules.currency
        if currency != self.tariff.rules.currency:
            return f"it was invoiced in {currency}, and the currency is now {self.tariff.rules.currency}"
        return ""

    def fingerprint(self, name: str) -> str | None:
        """The ledger's fingerprint for a closed month, when an invoice last took it into account."""
        return next(
            (each.checked[name] for each in reversed(self.closed.values()) if name in each.checked), None
        )

    def check_charges(self, names: list[str]) -> None:
        """Refuse invoices that have lost some of their charges, which would be invoiced again."""
        rows = self.warehouse.query(
            f"""SELECT attempt, count() AS found FROM {ENTRIES} FINAL
            WHERE month IN {{months:Array(String)}} GROUP BY attempt""",
            {"months": names},
        )
        found = {row["attempt"]: row["found"] for row in rows}
        for closing in map(self.closed.__getitem__, names):
            if (stored := found.get(closing.attempt, 0)) != closing.charges:
                raise DamagedInvoiceError(
                    closing.month, f"it had {closing.charges:,} charges, and has {stored:,}"
                )
