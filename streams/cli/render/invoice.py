"""An invoice, or its lines, as a table."""

from collections.abc import Sequence
from decimal import Decimal

from streams.billing.invoice import Invoice, Line
from streams.cli.render.output import print_chunks, print_table
from streams.terminal import printable


def print_invoice(invoice: Invoice) -> None:
    state = f"closed at {invoice.closed}" if invoice.closed else "a draft"
    whose = f" for team {printable(invoice.team)}" if invoice.team else ""
    print_chunks([f"Invoice {invoice.id}{whose}, {state}\n"])
    print_lines(invoice.lines, invoice.currency, invoice.total)


def print_lines(lines: Sequence[Line], currency: str, total: str) -> None:
    numbers = ["QUANTITY", "PRICE", f"AMOUNT ({currency})"]
    rows = [
        [
            *(line.team, line.line_class, line.usage_month, line.description),
            *(f"{Decimal(line.quantity):,.2f}", line.price, f"{Decimal(line.amount):,f}", line.reason or ""),
        ]
        for line in lines
    ]
    rows.append(["TOTAL", *[""] * 5, f"{Decimal(total):,f}", ""])
    print_table(["TEAM", "CLASS", "MONTH", "ITEM", *numbers, "REASON"], rows, right=numbers)
