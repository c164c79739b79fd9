"""Determined's five allocation routes, under its paths and in its formats."""

from typing import Annotated

from msgspec import Meta

from streams.questions.base import Export, InCluster

_BASE = "/resources/allocation"
Date = Annotated[str, Meta(description="YYYY-MM-DD, or YYYY-MM for the monthly period; included")]


class Window(InCluster, kw_only=True):
    timestamp_after: Annotated[str, Meta(description="RFC 3339; included")]
    timestamp_before: Annotated[str, Meta(description="RFC 3339; not included")]


class Periods(InCluster, kw_only=True):
    start_date: Date
    end_date: Date
    period: Annotated[str, Meta(description="RESOURCE_ALLOCATION_AGGREGATION_PERIOD_DAILY or _MONTHLY")]


raw_json = Export("determined", f"/api/v1{_BASE}/raw", Window, "application/json")
raw_csv = Export("determined", f"{_BASE}/raw", Window, "text/csv")
allocations_csv = Export("determined", f"{_BASE}/allocations-csv", Window, "text/csv")
aggregated_json = Export("determined", f"/api/v1{_BASE}/aggregated", Periods, "application/json")
aggregated_csv = Export("determined", f"{_BASE}/aggregated", Periods, "text/csv")
