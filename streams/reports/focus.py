"""Charges in the columns of FOCUS 1.2, the FinOps Foundation's billing format: a row per pod and day."""

from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import replace
from typing import Any

import numpy as np

from streams.csvtext import csv_chunks
from streams.errors import InvalidInputError
from streams.periods import period_start, period_starts
from streams.reports.pivot import Pivot
from streams.reports.query import ReportQuery
from streams.reports.totals import LEFT_OUT
from streams.reports.usage import USAGE_KEYS
from streams.settings.billing import PRICE_SELECTORS, BillingSettings
from streams.timestamps import HOUR, SECOND, format_time
from streams.warehouse.base import Row, Warehouse
from streams.warehouse.queries.usage import allocated_time, allocation_slices

COLUMNS = """
    BillingAccountId BillingAccountName BillingCurrency BillingPeriodStart BillingPeriodEnd ChargePeriodStart
    ChargePeriodEnd ChargeCategory ChargeClass ChargeDescription ChargeFrequency BilledCost EffectiveCost
    ListCost ContractedCost ListUnitPrice ContractedUnitPrice PricingQuantity PricingUnit ConsumedQuantity
    ConsumedUnit ProviderName PublisherName InvoiceIssuerName ServiceName ServiceCategory SubAccountId
    SubAccountName ResourceId ResourceName ResourceType SkuId AvailabilityZone Tags x_Username x_Team x_Queue
    x_ResourcePool x_Job x_Estimated InvoiceId ServiceSubcategory SkuMeter SkuPriceId SkuPriceDetails
    CommitmentDiscountStatus
""".split()  # noqa: SIM905
_READ = """cluster, uid, namespace, pod, job, user, queue, labels, pool, model, instance_type, capacity_type,
    zone, gpus, estimated"""


def focus_csv(
    warehouse: Warehouse, billing: BillingSettings, query: ReportQuery
) -> Generator[str, None, None]:
    """Export the charges as CSV. Prices are checked first, so that a missing one fails before any output."""
    pivot = Pivot(
        warehouse,
        billing,
        replace(query, period="daily", by=["team"]),
        USAGE_KEYS,
        "team",
        several_queries=True,
    )
    columns = [*pivot.team_columns, "model", "pool", *pivot.tariff.price_columns]
    table = allocated_time(warehouse, pivot.selection(), [], columns)
    for index in np.flatnonzero((pivot.cells(table) != LEFT_OUT) & (np.array(table["gpu_ms"]) > 0)).tolist():
        _required_price(pivot, {name: values[index] for name, values in table.items()})
    return csv_chunks(COLUMNS, _charges(warehouse, pivot))


def _required_price(pivot: Pivot, row: Row) -> float:
    price = pivot.tariff.price(pivot.cuts[row["slice"]], row)
    if price is None:
        raise InvalidInputError(
            f"FOCUS needs a cost on every row, but model {row['model']!r} in pool {row['pool']!r}"
            f" has no price at {format_time(pivot.cuts[row['slice']])}: add one under billing.prices"
        )
    return price


def _charges(warehouse: Warehouse, pivot: Pivot) -> Iterator[list[Any]]:
    settings, zone = pivot.tariff.rules, pivot.zone
    months = [
        (
            format_time(period_start(cut, "monthly", zone)),
            format_time(next(period_starts(cut, "monthly", zone))),
        )
        for cut in pivot.cuts
    ]
    with closing(allocation_slices(warehouse, pivot.selection(), _READ)) as rows:
        for row in rows:
            if (team := pivot.team(row["slice"], row["namespace"], row["user"])) is None:
                continue
            hours, price = row["gpus"] * (row["to_ms"] - row["from_ms"]) / HOUR, _required_price(pivot, row)
            sku = row["model"] or "GPU"
            charge = {
                "BillingAccountId": row["cluster"],
                "BillingAccountName": row["cluster"],
                "BillingCurrency": settings.currency,
                "BillingPeriodStart": months[row["slice"]][0],
                "BillingPeriodEnd": months[row["slice"]][1],
                # The format has whole seconds; the quantity stays exact.
                "ChargePeriodStart": format_time(row["from_ms"] - row["from_ms"] % SECOND),
                "ChargePeriodEnd": format_time(row["to_ms"] + -row["to_ms"] % SECOND),
                "ChargeCategory": "Usage",
                "ChargeDescription": f"{row['gpus']:g} x {row['model'] or 'GPU'}",
                "ChargeFrequency": "Usage-Based",
                **dict.fromkeys(("BilledCost", "EffectiveCost", "ListCost", "ContractedCost"), hours * price),
                **dict.fromkeys(("ListUnitPrice", "ContractedUnitPrice"), price),
                **dict.fromkeys(("PricingQuantity", "ConsumedQuantity"), hours),
                **dict.fromkeys(("PricingUnit", "ConsumedUnit"), "GPU-Hours"),
                **dict.fromkeys(("ProviderName", "PublisherName", "InvoiceIssuerName"), settings.provider),
                **dict.fromkeys(("SubAccountId", "SubAccountName"), row["namespace"]),
                "ServiceName": "GPU allocation",
                "ServiceCategory": "Compute",
                "ServiceSubcategory": "Containers",
                "ResourceId": row["uid"],
                "ResourceName": row["pod"],
                "ResourceType": "Pod",
                "SkuId": sku,
                "SkuMeter": "GPU allocation",
                "SkuPriceId": "/".join([sku, *(row[name] for name in PRICE_SELECTORS if name != "model")]),
                "AvailabilityZone": row["zone"],
                "Tags": _tags(row["labels"]) or None,
                "x_Username": row["user"],
                "x_Team": team,
                "x_Queue": row["queue"],
                "x_ResourcePool": row["pool"],
                "x_Job": row["job"],
                "x_Estimated": row["estimated"],
            }
            yield [charge.get(column) for column in COLUMNS]


def _tags(labels: list[str]) -> dict[str, str | bool]:
    """Turn labels into FOCUS tags, in which a label without a value is `true`."""
    return {key: value if equals else True for key, equals, value in (each.partition("=") for each in labels)}
