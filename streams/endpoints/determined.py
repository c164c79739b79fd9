"""Determined's five allocation routes, under its paths and in its formats."""

from streams.endpoints.base import endpoint
from streams.endpoints.reader import Reader
from streams.messages.base import Message
from streams.questions import determined as questions
from streams.questions.base import Body
from streams.questions.determined import Periods, Window
from streams.reports import (
    ResourceAllocationAggregatedEntry,
    ResourceAllocationRawEntry,
    aggregated_export,
    allocations_export,
    raw_export,
)

_RAW = "Allocations, with seconds in the window"
_AGGREGATED = "Slot-seconds by period"


class RawAnswer(Message):
    resource_entries: list[ResourceAllocationRawEntry]


class AggregatedEntry(ResourceAllocationAggregatedEntry):
    """On the wire, the period is written by name."""

    period: str = ""  # type: ignore[assignment]


class AggregatedAnswer(Message):
    resource_entries: list[AggregatedEntry]


@endpoint(questions.raw_json, _RAW, "scoped", RawAnswer)
def raw_json(reader: Reader, params: Window) -> Body:
    return raw_export(
        reader.warehouse, params.timestamp_after, params.timestamp_before, params.cluster, as_json=True
    )


@endpoint(questions.raw_csv, _RAW, "scoped")
def raw_csv(reader: Reader, params: Window) -> Body:
    return raw_export(reader.warehouse, params.timestamp_after, params.timestamp_before, params.cluster)


@endpoint(questions.allocations_csv, "Allocations, with slot-hours in the window", "scoped")
def allocations_csv(reader: Reader, params: Window) -> Body:
    return allocations_export(
        reader.warehouse, params.timestamp_after, params.timestamp_before, params.cluster
    )


@endpoint(questions.aggregated_json, _AGGREGATED, "scoped", AggregatedAnswer)
def aggregated_json(reader: Reader, params: Periods) -> Body:
    return aggregated_export(
        reader.warehouse, params.start_date, params.end_date, params.period, params.cluster, as_json=True
    )


@endpoint(questions.aggregated_csv, _AGGREGATED, "scoped")
def aggregated_csv(reader: Reader, params: Periods) -> Body:
    return aggregated_export(
        reader.warehouse, params.start_date, params.end_date, params.period, params.cluster
    )
