"""Determined's five allocation routes, under its paths and in its formats."""

from collections.abc import Generator
from typing import Annotated

from msgspec import Meta

from streams.api.reader import InCluster, Reader
from streams.api.routing import Route
from streams.messages.base import Message
from streams.reports import (
    ResourceAllocationAggregatedEntry,
    ResourceAllocationRawEntry,
    aggregated_export,
    allocations_export,
    raw_export,
)

Body = Generator[str, None, None]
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


def determined_routes(reader: Reader) -> list[Route]:
    warehouse = reader.warehouse

    def raw_json(asked: Window) -> Body:
        return raw_export(
            warehouse, asked.timestamp_after, asked.timestamp_before, asked.cluster, as_json=True
        )

    def raw_csv(asked: Window) -> Body:
        return raw_export(
            warehouse, asked.timestamp_after, asked.timestamp_before, asked.cluster, as_json=False
        )

    def allocations(asked: Window) -> Body:
        return allocations_export(warehouse, asked.timestamp_after, asked.timestamp_before, asked.cluster)

    def sums_json(asked: Periods) -> Body:
        return aggregated_export(
            warehouse, asked.start_date, asked.end_date, asked.period, asked.cluster, as_json=True
        )

    def sums_csv(asked: Periods) -> Body:
        return aggregated_export(
            warehouse, asked.start_date, asked.end_date, asked.period, asked.cluster, as_json=False
        )

    base = "/resources/allocation"
    return [
        reader.export(f"/api/v1{base}/raw", "Allocations, with seconds in the window", raw_json, RawAnswer),
        reader.export(f"{base}/raw", "Allocations, with seconds in the window", raw_csv),
        reader.export(f"{base}/allocations-csv", "Allocations, with slot-hours in the window", allocations),
        reader.export(f"/api/v1{base}/aggregated", "Slot-seconds by period", sums_json, AggregatedAnswer),
        reader.export(f"{base}/aggregated", "Slot-seconds by period", sums_csv),
    ]
