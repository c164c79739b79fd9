"""Adds charges up to the lines of an invoice, and rounds each line once."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from decimal import Decimal
from fractions import Fraction
from typing import NamedTuple, get_args

from streams.billing.charges import Charge
from streams.billing.invoice import Line, LineClass, UserHours, rounded
from streams.billing.resources import UNITS
from streams.settings.billing import RESOURCES, Resource
from streams.timestamps import HOUR, LATEST, format_time

_QUANTITY_DIGITS = 6
_UNPRICED = {"use": "GPU-hours", "idle": "idle GPU-hours", "credit": "credited GPU-hours"}


class _Item(NamedTuple):
    team: str
    usage_month: str
    kind: str
    reason: str
    resource: Resource
    model: str
    pool: str
    price: float


@dataclass(slots=True)
class _Sum:
    numerators: Counter[int] = field(default_factory=Counter)
    """By denominator."""
    start: int = LATEST
    end: int = 0

    def add(self, charge: Charge) -> None:
        self.numerators[charge.denominator] += charge.numerator
        self.start, self.end = min(self.start, charge.start), max(self.end, charge.end)

    @property
    def hours(self) -> Fraction:
        return sum((Fraction(top, bottom * HOUR) for bottom, top in self.numerators.items()), Fraction())


class Tally:
    def __init__(self, month: str, digits: int) -> None:
        self._month = month
        self._digits = digits
        self._items: dict[_Item, _Sum] = defaultdict(_Sum)
        self._unpriced: dict[tuple[str, str, str, str], _Sum] = defaultdict(_Sum)
        self._users: dict[tuple[str, str, str], tuple[_Sum, _Sum]] = defaultdict(lambda: (_Sum(), _Sum()))

    def add(self, charges: Iterable[Charge]) -> None:
        for each in charges:
            if each.price is not None:
                what = (each.resource, each.model, each.pool, each.price)
                self._items[_Item(each.team, each.usage_month, each.kind, each.reason, *what)].add(each)
            else:
                self._unpriced[each.usage_month, each.model, each.pool, each.kind].add(each)
            if each.kind == "use" and each.resource == "gpu" and each.usage_month == self._month:
                for total in self._users[each.team, each.namespace, each.user][: 1 + each.estimated]:
                    total.add(each)

    def lines(self) -> list[Line]:
        """By team: its usage, then corrections, then credits. What cancels out has no line."""
        classes = get_args(LineClass)
        lines = [self._line(item, total) for item, total in sorted(self._items.items()) if total.hours]
        return sorted(
            lines,
            key=lambda line: (
                line.team,
                classes.index(line.line_class),
                line.usage_month,
                line.reason or "",
                RESOURCES.index(line.resource),
                line.description,
            ),
        )

    def _line(self, item: _Item, total: _Sum) -> Line:
        unit, price = UNITS[item.resource], Decimal(repr(item.price))
        what = f"{item.model or unit.name} in pool {item.pool}"
        is_own = item.usage_month == self._month
        return Line(
            team=item.team,
            resource=item.resource,
            line_class="credit" if item.kind == "credit" else "usage" if is_own else "correction",
            usage_month=item.usage_month,
            description=f"Share of idle {what}" if item.kind == "idle" else what,
            model=item.model,
            pool=item.pool,
            start=format_time(total.start),
            end=format_time(total.end),
            quantity=rounded(total.hours, _QUANTITY_DIGITS),
            unit=unit.hours,
            price=rounded(Fraction(price), max(self._digits, -int(price.normalize().as_tuple().exponent))),
            amount=rounded(total.hours * Fraction(price), self._digits),
            reason=item.reason or None,
        )

    def users(self) -> list[UserHours]:
        return [
            UserHours(*who, rounded(held.hours, _QUANTITY_DIGITS), rounded(estimated.hours, _QUANTITY_DIGITS))
            for who, (held, estimated) in sorted(self._users.items())
        ]

    def unpriced(self) -> list[str]:
        """Describe the GPU-hours that are in no line, for want of a price."""
        return [
            f"{abs(float(total.hours)):,.2f} {_UNPRICED[kind]} of model {model!r} in pool {pool!r}"
            f" from {format_time(total.start)}"
            for (_, model, pool, kind), total in sorted(self._unpriced.items())
        ]
