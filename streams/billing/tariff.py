"""Looks up the price and the team in force at an instant."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from datetime import timedelta
from itertools import pairwise
from typing import Any, NamedTuple

from streams.periods import find_zone, midnight
from streams.settings.billing import PRICE_SELECTORS, RESOURCES, BillingRules, Dated, Resource
from streams.timestamps import LATEST


class _Rate(NamedTuple):
    start: int
    end: int
    selectors: dict[str, str]
    price: float


class _Membership(NamedTuple):
    start: int
    end: int
    team: str


class Tariff:
    """The billing rules, indexed for look-up."""

    def __init__(self, rules: BillingRules) -> None:
        self.rules = rules
        self.rates = {resource: self._rates(resource) for resource in RESOURCES}
        """Each resource's rates. Of those that match, the first applies."""
        self._memberships: dict[tuple[str, str], list[_Membership]] = defaultdict(list)
        for membership, team in sorted(
            ((_Membership(*self._span(team), team.name), team) for team in rules.teams),
            key=lambda pair: -pair[0].start,
        ):
            for member in team.members:
                self._memberships[member].append(membership)
        self.price_columns = [
            name for name in PRICE_SELECTORS if any(name in price.selectors for price in rules.prices)
        ]
        self.price_changes = {edge for price in rules.prices for edge in self._span(price)}
        self.team_changes = {edge for team in rules.teams for edge in self._span(team)}

    def _rates(self, resource: Resource) -> list[_Rate]:
        return sorted(
            (
                _Rate(*self._span(price), price.selectors, price.amounts[resource])
                for price in self.rules.prices
                if resource in price.amounts
            ),
            key=lambda rate: (
                "pool" in rate.selectors,
                len(rate.selectors),
                [name in rate.selectors for name in PRICE_SELECTORS],
                rate.start,
            ),
            reverse=True,
        )

    def _span(self, entry: Dated) -> tuple[int, int]:
        zone = find_zone(self.rules.timezone)
        return (
            max(0, midnight(entry.first_day, zone)) if entry.first_day else 0,
            midnight(entry.last_day + timedelta(days=1), zone) if entry.last_day else LATEST,
        )

    def price(self, instant: int, place: Mapping[str, Any], resource: Resource = "gpu") -> float | None:
        """The price of an hour, or None if no rate matches. `place` must hold the `price_columns`."""
        for start, end, selectors, price in self.rates[resource]:
            if start <= instant < end and selectors.items() <= place.items():
                return price
        return None

    def hourly_cost(self, instant: int, place: Mapping[str, Any], amounts: Mapping[Resource, float]) -> float:
        """The price of holding so many GPUs, cores and GiB for an hour. What has no price costs nothing."""
        return sum(amount * (self.price(instant, place, name) or 0) for name, amount in amounts.items())

    def team(self, instant: int, namespace: str, user: str) -> str:
        """The namespace's team, else the user's, else the empty string.

        The namespace comes first because administrators control namespaces.
        """
        return self._team_of(("namespace", namespace), instant) or self._team_of(("user", user), instant)

    def _team_of(self, member: tuple[str, str], instant: int) -> str:
        return next(
            (team for start, end, team in self._memberships.get(member, ()) if start <= instant < end), ""
        )

    def memberships(self) -> Iterator[dict[str, Any]]:
        """Yield the rows of the view `teams`. One member's rows never overlap."""
        for member, memberships in self._memberships.items():
            for start, end in pairwise(
                sorted({edge for membership in memberships for edge in membership[:2]})
            ):
                if team := self._team_of(member, start):
                    yield {
                        "kind": member[0],
                        "member": member[1],
                        "team": team,
                        "from_ms": start,
                        "to_ms": end,
                    }
