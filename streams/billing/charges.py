"""What one pod is due to pay for one month, and how that differs from what it has been invoiced.

Quantities are exact: an integer number of milliseconds, times the amount held, over a denominator.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from itertools import pairwise
from typing import Any, Literal

import msgspec

from streams.billing.credits import Refunds
from streams.billing.keys import NONE
from streams.billing.months import Month
from streams.billing.resources import UNITS
from streams.billing.tariff import Tariff
from streams.settings.billing import PRICE_SELECTORS, RESOURCES, Resource

Allocation = Mapping[str, Any]
Pod = tuple[int, str, str, str]
"""A pod's creation, UID, namespace and name, which are the same under every name of its cluster."""


class Charge(msgspec.Struct, kw_only=True, gc=False):
    usage_month: str
    kind: Literal["use", "idle", "credit"]
    created: int = 0
    uid: str = ""
    namespace: str = ""
    pod: str = ""
    cluster: str = ""
    job: str = ""
    user: str = ""
    team: str
    resource: Resource
    model: str
    pool: str
    price: float | None
    numerator: int
    denominator: int
    start: int
    end: int
    estimated: bool = False
    reason: str = ""
    """Why a credit is given, or a correction made."""

    @property
    def owner(self) -> Pod:
        return self.created, self.uid, self.namespace, self.pod

    @property
    def key(self) -> tuple[object, ...]:
        """Equal for those of a pod's charges that may be added up."""
        what = (self.resource, self.model, self.pool, self.price, self.denominator)
        return self.kind, self.kind == "credit" and self.reason, self.team, self.user, what


class Charger:
    """Applies one month's rules to allocations.

    `tariffs` begins with the month's own. GPUs that it has no price for take the first that a later one has.
    """

    def __init__(self, month: Month, tariffs: Sequence[Tariff], refunds: Refunds) -> None:
        self.month = month
        self.terms = tariffs[0].rules.invoices
        self._tariffs = tariffs
        self._refunds = refunds
        changes = tariffs[0].team_changes.union(*(each.price_changes for each in tariffs))
        self.cuts = sorted({month.start, month.end, *(at for at in changes if month.start < at < month.end)})
        """Between two neighbours no price or team changes."""
        self.prices = cache(self._prices)
        self.team = cache(self._team)

    def _prices(self, part: int, *place: str) -> dict[Resource, float | None]:
        """The prices from the cut with this number on, for the values of `PRICE_SELECTORS`."""
        instant, named = self.cuts[part], dict(zip(PRICE_SELECTORS, place, strict=True))
        prices = {resource: self._tariffs[0].price(instant, named, resource) for resource in RESOURCES}
        found = (each.price(instant, named) for each in self._tariffs)
        return prices | {"gpu": next((price for price in found if price is not None), None)}

    def _team(self, part: int, namespace: str, user: str) -> str:
        return self._tariffs[0].team(self.cuts[part], namespace, user) or NONE

    def due(self, allocations: Iterable[Allocation]) -> list[Charge]:
        """The charges for all of one pod's allocations."""
        return _added(charge for allocation in allocations for charge in self._charges(allocation))

    def _charges(self, row: Allocation) -> Iterator[Charge]:
        first, last = max(row["start_ms"], self.month.start), min(row["until_ms"], self.month.end)
        if first >= last:
            return
        refunds = [each for each in self._refunds.of(row) if each.start < last and first < each.end]
        edges = {first, last, *self.cuts[bisect_right(self.cuts, first) : bisect_left(self.cuts, last)]}
        edges.update(edge for each in refunds for edge in each[:2] if first < edge < last)
        place = [row[name] for name in PRICE_SELECTORS]
        for start, end in pairwise(sorted(edges)):
            part = bisect_right(self.cuts, start) - 1
            team = self.team(part, row["namespace"], row["user"])
            refund = next(
                (each for each in refunds if each.start <= start < each.end and each.team in ("", team)), None
            )
            for resource, price in self.prices(part, *place).items():
                if resource == "gpu":
                    held, denominator = row["gpu_numerator"], row["gpu_denominator"]
                else:
                    held, denominator = (
                        price is not None and row[UNITS[resource].column],
                        UNITS[resource].scale,
                    )
                if not held:
                    continue
                use = Charge(
                    usage_month=self.month.name,
                    kind="use",
                    created=row["created_ms"],
                    uid=row["uid"],
                    namespace=row["namespace"],
                    pod=row["pod"],
                    cluster=row["cluster"],
                    job=row["job"],
                    user=row["user"],
                    team=team,
                    resource=resource,
                    model=row["model"] if resource == "gpu" else "",
                    pool=row["pool"],
                    price=price,
                    numerator=held * (end - start),
                    denominator=denominator,
                    start=start,
                    end=end,
                    estimated=row["estimated"],
                )
                if refund:
                    yield msgspec.structs.replace(
                        use, kind="credit", reason=refund.reason, numerator=-use.numerator
                    )
                yield use


def _added(charges: Iterable[Charge]) -> list[Charge]:
    totals: dict[tuple[object, ...], Charge] = {}
    for charge in charges:
        if (total := totals.setdefault(charge.key, charge)) is not charge:
            total.numerator += charge.numerator
            total.start, total.end = min(total.start, charge.start), max(total.end, charge.end)
            total.estimated |= charge.estimated
    return list(totals.values())


def corrections(due: Sequence[Charge], invoiced: Sequence[Charge]) -> list[Charge]:
    """What is due, less what has been invoiced, with the cause. Both are of one pod, or of idle time.

    `invoiced` is in the order of its invoices.
    """
    remaining = {charge.key: msgspec.structs.replace(charge) for charge in due}
    for charge in reversed(invoiced):
        remaining.setdefault(
            charge.key, msgspec.structs.replace(charge, numerator=0)
        ).numerator -= charge.numerator
    found = [charge for charge in remaining.values() if charge.numerator]
    for charge in found:
        if charge.kind == "use":
            charge.reason = _cause(due, invoiced)
        elif charge.kind == "idle":
            charge.reason = "the pool's idle hours or their users were corrected"
    return found


def _cause(due: Sequence[Charge], invoiced: Sequence[Charge]) -> str:
    now = [charge for charge in due if charge.kind == "use"]
    # A correction carries the pod's times as they were known when it was made, so the last of each key is the latest.
    uses = [charge for charge in invoiced if charge.kind == "use"]
    standing = {each.key for each in _added(map(msgspec.structs.replace, uses)) if each.numerator}
    before = [charge for key, charge in {each.key: each for each in uses}.items() if key in standing]
    if not before:
        return "use was recorded after the month had been closed"
    if now and any(each.estimated for each in before) and not any(each.estimated for each in now):
        return "an estimated end gave way to the real one"
    if not now or _span(now) != _span(before):
        return "a pod's start or end was corrected"
    if {each.user for each in now} != {each.user for each in before}:
        return "a pod's user was corrected"
    return "what a pod held, or where, was corrected"


def _span(charges: Sequence[Charge]) -> tuple[int, int]:
    return min(each.start for each in charges), max(each.end for each in charges)
