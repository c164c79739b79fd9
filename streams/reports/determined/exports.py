"""The bodies that Determined's allocation routes answer with, in pieces.

Each function checks its arguments before it returns, and takes them as a request or a command line has them.
"""

from collections.abc import Generator, Iterable
from contextlib import closing
from itertools import islice
from typing import Any

import msgspec

from streams.csvtext import csv_chunks
from streams.errors import InvalidInputError
from streams.reports.determined.entries import (
    PERIOD_PREFIX,
    ResourceAllocationAggregationPeriod,
    ResourceAllocationAggregationType,
    ResourceAllocationRawEntry,
    aggregated_entries,
    experiment_id,
    raw_entries,
    seconds_within,
    short_time,
    window_rows,
)
from streams.timestamps import SECOND, parse_time
from streams.warehouse.base import Row, Warehouse

Body = Generator[str, None, None]

_RAW_HEADER = "experiment_id,kind,username,labels,slots,start_time,end_time,seconds"
_ALLOCATIONS_HEADER = (
    "allocation_id,task_type,username,workspace_name,experiment_id,slots,start_time,end_time,"
    "imagepulling_time,slot_hours,resource_pool"
)
_AGGREGATED_HEADER = "aggregation_type,aggregation_key,date,seconds"
_BREAKDOWNS = {
    "experiment_label": ResourceAllocationAggregationType.LABEL,
    "username": ResourceAllocationAggregationType.USER,
    "resource_pool": ResourceAllocationAggregationType.RESOURCE_POOL,
    "total": ResourceAllocationAggregationType.TOTAL,
}
_TASK_TYPES = {
    **dict.fromkeys(("PyTorchJob", "TFJob", "MPIJob", "TrainJob", "JobSet", "RayJob"), "TRIAL"),
    **dict.fromkeys(("Job", "CronJob"), "COMMAND"),
    "Notebook": "NOTEBOOK",
    "Tensorboard": "TENSORBOARD",
}


def raw_export(
    warehouse: Warehouse, after: str | None, before: str | None, cluster: str | None, as_json: bool = False
) -> Body:
    """Export each allocation with its seconds in the window, as CSV or JSON."""
    entries = raw_entries(warehouse, *_window(after, before), cluster)
    return _closing(
        entries, _json(entries) if as_json else csv_chunks(_RAW_HEADER.split(","), map(_raw_line, entries))
    )


def allocations_export(
    warehouse: Warehouse, after: str | None, before: str | None, cluster: str | None
) -> Body:
    """Export each allocation with its slot-hours in the window, as CSV."""
    window = _window(after, before)
    rows = window_rows(warehouse, *window, cluster, "uid, segment, running_ms, pool")
    lines = (_allocation_line(row, *window) for row in rows)
    return _closing(rows, csv_chunks(_ALLOCATIONS_HEADER.split(","), lines))


def aggregated_export(
    warehouse: Warehouse,
    start_date: str | None,
    end_date: str | None,
    period: str | None,
    cluster: str | None,
    as_json: bool = False,
) -> Body:
    """Export slot-seconds by day or month, as CSV or JSON.

    `period` is the enum's number, or its name with or without the prefix.
    """
    periods = ResourceAllocationAggregationPeriod
    word = (period or "").upper().removeprefix(PERIOD_PREFIX)
    chosen = next((each for each in periods if word in (each.name, str(each.value))), periods.UNSPECIFIED)
    entries = aggregated_entries(
        warehouse, _given(start_date, "start date"), _given(end_date, "end date"), chosen, cluster
    )
    if as_json:
        return _json(
            msgspec.to_builtins(entry) | {"period": PERIOD_PREFIX + chosen.name} for entry in entries
        )
    lines = (
        (name, key, entry.period_start, f"{seconds:.6f}")
        for entry in entries
        for name, breakdown in _BREAKDOWNS.items()
        for key, seconds in entry.breakdown(breakdown).items()
    )
    return csv_chunks(_AGGREGATED_HEADER.split(","), lines)


def _given(text: str | None, name: str) -> str:
    if not text:
        raise InvalidInputError(f"the {name} is missing")
    return text


def _window(after: str | None, before: str | None) -> tuple[int, int]:
    start, end = parse_time(_given(after, "start time")), parse_time(_given(before, "end time"))
    if start > end:
        raise InvalidInputError(f"the range is reversed: {after} is after {before}")
    return start, end


def _closing(source: Generator[Any, None, None], body: Body) -> Body:
    """Yield the body, and close its query also when the reader stops early."""
    with closing(source):
        yield from body


def _json(entries: Iterable[Any]) -> Body:
    remaining = iter(entries)
    opening = '{"resourceEntries":['
    separator = ""
    while batch := list(islice(remaining, 1000)):
        yield (separator or opening) + msgspec.json.encode(batch)[1:-1].decode()
        separator = ","
    yield ("" if separator else opening) + "]}\n"


def _raw_line(entry: ResourceAllocationRawEntry) -> tuple[Any, ...]:
    labels = ",".join([label.replace("\\", "\\\\").replace(",", "\\,") for label in entry.labels])
    return (
        entry.experiment_id,
        entry.kind,
        entry.username,
        labels,
        entry.slots,
        entry.start_time,
        entry.end_time,
        f"{entry.seconds:.6f}",
    )


def _allocation_line(row: Row, after: int, before: int) -> tuple[Any, ...]:
    pulling = max(0, (row["running_ms"] or 0) - row["start_ms"]) / SECOND
    slot_hours = seconds_within(row, after, before) * row["gpus"] / 3600
    return (
        f"{row['uid']}.{row['segment']}",
        _TASK_TYPES.get(row["workload_kind"], "GENERIC"),
        row["user"],
        row["namespace"],
        experiment_id(row),
        row["gpus"],
        short_time(row["start_at"]),
        short_time(row["end_at"]),
        *(f"{number:.6f}" if number else "0.0" for number in (pulling, slot_hours)),
        row["pool"],
    )
