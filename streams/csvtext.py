"""Writes CSV that a spreadsheet will not run as formulas."""

import csv
import io
from collections.abc import Generator, Iterable, Sequence
from decimal import Decimal
from itertools import islice
from typing import Any

import msgspec

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")
_ROWS_PER_CHUNK = 1000
_encode = msgspec.json.Encoder().encode


def csv_chunks(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> Generator[str, None, None]:
    """Yield the CSV in chunks. Text that looks like a formula gets a leading `'`, and lists become JSON."""
    remaining = iter(rows)
    batch = [header, *islice(remaining, _ROWS_PER_CHUNK)]
    while batch:
        text = io.StringIO()
        writer = csv.writer(text, lineterminator="\n")
        # The writer quotes a carriage return only when that is part of its line ending.
        quoting_writer = csv.writer(text, lineterminator="\n", quoting=csv.QUOTE_ALL)
        for row in batch:
            cells = [_cell(value) for value in row]
            (quoting_writer if "\r" in "".join(cells) else writer).writerow(cells)
        yield text.getvalue()
        batch = list(islice(remaining, _ROWS_PER_CHUNK))


def _cell(value: Any) -> str:
    if isinstance(value, str):
        return f"'{value}" if value.startswith(_FORMULA_STARTS) else value
    if isinstance(value, Decimal):
        return f"{value:f}"
    return "" if value is None else _encode(value).decode()
