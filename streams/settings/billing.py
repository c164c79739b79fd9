"""Prices, teams and the terms of invoices."""

from collections import Counter
from collections.abc import Iterable
from datetime import date
from typing import Annotated, Literal

import msgspec
from msgspec.structs import asdict

from streams.periods import find_zone
from streams.settings.section import Section, parse_duration

Name = Annotated[str, msgspec.Meta(min_length=1, max_length=253)]
Currency = Annotated[
    str, msgspec.Meta(pattern=r"^[A-Z]{3}$", max_length=3, description="three capital letters, such as USD")
]
PRICE_SELECTORS = ("instance_type", "model", "pool", "capacity_type", "cluster")
"""Between prices with equally many selectors, one that has an earlier one of these wins."""
Amount = Annotated[float, msgspec.Meta(ge=0, le=1e12)]
Resource = Literal["gpu", "cpu", "memory"]
RESOURCES: tuple[Resource, ...] = ("gpu", "cpu", "memory")


class Dated(Section, frozen=True, kw_only=True):
    """In force from the start of its first day to the end of its last."""

    first_day: date | None = msgspec.field(default=None, name="from")
    last_day: date | None = msgspec.field(default=None, name="to")

    def __post_init__(self) -> None:
        if any(day and not 1970 <= day.year <= 2260 for day in (self.first_day, self.last_day)):
            raise ValueError("dates must lie in the years 1970 to 2260")
        if self.first_day and self.last_day and self.last_day < self.first_day:
            raise ValueError(f"`to` ({self.last_day}) is before `from` ({self.first_day})")


class Price(Dated, frozen=True, kw_only=True):
    gpu_hour: Amount | None = None
    cpu_hour: Amount | None = None
    memory_gib_hour: Amount | None = None
    instance_type: Name | None = None
    model: Name | None = None
    pool: Name | None = None
    capacity_type: Name | None = None
    cluster: Name | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.amounts:
            raise ValueError("a price needs `gpuHour`, `cpuHour` or `memoryGibHour`")

    @property
    def amounts(self) -> dict[Resource, float]:
        """The price of an hour of each resource that this entry names."""
        given = zip(RESOURCES, (self.gpu_hour, self.cpu_hour, self.memory_gib_hour), strict=True)
        return {resource: amount for resource, amount in given if amount is not None}

    @property
    def selectors(self) -> dict[str, str]:
        return {name: value for name in PRICE_SELECTORS if (value := getattr(self, name))}


Prices = Annotated[tuple[Price, ...], msgspec.Meta(max_length=1000)]


class Team(Dated, frozen=True, kw_only=True):
    name: Name
    namespaces: tuple[Name, ...] = ()
    users: tuple[Name, ...] = ()

    @property
    def members(self) -> set[tuple[str, str]]:
        return {("namespace", name) for name in self.namespaces} | {("user", name) for name in self.users}


class InvoiceTerms(Section, frozen=True):
    idle_share: Annotated[float, msgspec.Meta(ge=0, le=1)] = 0.0
    """The part of each pool's idle cost that its users pay."""
    credit_failed_nodes: bool = False
    credit_evictions: bool = False
    checkpoint_every: str | None = None
    """The most work that an eviction is taken to lose. By default the pod's whole run."""
    note: Annotated[str, msgspec.Meta(max_length=2000)] = ""
    """Printed at the foot of each invoice."""

    def __post_init__(self) -> None:
        # It stays plain text, because the rules are stored as JSON.
        if self.checkpoint_every is not None:
            parse_duration(self.checkpoint_every)


class BillingRules(Section, frozen=True):
    """One whole version of the rules, as it is stored."""

    currency: Currency = "USD"
    timezone: str = "UTC"
    """Where days and months begin, in reports and in the dates of prices and teams."""
    provider: Name = "slotstream"
    """Who issues the charges, on an invoice and in a FOCUS export."""
    prices: Prices = ()
    teams: tuple[Team, ...] = ()
    invoices: InvoiceTerms = InvoiceTerms()

    def __post_init__(self) -> None:
        find_zone(self.timezone)
        for resource in RESOURCES:
            priced = (price for price in self.prices if resource in price.amounts)
            _refuse_rivals("prices", ((str(price.selectors or "everything"), price) for price in priced))
        _refuse_rivals(
            "teams", ((f"the {kind} {name!r}", team) for team in self.teams for kind, name in team.members)
        )


class BillingSettings(Section, frozen=True):
    """The parts of the rules that a configuration file gives. One that is None stays as it is stored."""

    currency: Currency | None = None
    timezone: str | None = None
    provider: Name | None = None
    prices: Prices | None = None
    teams: tuple[Team, ...] | None = None
    invoices: InvoiceTerms | None = None

    def __post_init__(self) -> None:
        self.over(BillingRules())  # The rules check themselves.

    def over(self, rules: BillingRules) -> BillingRules:
        """These parts, and the others from `rules`."""
        given = {name: part for name, part in asdict(self).items() if part is not None}
        return BillingRules(**asdict(rules) | given)


def _refuse_rivals(what: str, entries: Iterable[tuple[str, Dated]]) -> None:
    """Refuse two entries for the same subject that start on the same day."""
    for (subject, day), count in Counter((subject, each.first_day) for subject, each in entries).items():
        if count > 1:
            since = f"from {day}" if day else "with no `from`"
            raise ValueError(f"{count} {what} are given for {subject} {since}: date them or keep one")
