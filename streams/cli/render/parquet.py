"""Rows as typed columns, for `-o parquet` and for DataFrames."""

import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import msgspec
import pyarrow
import pyarrow.parquet

from streams.timestamps import parse_time

_TIMES = frozenset(("time", "start", "end", "submitted", "started", "finished"))


def as_table(rows: Iterable[Mapping[str, Any]], columns: Sequence[str]) -> Any:
    """Return an Arrow table. Times become timestamps, and nested values JSON."""
    listed = list(rows)
    return pyarrow.table({name: _column(name, [row.get(name) for row in listed]) for name in columns})


def print_parquet(rows: Iterable[Mapping[str, Any]], columns: Sequence[str]) -> None:
    pyarrow.parquet.write_table(as_table(rows, columns), sys.stdout.buffer, compression="zstd")
    sys.stdout.buffer.flush()


def _column(name: str, values: list[Any]) -> Any:
    if name in _TIMES:
        return pyarrow.array([each and parse_time(each) for each in values], pyarrow.timestamp("ms", "UTC"))
    if all(each is None for each in values):
        # A column's type must not depend on whether one month had prices, or files could not be joined.
        is_amount = name.lower().endswith(("hours", "cost", "seconds", "gpus"))
        return pyarrow.array(values, pyarrow.float64() if is_amount else pyarrow.string())
    return pyarrow.array(
        [msgspec.json.encode(each).decode() if isinstance(each, dict) else each for each in values]
    )
