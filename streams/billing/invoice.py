"""An invoice as it is stored and shown. Money and quantities are decimal strings."""

from collections.abc import Iterable
from decimal import Decimal
from fractions import Fraction
from typing import Any, Literal, Self

import msgspec

from streams.billing.keys import NONE
from streams.errors import InvalidInputError
from streams.settings.billing import Resource

LineClass = Literal["usage", "correction", "credit"]


class Line(msgspec.Struct, rename="camel", frozen=True, kw_only=True, omit_defaults=True):
    team: str
    resource: Resource
    line_class: LineClass = msgspec.field(name="class")
    usage_month: str
    description: str
    model: str
    pool: str
    start: str
    end: str
    """With `start`, the bounds of the use that the line is for."""
    quantity: str
    unit: str
    price: str
    amount: str
    reason: str | None = None


class UserHours(msgspec.Struct, rename="camel", frozen=True):
    """One user's part of the month's own GPU-hours."""

    team: str
    namespace: str
    user: str
    gpu_hours: str
    estimated_gpu_hours: str


class Invoice(msgspec.Struct, rename="camel", frozen=True, kw_only=True, omit_defaults=True):
    id: str
    month: str
    status: Literal["closed", "draft"]
    team: str | None = None
    """Set in one team's part of an invoice."""
    issuer: str
    currency: str
    digits: int
    """The currency's decimal places."""
    timezone: str
    start: str
    end: str
    closed: str | None = None
    digest: str | None = None
    """The SHA-256 of the stored document, which has every field but this one."""
    total: str
    lines: list[Line]
    users: list[UserHours]
    note: str
    rules: dict[str, Any] | None = None
    """The `billing` section in force. One team's part leaves it out, since it names all teams' members."""

    @property
    def teams(self) -> list[str]:
        return sorted({line.team for line in self.lines})

    def for_team(self, team: str) -> Self:
        known = {NONE, *self.teams, *(each["name"] for each in (self.rules or {}).get("teams", ()))}
        if team not in known:
            raise InvalidInputError(
                f"{self.month} has no team {team[:60]!r}: its teams are {', '.join(sorted(known))}"
            )
        lines = [line for line in self.lines if line.team == team]
        users = [each for each in self.users if each.team == team]
        total = add_up(lines, self.digits)
        return msgspec.structs.replace(self, team=team, total=total, lines=lines, users=users, rules=None)


def add_up(lines: Iterable[Line], digits: int) -> str:
    return rounded(sum((Fraction(line.amount) for line in lines), Fraction()), digits)


def rounded(value: Fraction, digits: int) -> str:
    """Write a number with this many decimal places. A half goes away from zero, so a refund mirrors its charge."""
    units = int(abs(value) * 10**digits + Fraction(1, 2))
    return f"{Decimal(f'{units if value > 0 else -units}e-{digits}'):f}"
