"""Determined's five allocation routes, under its paths and in its formats."""

from typing import Annotated

from msgspec import Meta

from streams.endpoints.base import Body, InCluster, endpoint
from streams.endpoints.reader import Reader
from streams.messages.base import Message
from streams.reports import (
    ResourceAllocationAggregatedEntry,
    ResourceAllocationRawEntry,
    aggregated_export,
    allocations_export,
    raw_export,
)

_BASE = "/resources/allocation"
_RAW = "Allocations, with seconds in the window"
_AGGREGATED = "Slot-seconds by period"
Date = Annotated[str, Meta(description="YYYY-MM-DD, or YYYY-MM for the monthly period; included")]


class Window(InCluster, kw_only=True):
    timestamp_after: Annotated[str, Meta(description="RFC 3339; included")]
    timestamp_before: Annotated[str, Meta(description="RFC 3339; not included")]


class Periods(InCluster, kw_only=True):
    start_date: Date
    end_date: Date
    period: Annotated[str, Meta(description="RESOURCE_ALLOCATION_AGGREGATION_PERIOD_DAILY or _MONTHLY")]


class RawAnswer(Message):
    resource_entries: list[ResourceAllocationRawEntry]


class AggregatedEntry(ResourceAllocationAggregatedEntry):
    """On the wire, the period is written by name."""

    period: str = ""  # type: ignore[assignment]


class AggregatedAnswer(Message):
    resource_entries: list[AggregatedEntry]


@endpoint(f"/api/v1{_BASE}/raw", _RAW, "scoped", "application/json", RawAnswer)
def raw_json(reader: Reader, params: Window) -> Body:
    return raw_export(
        reader.warehouse, params.timestamp_after, params.timestamp_before, params.cluster, as_json=True
    )


@endpoint(f"{_BASE}/raw", _RAW, "scoped", "text/csv")
def raw_csv(reader: Reader, params: Window) -> Body:
    return raw_export(reader.warehouse, params.timestamp_after, params.timestamp_before, params.cluster)


@endpoint(f"{_BASE}/allocations-csv", "Allocations, with slot-hours in the window", "scoped", "text/csv")
def allocations_csv(reader: Reader, params: Window) -> Body:
    return allocations_export(
        reader.warehouse, params.timestamp_after, params.timestamp_before, params.cluster
    )


@endpoint(f"/api/v1{_BASE}/aggregated", _AGGREGATED, "scoped", "application/json", AggregatedAnswer)
def aggregated_json(reader: Reader, params: Periods) -> Body:
    return aggregated_export(
        reader.warehouse, params.start_date, params.end_date, params.period, params.cluster, as_json=True
    )


@endpoint(f"{_BASE}/aggregated", _AGGREGATED, "scoped", "text/csv")
def aggregated_csv(reader: Reader, params: Periods) -> Body:
    return aggregated_export(
        reader.warehouse, params.start_date, params.end_date, params.period, params.cluster
    )
