"""Billing months, which are named like `2026-03`."""

import re
from datetime import date
from typing import NamedTuple

from streams.errors import InvalidInputError
from streams.periods import find_zone, midnight, period_name


class Month(NamedTuple):
    name: str
    start: int
    end: int
    """Exclusive."""


def check_month(text: str) -> str:
    """Return the month's name, and refuse text that is none."""
    if not re.fullmatch(r"(?:19[7-9][0-9]|2[01][0-9]{2})-(?:0[1-9]|1[0-2])", text):
        raise InvalidInputError(f"{text[:40]!r} is not a month such as 2026-03")
    return text


def shift(month: str, months: int) -> str:
    year, number = divmod(int(month[:4]) * 12 + int(month[5:]) - 1 + months, 12)
    return f"{year}-{number + 1:02}"


def month_start(month: str, timezone: str) -> int:
    return midnight(date.fromisoformat(f"{month}-01"), find_zone(timezone))


def month_of(instant: int, timezone: str) -> str:
    return period_name(instant, "monthly", find_zone(timezone))
