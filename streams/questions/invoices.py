"""Invoices, in each of their formats."""

from typing import Annotated

from msgspec import Meta

from streams.answers.months import MonthSummary
from streams.billing.invoice import Invoice
from streams.messages.base import Message
from streams.questions.base import Export, Parameters, Question


class InvoiceParameters(Parameters, kw_only=True):
    month: Annotated[str, Meta(description="Such as 2026-03")]
    team: Annotated[str, Meta(description="Only this team's part")] | None = None


class InvoiceAnswer(Message):
    invoice: Invoice
    remarks: list[str]
    """What keeps a draft from being closed, or casts doubt on it. For administrators only."""


months = Question("invoices", "/api/v1/invoices", Parameters, list[MonthSummary])
document = Question("invoices", "/api/v1/invoice", InvoiceParameters, InvoiceAnswer)
as_html = Export("invoices", "/api/v1/invoice/html", InvoiceParameters, "text/html")
as_csv = Export("invoices", "/api/v1/invoice/csv", InvoiceParameters, "text/csv")
as_focus = Export("invoices", "/api/v1/invoice/focus", InvoiceParameters, "text/csv")
