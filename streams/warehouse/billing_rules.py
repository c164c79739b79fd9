"""The versions of the billing rules. The latest is in force, for all history."""

import time
from collections.abc import Generator
from typing import NamedTuple

import msgspec

from streams.billing.differences import describe_changes
from streams.billing.tariff import Tariff
from streams.settings.billing import BillingRules, BillingSettings
from streams.warehouse.base import Change, Row, Warehouse

APPLY = "billing apply"


class Version(NamedTuple):
    number: int
    written: int
    """When it was stored. Unlike the number, this stays the same if an older backup is restored."""
    source: str
    """The command that stored it; empty if that was in 0.1.0."""
    rules: BillingRules


def _versions(warehouse: Warehouse, limit: str = "") -> Generator[Version, None, None]:
    # A backup that was restored twice has left each row twice.
    sql = f"""
        SELECT row_number() OVER (ORDER BY written) AS number, written, source, settings
        FROM (SELECT written, source, settings FROM billing_rules ORDER BY written LIMIT 1 BY written)
        ORDER BY written DESC {limit}"""
    for row in warehouse.query(sql):
        rules = msgspec.json.decode(row["settings"], type=BillingRules)
        yield Version(row["number"], row["written"], row["source"], rules)


def billing_versions(warehouse: Warehouse) -> list[Version]:
    """Every version, the oldest first."""
    return list(_versions(warehouse))[::-1]


def latest_version(warehouse: Warehouse) -> Version | None:
    return next(_versions(warehouse, "LIMIT 1"), None)


def stored_rules(warehouse: Warehouse) -> BillingRules:
    """The rules in force, or the defaults if none are stored."""
    rows = warehouse.query("SELECT settings FROM billing_rules ORDER BY written DESC LIMIT 1")
    return msgspec.json.decode(rows[0]["settings"], type=BillingRules) if rows else BillingRules()


def find_tariff(warehouse: Warehouse, settings: BillingSettings) -> Tariff:
    """Build the tariff of the stored rules, with the parts that `settings` gives in place of theirs."""
    return Tariff(settings.over(stored_rules(warehouse)))


def outdated_parts(warehouse: Warehouse, section: BillingSettings) -> list[str]:
    """Name the parts of a section that are as they were stored before a `billing apply` changed them."""
    versions, outdated = billing_versions(warehouse), []
    for name, part in msgspec.structs.asdict(section).items():
        values = [getattr(version.rules, name) for version in versions]
        applied = [
            n for n in range(1, len(values)) if versions[n].source == APPLY and values[n] != values[n - 1]
        ]
        if applied and part in values[: applied[-1]] and part != values[-1]:
            outdated.append(name)
    return outdated


class ApplyBilling(Change):
    """Store a version in which the parts that `section` gives replace the stored ones, if any differs.

    The answer is one row: the `version` in force (0 if none), the `changes`, and whether they were `stored`.
    """

    section: BillingSettings
    source: str
    only_first: bool = False
    """Store nothing if there is a version already."""
    dry_run: bool = False

    def apply(self, warehouse: Warehouse) -> list[Row]:
        latest = latest_version(warehouse)
        number, written, _, before = latest or Version(0, 0, "", BillingRules())
        after = self.section.over(before)
        changes = describe_changes(before, after)
        stored = bool(changes) and not self.dry_run and not (self.only_first and latest)
        if stored:
            _insert(warehouse, after, max(written + 1, time.time_ns() // 10**6), self.source)
        return [{"version": number + stored, "stored": stored, "changes": changes}]


def _insert(warehouse: Warehouse, rules: BillingRules, written: int, source: str) -> None:
    tariff = Tariff(rules)
    row = {
        "written": written,
        "source": source,
        "settings": msgspec.json.encode(rules).decode(),
        "currency": rules.currency,
        "changes": sorted(tariff.price_changes | tariff.team_changes),
        "prices": [
            {"from_ms": start, "to_ms": end, "gpu_hour": gpu_hour, **selectors}
            for start, end, selectors, gpu_hour in tariff.rates["gpu"]
        ],
        "other_prices": [
            {"from_ms": start, "to_ms": end, "resource": resource, "price": price, **selectors}
            for resource in ("cpu", "memory")
            for start, end, selectors, price in tariff.rates[resource]
        ],
        "teams": list(tariff.memberships()),
    }
    warehouse.insert("billing_rules", msgspec.json.encode(row))
