"""A report's query and its result."""

import time
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, cast, get_args
from zoneinfo import ZoneInfo

from streams.answers.keys import NONE
from streams.answers.ranges import parse_span
from streams.answers.warnings import NodeWarning
from streams.errors import InvalidInputError
from streams.periods import Period, find_zone

PERIODS = (*get_args(Period), "total")
MAX_KEYS = 6
MAX_FILTERS = 200


@dataclass(frozen=True, slots=True)
class ReportQuery:
    """A report's options, as the command line gives them. Each method parses one, or raises InvalidInputError."""

    start: str | None = None
    end: str | None = None
    """A date or month is included; an instant is not."""
    range: str | None = None
    """Both ends at once, such as `lastmonth`."""
    period: str = "total"
    by: Sequence[str] = ()
    tz: str | None = None
    """By default the billing zone."""
    filters: Sequence[str] = ()
    """Each is `KEY=VALUE`."""
    cluster: str | None = None
    max_rows: int = 1_000_000
    """A longer report is refused before it has been built."""

    def with_default_zone(self, name: str) -> Self:
        return replace(self, tz=name) if self.tz is None else self

    def zone(self) -> ZoneInfo:
        return find_zone("UTC" if self.tz is None else self.tz)

    def calendar(self) -> Period | None:
        """The calendar period, or None for `total`."""
        if self.period not in PERIODS:
            raise InvalidInputError(f"unknown period {self.period[:40]!r}: use {', '.join(PERIODS)}")
        return None if self.period == "total" else cast(Period, self.period)

    def bounds(self) -> tuple[int | None, int | None]:
        """The range's start and exclusive end, each None if not given."""
        if self.range is not None and (self.start, self.end) != (None, None):
            raise InvalidInputError("give either a range or its start and end, not both")
        first, last = (self.start, self.end) if self.range is None else (self.range, self.range)
        now = time.time_ns() // 10**6
        start = None if first is None else parse_span(first, self.zone(), now)[0]
        if last is None:
            return start, None
        last_start, end = parse_span(last, self.zone(), now)
        if start is not None and (start > end or start == end > last_start):
            raise InvalidInputError(f"the range is reversed: {first} is after {last}")
        return start, end

    def keys(self, allowed: Collection[str], default: str) -> list[str]:
        """The keys to group by."""
        keys = list(dict.fromkeys(key.strip() for listed in self.by for key in listed.split(","))) or [
            default
        ]
        if len(keys) > MAX_KEYS:
            raise InvalidInputError(f"a report takes at most {MAX_KEYS} keys")
        return [_checked_key(key, allowed) for key in keys]

    def filter_values(self, allowed: Collection[str]) -> dict[str, list[str]]:
        """The values that the filters accept, by key."""
        if len(self.filters) > MAX_FILTERS:
            raise InvalidInputError(f"a report takes at most {MAX_FILTERS} filters")
        filter_values = defaultdict(list)
        for text in self.filters:
            key, equals, value = _valid_text(text).partition("=")
            if not equals:
                raise InvalidInputError(f"the filter {text[:40]!r} is not KEY=VALUE, such as user=alice")
            filter_values[_checked_key(key, allowed)].append(value or NONE)
        if self.cluster:
            if "cluster" in filter_values:
                raise InvalidInputError("choose clusters either by name or by filter, not both")
            filter_values["cluster"] = [_valid_text(self.cluster)]
        return dict(filter_values)


def _valid_text(text: str) -> str:
    if len(text) > 1000 or text.encode(errors="replace").decode() != text:
        raise InvalidInputError(f"{text[:40]!r} is not valid text of at most 1,000 characters")
    return text


def _checked_key(key: str, allowed: Collection[str]) -> str:
    kind, _, name = _valid_text(key).partition(":")
    if (f"{kind}:NAME" if name else key) not in allowed:
        raise InvalidInputError(f"unknown key {key[:40]!r}: use {', '.join(allowed)}")
    return key


@dataclass(frozen=True, slots=True)
class Report:
    rows: list[dict[str, Any]]
    """In the order of their periods, and within one the largest first."""
    columns: list[str]
    """The fields of a row."""
    keys: list[str]
    start: int | None
    end: int | None
    """Exclusive. Both are None when there is no history to bound the report."""
    currency: str
    timezone: str
    """The zone of the dates and periods."""
    gaps: list[dict[str, Any]]
    """When, within the range, a cluster was not watched."""
    total: dict[str, float | None]
    """Each measure over the whole report, from the same reading as the rows. Empty if there are none."""
    warnings: list[NodeWarning]
    """Doubts about how the GPUs of nodes were counted within the range."""
