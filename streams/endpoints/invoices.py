"""Invoices, in each of their formats."""

from streams.answers.months import MonthSummary
from streams.endpoints.base import endpoint
from streams.endpoints.reader import Reader
from streams.questions import invoices as questions
from streams.questions.base import Body, Parameters
from streams.questions.invoices import InvoiceAnswer, InvoiceParameters
from streams.reports.invoices.exports import invoice_csv, invoice_focus_csv
from streams.reports.invoices.page import invoice_html


@endpoint(questions.months, "The months, closed and open", "scoped")
def months(reader: Reader, params: Parameters) -> list[MonthSummary]:
    return reader.invoice_months()


@endpoint(questions.document, "A closed month as it was frozen, or an open one as a draft", "scoped")
def document(reader: Reader, params: InvoiceParameters) -> InvoiceAnswer:
    return InvoiceAnswer(*reader.invoice(params.month, params.team))


@endpoint(questions.as_html, "An invoice as a page to print", "scoped")
def as_html(reader: Reader, params: InvoiceParameters) -> Body:
    yield invoice_html(reader.invoice(params.month, params.team).invoice)


@endpoint(questions.as_csv, "An invoice's lines", "scoped")
def as_csv(reader: Reader, params: InvoiceParameters) -> Body:
    return invoice_csv(reader.invoice(params.month, params.team).invoice)


@endpoint(questions.as_focus, "An invoice's lines in the FOCUS 1.2 format", "scoped")
def as_focus(reader: Reader, params: InvoiceParameters) -> Body:
    return invoice_focus_csv(reader.invoice(params.month, params.team).invoice)
