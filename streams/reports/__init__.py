"""Reports on the history: periods, keys, prices and formats."""

from streams.answers.query import Report, ReportQuery
from streams.reports.capacity import capacity_report
from streams.reports.determined.entries import (
    ResourceAllocationAggregatedEntry,
    ResourceAllocationAggregationPeriod,
    ResourceAllocationAggregationType,
    ResourceAllocationRawEntry,
    aggregated_entries,
    raw_entries,
)
from streams.reports.determined.exports import aggregated_export, allocations_export, raw_export
from streams.reports.focus import focus_csv
from streams.reports.usage import usage_report
from streams.reports.waits import waits_report

__all__ = [
    "Report",
    "ReportQuery",
    "ResourceAllocationAggregatedEntry",
    "ResourceAllocationAggregationPeriod",
    "ResourceAllocationAggregationType",
    "ResourceAllocationRawEntry",
    "aggregated_entries",
    "aggregated_export",
    "allocations_export",
    "capacity_report",
    "focus_csv",
    "raw_entries",
    "raw_export",
    "usage_report",
    "waits_report",
]
