"""Usage under the names and units of Determined's allocation API."""

import re
import zlib
from collections.abc import Generator
from contextlib import closing
from dataclasses import replace
from enum import IntEnum
from itertools import pairwise

import msgspec

from streams.answers.keys import KEYS, NONE
from streams.answers.query import ReportQuery
from streams.errors import InvalidInputError
from streams.periods import period_name
from streams.reports.pivot import Pivot
from streams.settings.billing import BillingSettings
from streams.timestamps import SECOND, format_time
from streams.warehouse.base import Row, Warehouse
from streams.warehouse.queries.selection import Selection
from streams.warehouse.queries.span import history_span
from streams.warehouse.queries.usage import allocated_time, allocation_rows

PERIOD_PREFIX = "RESOURCE_ALLOCATION_AGGREGATION_PERIOD_"


class ResourceAllocationAggregationPeriod(IntEnum):
    UNSPECIFIED = 0
    DAILY = 1
    MONTHLY = 2


class ResourceAllocationAggregationType(IntEnum):
    UNSPECIFIED = 0
    TOTAL = 1
    USER = 2
    LABEL = 3
    RESOURCE_POOL = 4
    """An addition: Determined has the breakdown, but no number for it."""


class ResourceAllocationRawEntry(msgspec.Struct, rename="camel", gc=False):
    kind: str = ""
    start_time: str | None = None
    end_time: str | None = None
    """The true ends; null while the allocation is open."""
    experiment_id: int = 0
    username: str = ""
    user_id: int = 0
    labels: list[str] = []
    seconds: float = 0
    """Elapsed within the window. Multiply by `slots` for slot-seconds."""
    slots: float = 0


class ResourceAllocationAggregatedEntry(msgspec.Struct, rename="camel"):
    """All figures are slot-seconds."""

    period_start: str = ""
    period: ResourceAllocationAggregationPeriod = ResourceAllocationAggregationPeriod.UNSPECIFIED
    seconds: float = 0
    by_username: dict[str, float] = {}
    by_experiment_label: dict[str, float] = {}
    by_resource_pool: dict[str, float] = {}

    def breakdown(self, by: ResourceAllocationAggregationType) -> dict[str, float]:
        types = ResourceAllocationAggregationType
        breakdowns = {
            types.TOTAL: {"total": self.seconds},
            types.USER: self.by_username,
            types.LABEL: self.by_experiment_label,
            types.RESOURCE_POOL: self.by_resource_pool,
        }
        if by not in breakdowns:
            raise InvalidInputError("choose a breakdown: TOTAL, USER, LABEL or RESOURCE_POOL")
        return breakdowns[by]


def _stable_number(*names: str) -> int:
    """Hash names to a number from 1 to 2**31 - 1. Hashes can collide, so it must not be used as a key."""
    return zlib.crc32("/".join(names).encode()) % (2**31 - 1) + 1


def experiment_id(row: Row) -> int:
    return _stable_number(row["cluster"], row["namespace"], row["job"])


def short_time(time: str | None) -> str | None:
    """Drop the `.000` that ClickHouse writes for a whole second."""
    return time and time.replace(".000Z", "Z")


def seconds_within(row: Row, after: int, before: int) -> float:
    """The seconds of an allocation that fall in `[after, before)`."""
    return float(max(0, min(row["until_ms"], before) - max(row["start_ms"], after)) / SECOND)


def window_rows(
    warehouse: Warehouse, after: int, before: int, cluster: str | None, columns: str
) -> Generator[Row, None, None]:
    """Yield the allocations that overlap `[after, before)`, with the common columns and `columns`."""
    if after < before:
        selection = Selection([after, before], ReportQuery(cluster=cluster).filter_values(KEYS))
        shared = "cluster, namespace, job, workload_kind, user, gpus, start_ms, until_ms, start_at, end_at"
        yield from allocation_rows(warehouse, selection, f"{shared}, {columns}")


def raw_entries(
    warehouse: Warehouse, after: int, before: int, cluster: str | None = None
) -> Generator[ResourceAllocationRawEntry, None, None]:
    """Yield an entry for each allocation in `[after, before)`, by start time. Equal entries are all kept."""
    with closing(window_rows(warehouse, after, before, cluster, "labels")) as rows:
        for row in rows:
            yield ResourceAllocationRawEntry(
                kind=row["workload_kind"],
                start_time=short_time(row["start_at"]),
                end_time=short_time(row["end_at"]),
                experiment_id=experiment_id(row),
                username=row["user"],
                user_id=_stable_number(row["user"]),
                labels=row["labels"],
                seconds=seconds_within(row, after, before),
                slots=row["gpus"],
            )


def aggregated_entries(
    warehouse: Warehouse,
    start_date: str,
    end_date: str,
    period: ResourceAllocationAggregationPeriod,
    cluster: str | None = None,
) -> list[ResourceAllocationAggregatedEntry]:
    """Build an entry for each UTC day or month of the history between the dates, both included."""
    query = _report_query(start_date, end_date, period, cluster)
    start, end = query.bounds()
    known = history_span(warehouse, cluster)
    calendar = query.calendar()
    assert start is not None and end is not None and calendar
    if known is None or (start := max(start, known[0])) >= (end := min(end, known[1])):
        return []
    query = replace(query, start=format_time(start), end=format_time(end), tz="UTC")
    pivot = Pivot(warehouse, BillingSettings(), query, KEYS, "total")
    entries = [
        ResourceAllocationAggregatedEntry(period_name(edge, calendar, query.zone()), period)
        for edge, _ in pairwise(pivot.edges)
    ]
    table = allocated_time(warehouse, Selection(pivot.edges, pivot.filters), ["user", "pool"])
    for number, user, pool, gpu_ms in zip(
        table["slice"], table["key_0"], table["key_1"], table["gpu_ms"], strict=True
    ):
        entry, seconds = entries[number], gpu_ms / SECOND
        entry.seconds += seconds
        for totals, key in (entry.by_username, user or NONE), (entry.by_resource_pool, pool or NONE):
            totals[key] = totals.get(key, 0) + seconds
    table = allocated_time(warehouse, Selection(pivot.edges, pivot.filters), ["label"])
    for number, label, gpu_ms in zip(table["slice"], table["key_0"], table["gpu_ms"], strict=True):
        if label:
            entries[number].by_experiment_label[label] = gpu_ms / SECOND
    for entry in entries:
        entry.by_username = dict(sorted(entry.by_username.items()))
        entry.by_experiment_label = dict(sorted(entry.by_experiment_label.items()))
        entry.by_resource_pool = dict(sorted(entry.by_resource_pool.items()))
    return entries


def _report_query(
    start: str, end: str, period: ResourceAllocationAggregationPeriod, cluster: str | None
) -> ReportQuery:
    periods = ResourceAllocationAggregationPeriod
    form = {periods.DAILY: "YYYY-MM-DD", periods.MONTHLY: "YYYY-MM"}.get(period)
    if form is None:
        raise InvalidInputError(f"the period must be {PERIOD_PREFIX}DAILY or {PERIOD_PREFIX}MONTHLY")
    for name, text in ("start", start), ("end", end):
        if not re.fullmatch(re.sub("[YMD]", "[0-9]", form), text):
            raise InvalidInputError(f"the {name} date {text[:40]!r} is not of the form {form}")
    return ReportQuery(start=start, end=end, period=period.name.lower(), cluster=cluster)
