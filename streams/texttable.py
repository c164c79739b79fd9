"""Tables as plain text."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

import msgspec

from streams.terminal import printable


def table_lines(
    headings: Sequence[str], rows: Iterable[Sequence[Any]], right: Collection[str] = ()
) -> Iterator[str]:
    """Lay out a table as kubectl does, never cut or wrapped. Numbers and columns in `right` align right."""
    from rich.cells import cell_len

    values = list(rows)
    to_right = [
        heading in right or any(type(row[index]) in (int, float) for row in values)
        for index, heading in enumerate(headings)
    ]
    cells = [[_cell(value) for value in row] for row in (headings, *values)]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        gaps = (" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True))
        padded = (
            gap + cell if is_right else cell + gap
            for cell, gap, is_right in zip(row, gaps, to_right, strict=True)
        )
        yield "  ".join(padded).rstrip()


def _cell(value: Any) -> str:
    if value is None:
        return "-"
    if isinstance(value, float):
        return f"{value:,.2f}"
    return printable(
        value
        if isinstance(value, str)
        else msgspec.json.format(msgspec.json.encode(value), indent=0).decode()
    )
