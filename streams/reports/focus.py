"""Charges in the columns of FOCUS 1.2, the FinOps Foundation's billing format: a row per pod, day and resource."""

from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import replace
from typing import Any

import numpy as np

from streams.answers.keys import USAGE_KEYS
from streams.answers.query import ReportQuery
from streams.billing.resources import UNITS
from streams.csvtext import csv_chunks
from streams.errors import InvalidInputError
from streams.periods import period_start, period_starts
from streams.reports.pivot import Pivot
from streams.reports.totals import LEFT_OUT
from streams.settings.billing import PRICE_SELECTORS, BillingSettings, Resource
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
COSTS = ("BilledCost", "EffectiveCost", "ListCost", "ContractedCost")
_READ = """cluster, uid, namespace, pod, job, user, queue, labels, pool, model, instance_type, capacity_type,
    zone, gpus, cpu_milli, memory_bytes, estimated"""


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
            for resource, held, price in _priced(pivot, row):
                hours = held * (row["to_ms"] - row["from_ms"]) / HOUR
                sku = (row["model"] if resource == "gpu" else "") or UNITS[resource].name
                charge = {
                    **service_columns(settings.provider, settings.currency, resource),
                    "BillingAccountId": row["cluster"],
                    "BillingAccountName": row["cluster"],
                    "BillingPeriodStart": months[row["slice"]][0],
                    "BillingPeriodEnd": months[row["slice"]][1],
                    **charge_period(row["from_ms"], row["to_ms"]),
                    "ChargeCategory": "Usage",
                    "ChargeDescription": f"{held:g} x {sku}",
                    **dict.fromkeys(COSTS, hours * price),
                    **dict.fromkeys(("ListUnitPrice", "ContractedUnitPrice"), price),
                    **dict.fromkeys(("PricingQuantity", "ConsumedQuantity"), hours),
                    **dict.fromkeys(("SubAccountId", "SubAccountName"), row["namespace"]),
                    "ResourceId": row["uid"],
                    "ResourceName": row["pod"],
                    "ResourceType": "Pod",
                    "SkuId": sku,
                    "SkuPriceId": "/".join(
                        [sku, *(row[name] for name in PRICE_SELECTORS if name != "model")]
                    ),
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


def _priced(pivot: Pivot, row: Row) -> Iterator[tuple[Resource, float, float]]:
    """Yield each resource that the row is charged for, with the amount held and its price."""
    for resource, unit in UNITS.items():
        if held := row[unit.column] / unit.scale:
            if resource == "gpu":
                yield resource, held, _required_price(pivot, row)
            elif (price := pivot.tariff.price(pivot.cuts[row["slice"]], row, resource)) is not None:
                yield resource, held, price


def service_columns(provider: str, currency: str, resource: Resource) -> dict[str, str]:
    """The columns that say who charges, for what, and in which units."""
    unit = UNITS[resource]
    return {
        "BillingCurrency": currency,
        "ChargeFrequency": "Usage-Based",
        **dict.fromkeys(("PricingUnit", "ConsumedUnit"), unit.hours),
        **dict.fromkeys(("ProviderName", "PublisherName", "InvoiceIssuerName"), provider),
        **dict.fromkeys(("ServiceName", "SkuMeter"), f"{unit.name} allocation"),
        "ServiceCategory": "Compute",
        "ServiceSubcategory": "Containers",
    }


def charge_period(start: int, end: int) -> dict[str, str]:
    """The format has whole seconds, so the period is rounded outwards. The quantity stays exact."""
    return {
        "ChargePeriodStart": format_time(start - start % SECOND),
        "ChargePeriodEnd": format_time(end + -end % SECOND),
    }


def _tags(labels: list[str]) -> dict[str, str | bool]:
    """Turn labels into FOCUS tags, in which a label without a value is `true`."""
    return {key: value if equals else True for key, equals, value in (each.partition("=") for each in labels)}
