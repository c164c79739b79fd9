"""Takes a month, and prints its invoice."""

import click

from streams.billing.invoice import Invoice
from streams.billing.months import check_month
from streams.cli.render.invoice import print_invoice
from streams.cli.render.output import print_chunks, print_document

month_argument = click.argument("month", callback=lambda _, __, text: check_month(text))


def print_as(invoice: Invoice, output: str) -> None:
    match output:
        case "table":
            print_invoice(invoice)
        case "csv" | "focus":
            from streams.reports.invoices.exports import invoice_csv, invoice_focus_csv

            print_chunks(invoice_csv(invoice) if output == "csv" else invoice_focus_csv(invoice))
        case "html":
            from streams.reports.invoices.page import invoice_html

            print_chunks([invoice_html(invoice)])
        case _:
            print_document(invoice, output)
