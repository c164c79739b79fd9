"""Stores the billing rules, and reads them back."""

import time

import msgspec

from streams.billing.tariff import Tariff
from streams.settings.billing import BillingSettings
from streams.warehouse.base import Warehouse


def _stored_billing(warehouse: Warehouse) -> BillingSettings | None:
    rows = warehouse.query("SELECT settings FROM billing_rules ORDER BY written DESC LIMIT 1")
    return msgspec.json.decode(rows[0]["settings"], type=BillingSettings) if rows else None


def find_tariff(warehouse: Warehouse, settings: BillingSettings) -> Tariff:
    """Build the tariff from the configured billing settings, or from the stored ones if none are configured."""
    return Tariff(settings if settings != BillingSettings() else _stored_billing(warehouse) or settings)


def store_billing(warehouse: Warehouse, settings: BillingSettings) -> None:
    """Store the billing settings for readers and the SQL views. Empty settings leave the stored ones alone."""
    if settings == BillingSettings() or settings == _stored_billing(warehouse):
        return
    tariff = Tariff(settings)
    last = warehouse.query("SELECT max(written) AS last FROM billing_rules")[0]["last"]
    row = {
        "written": max(last + 1, time.time_ns() // 10**6),
        "settings": msgspec.json.encode(settings).decode(),
        "currency": settings.currency,
        "changes": sorted(tariff.price_changes | tariff.team_changes),
        "prices": [
            {"from_ms": start, "to_ms": end, "gpu_hour": gpu_hour, **selectors}
            for start, end, selectors, gpu_hour in tariff.rates
        ],
        "teams": list(tariff.memberships()),
    }
    warehouse.insert("billing_rules", msgspec.json.encode(row))
