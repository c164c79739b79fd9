"""An invoice's lines as CSV: in its own columns, or in those of FOCUS 1.2."""

from collections.abc import Generator
from decimal import Decimal
from typing import Any

import msgspec

from streams.billing.invoice import Invoice, Line
from streams.billing.resources import UNITS
from streams.csvtext import csv_chunks
from streams.reports.focus import COLUMNS, charge_period, service_columns
from streams.timestamps import parse_time

_NUMBERS = ("quantity", "price", "amount")
_LINE_COLUMNS = (
    "team",
    "class",
    "usageMonth",
    "resource",
    "description",
    "quantity",
    "unit",
    "price",
    "amount",
)


def invoice_csv(invoice: Invoice) -> Generator[str, None, None]:
    header = ("id", "status", *_LINE_COLUMNS, "currency", "reason")
    whole = {"id": invoice.id, "status": invoice.status, "currency": invoice.currency}
    rows = (whole | msgspec.to_builtins(line) for line in invoice.lines)
    return csv_chunks(
        header,
        ([Decimal(row[name]) if name in _NUMBERS else row.get(name) for name in header] for row in rows),
    )


def invoice_focus_csv(invoice: Invoice) -> Generator[str, None, None]:
    """A row for each line, so that `BilledCost` adds up to the total. A correction is a difference."""
    charges = (_charge(invoice, line) for line in invoice.lines)
    return csv_chunks(COLUMNS, ([charge.get(column) for column in COLUMNS] for charge in charges))


def _charge(invoice: Invoice, line: Line) -> dict[str, Any]:
    quantity, price, sku = (
        Decimal(line.quantity),
        Decimal(line.price),
        line.model or UNITS[line.resource].name,
    )
    is_credit = line.line_class == "credit"
    return {
        **service_columns(invoice.issuer, invoice.currency, line.resource),
        **(
            {"ConsumedUnit": None, "ChargeFrequency": "One-Time"}
            if is_credit
            else {"ConsumedQuantity": quantity}
        ),
        # An invoice may have only one billing account, and this one covers every cluster.
        **dict.fromkeys(("BillingAccountId", "BillingAccountName"), invoice.issuer),
        **dict.fromkeys(("SubAccountId", "SubAccountName", "x_Team"), line.team),
        "InvoiceId": invoice.id if invoice.status == "closed" else None,
        "BillingPeriodStart": invoice.start,
        "BillingPeriodEnd": invoice.end,
        **charge_period(parse_time(line.start), parse_time(line.end)),
        "ChargeCategory": "Credit" if is_credit else "Usage",
        "ChargeClass": None if line.usage_month == invoice.month else "Correction",
        "ChargeDescription": f"{line.description}: {line.reason}" if line.reason else line.description,
        **dict.fromkeys(("BilledCost", "EffectiveCost"), Decimal(line.amount)),
        # FOCUS wants these to be the product exactly, except for a credit, where they must equal what is billed.
        **dict.fromkeys(
            ("ListCost", "ContractedCost"), Decimal(line.amount) if is_credit else quantity * price
        ),
        **({} if is_credit else dict.fromkeys(("ListUnitPrice", "ContractedUnitPrice"), price)),
        "PricingQuantity": quantity,
        "SkuId": sku,
        "SkuPriceId": None if is_credit else f"{sku}/{line.pool}/{line.price}",
        "x_ResourcePool": line.pool,
    }
