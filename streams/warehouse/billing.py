"""Which price and which team hold at an instant, for reports and for the views in SQL."""

import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from datetime import timedelta
from itertools import pairwise
from typing import Any, NamedTuple

import msgspec

from streams.periods import find_zone, midnight
from streams.settings.billing import PRICE_SELECTORS, BillingSettings, Dated
from streams.timestamps import LATEST
from streams.warehouse.base import Warehouse


class _Rate(NamedTuple):
    start: int
    end: int
    selectors: dict[str, str]
    gpu_hour: float


class _Spell(NamedTuple):
    start: int
    end: int
    team: str


class Tariff:
    """The billing settings, ready to be looked up."""

    def __init__(self, settings: BillingSettings) -> None:
        self.settings = settings
        self.rates = sorted(
            (_Rate(*self._span(price), price.selectors, price.gpu_hour) for price in settings.prices),
            key=lambda rate: (
                len(rate.selectors),
                [name in rate.selectors for name in PRICE_SELECTORS],
                rate.start,
            ),
            reverse=True,
        )
        self._spells: dict[tuple[str, str], list[_Spell]] = defaultdict(list)
        for spell, team in sorted(
            ((_Spell(*self._span(team), team.name), team) for team in settings.teams),
            key=lambda pair: -pair[0].start,
        ):
            for member in team.members:
                self._spells[member].append(spell)
        self.price_columns = [
            name for name in PRICE_SELECTORS if any(name in r.selectors for r in self.rates)
        ]
        self.price_changes = {edge for price in settings.prices for edge in self._span(price)}
        self.team_changes = {edge for team in settings.teams for edge in self._span(team)}

    def _span(self, entry: Dated) -> tuple[int, int]:
        zone = find_zone(self.settings.timezone)
        return (
            max(0, midnight(entry.first_day, zone)) if entry.first_day else 0,
            midnight(entry.last_day + timedelta(days=1), zone) if entry.last_day else LATEST,
        )

    def price(self, instant: int, place: Mapping[str, Any]) -> float | None:
        """Of a GPU-hour. `place` holds at least `price_columns`."""
        for start, end, selectors, gpu_hour in self.rates:
            if start <= instant < end and selectors.items() <= place.items():
                return gpu_hour
        return None

    def team(self, instant: int, namespace: str, user: str) -> str:
        """The namespace's team, since administrators control namespaces; else the user's; else empty."""
        return self._team_of(("namespace", namespace), instant) or self._team_of(("user", user), instant)

    def _team_of(self, member: tuple[str, str], instant: int) -> str:
        return next((team for start, end, team in self._spells.get(member, ()) if start <= instant < end), "")

    def memberships(self) -> Iterator[dict[str, Any]]:
        """The rows of the view `teams`. No two of one member overlap."""
        for member, spells in self._spells.items():
            for start, end in pairwise(sorted({edge for spell in spells for edge in spell[:2]})):
                if team := self._team_of(member, start):
                    yield {
                        "kind": member[0],
                        "member": member[1],
                        "team": team,
                        "from_ms": start,
                        "to_ms": end,
                    }


def _stored_billing(warehouse: Warehouse) -> BillingSettings | None:
    rows = warehouse.query("SELECT settings FROM billing_rules ORDER BY written DESC LIMIT 1")
    return msgspec.json.decode(rows[0]["settings"], type=BillingSettings) if rows else None


def find_tariff(warehouse: Warehouse, settings: BillingSettings) -> Tariff:
    """From the configuration if it says anything about billing, else as the last writer left it."""
    return Tariff(settings if settings != BillingSettings() else _stored_billing(warehouse) or settings)


def store_billing(warehouse: Warehouse, settings: BillingSettings) -> None:
    """A writer that was started without billing settings leaves the stored ones alone."""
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
