"""Calendar periods in a time zone. A day may have 23 or 25 hours; weeks start on Monday."""

from collections.abc import Iterator
from datetime import date, datetime, time, timedelta
from typing import Literal
from zoneinfo import ZoneInfo

from streams.errors import InvalidInputError
from streams.timestamps import HOUR, MINUTE, SECOND

Period = Literal["hourly", "daily", "weekly", "monthly"]


def find_zone(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise InvalidInputError(f"{name[:60]!r} is not a time zone such as UTC or Europe/Berlin") from None


def local_time(instant: int, zone: ZoneInfo) -> datetime:
    return datetime.fromtimestamp(instant // SECOND, zone)


def midnight(day: date, zone: ZoneInfo) -> int:
    """The first instant of a day, also where a clock change skips or repeats its 00:00."""
    return int(datetime.combine(day, time(), zone).timestamp()) * SECOND


def first_day(day: date, period: Period) -> date:
    """The first day of the period that contains `day`."""
    if period == "weekly":
        return day - timedelta(days=day.weekday())
    return day.replace(day=1) if period == "monthly" else day


def next_first_day(day: date, period: Period) -> date:
    """The first day of the period after the one that contains `day`."""
    stride = {"weekly": 7, "monthly": 31}.get(period, 1)
    return first_day(first_day(day, period) + timedelta(days=stride), period)


def period_start(instant: int, period: Period, zone: ZoneInfo) -> int:
    """The first instant of the period that contains `instant`."""
    local = local_time(instant, zone)
    if period == "hourly":
        return instant - instant % SECOND - local.minute * MINUTE - local.second * SECOND
    return midnight(first_day(local.date(), period), zone)


def period_starts(instant: int, period: Period, zone: ZoneInfo) -> Iterator[int]:
    """Yield, without end, the starts of the periods after the one that contains `instant`."""
    start = period_start(instant, period, zone)
    day = local_time(instant, zone).date()
    while True:
        if period == "hourly":
            # A clock change of half an hour makes one hour longer.
            start += HOUR
            start += -(start - period_start(start, period, zone)) % HOUR
        else:
            day = next_first_day(day, period)
            start = midnight(day, zone)
        if start > instant:
            yield (instant := start)


def period_name(instant: int, period: Period, zone: ZoneInfo) -> str:
    """Name the period that contains `instant`, such as `2026-W14`.

    An hour carries its UTC offset, because one hour occurs twice when the clocks go back.
    """
    local = local_time(instant, zone)
    if period == "hourly":
        return local.replace(minute=0, second=0).isoformat().replace("+00:00", "Z")
    return local.strftime({"daily": "%Y-%m-%d", "weekly": "%G-W%V", "monthly": "%Y-%m"}[period])
