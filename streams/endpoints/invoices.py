"""Invoices, in each of their formats."""

from typing import Annotated

from msgspec import Meta

from streams.billing.invoice import Invoice
from streams.endpoints.base import Body, Parameters, endpoint
from streams.endpoints.reader import Reader
from streams.messages.base import Message
from streams.reports.invoices.exports import invoice_csv, invoice_focus_csv
from streams.reports.invoices.months import MonthSummary
from streams.reports.invoices.page import invoice_html


class InvoiceParameters(Parameters, kw_only=True):
    month: Annotated[str, Meta(description="Such as 2026-03")]
    team: Annotated[str, Meta(description="Only this team's part")] | None = None


class InvoiceAnswer(Message):
    invoice: Invoice
    remarks: list[str]
    """What keeps a draft from being closed, or casts doubt on it. For administrators only."""


@endpoint("/api/v1/invoices", "The months, closed and open", "scoped")
def months(reader: Reader, params: Parameters) -> list[MonthSummary]:
    return reader.invoice_months()


@endpoint("/api/v1/invoice", "A closed month as it was frozen, or an open one as a draft", "scoped")
def document(reader: Reader, params: InvoiceParameters) -> InvoiceAnswer:
    return InvoiceAnswer(*reader.invoice(params.month, params.team))


@endpoint("/api/v1/invoice/html", "An invoice as a page to print", "scoped", "text/html")
def as_html(reader: Reader, params: InvoiceParameters) -> Body:
    yield invoice_html(reader.invoice(params.month, params.team).invoice)


@endpoint("/api/v1/invoice/csv", "An invoice's lines", "scoped", "text/csv")
def as_csv(reader: Reader, params: InvoiceParameters) -> Body:
    return invoice_csv(reader.invoice(params.month, params.team).invoice)


@endpoint("/api/v1/invoice/focus", "An invoice's lines in the FOCUS 1.2 format", "scoped", "text/csv")
def as_focus(reader: Reader, params: InvoiceParameters) -> Body:
    return invoice_focus_csv(reader.invoice(params.month, params.team).invoice)
