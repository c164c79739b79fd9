"""Parses time ranges such as `lastmonth`, `7d` and `2026-03`."""

import re
from datetime import date, timedelta
from zoneinfo import ZoneInfo

from streams.errors import InvalidInputError
from streams.periods import Period, first_day, local_time, midnight, next_first_day
from streams.timestamps import HOUR, LATEST, parse_time

_CURRENT: dict[str, Period] = {"today": "daily", "week": "weekly", "month": "monthly"}
_PREVIOUS: dict[str, Period] = {"yesterday": "daily", "lastweek": "weekly", "lastmonth": "monthly"}


def parse_span(text: str, zone: ZoneInfo, now: int) -> tuple[int, int]:
    """Parse a range into its start and exclusive end. For an RFC 3339 time the two are equal."""
    if re.match(r"\d{4}-\d\d-\d\d[T ]", text):
        return parse_time(text), parse_time(text)
    try:
        if hours := re.fullmatch(r"([1-9][0-9]{0,4})h", text):
            return now - int(hours[1]) * HOUR, now
        first, after = _days(text, local_time(now, zone).date())
    except (ValueError, OverflowError):
        raise InvalidInputError(
            f"{text[:40]!r} is not a date such as 2026-03-01, a month such as 2026-03, an RFC 3339 time,"
            f" a length such as 12h, 7d or 4w, or one of {', '.join([*_CURRENT, *_PREVIOUS])}"
        ) from None
    # Dates beyond what can be stored are a common way of saying "no limit".
    start, end = (min(max(midnight(day, zone), 0), LATEST) for day in (first, after))
    return start, end


def _days(text: str, today: date) -> tuple[date, date]:
    if length := re.fullmatch(r"([1-9][0-9]{0,3})([dw])", text):
        after = today + timedelta(days=1)
        return after - timedelta(days=int(length[1]) * (7 if length[2] == "w" else 1)), after
    if period := _CURRENT.get(text):
        day = today
    elif period := _PREVIOUS.get(text):
        day = first_day(today, period) - timedelta(days=1)
    elif re.fullmatch(r"[0-9]{4}-[0-9]{2}", text):
        period, day = "monthly", date.fromisoformat(f"{text}-01")
    elif re.fullmatch(r"[0-9]{4}-[0-9]{2}-[0-9]{2}", text):
        period, day = "daily", date.fromisoformat(text)
    else:
        raise ValueError(text)
    day = min(max(day, date(1969, 1, 1)), date(2263, 1, 1))
    return first_day(day, period), next_first_day(day, period)
