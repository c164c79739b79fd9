"""Determined's five allocation routes, under its paths and in its formats."""

from collections.abc import Generator
from typing import Annotated

from msgspec import Meta

from streams.api.route_builder import InCluster, RouteBuilder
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


def determined_routes(builder: RouteBuilder) -> list[Route]:
    warehouse = builder.warehouse

    def raw_json(params: Window) -> Body:
        return raw_export(
            warehouse, params.timestamp_after, params.timestamp_before, params.cluster, as_json=True
        )

    def raw_csv(params: Window) -> Body:
        return raw_export(
            warehouse, params.timestamp_after, params.timestamp_before, params.cluster, as_json=False
        )

    def allocations(params: Window) -> Body:
        return allocations_export(warehouse, params.timestamp_after, params.timestamp_before, params.cluster)

    def aggregated_json(params: Periods) -> Body:
        return aggregated_export(
            warehouse, params.start_date, params.end_date, params.period, params.cluster, as_json=True
        )

    def aggregated_csv(params: Periods) -> Body:
        return aggregated_export(
            warehouse, params.start_date, params.end_date, params.period, params.cluster, as_json=False
        )

    base = "/resources/allocation"
    return [
        builder.export(f"/api/v1{base}/raw", "Allocations, with seconds in the window", raw_json, RawAnswer),
        builder.export(f"{base}/raw", "Allocations, with seconds in the window", raw_csv),
        builder.export(f"{base}/allocations-csv", "Allocations, with slot-hours in the window", allocations),
        builder.export(
            f"/api/v1{base}/aggregated", "Slot-seconds by period", aggregated_json, AggregatedAnswer
        ),
        builder.export(f"{base}/aggregated", "Slot-seconds by period", aggregated_csv),
    ]
