"""A month in the list of invoices."""

import msgspec


class MonthSummary(msgspec.Struct):
    month: str
    status: str
    currency: str
    total: str | None = None
    """None while the month is open, since a draft takes a reading of its whole ledger."""
    closed: str | None = None
    digest: str | None = None
