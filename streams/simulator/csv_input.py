"""Reads the CSV files of workloads and fleets."""

import csv
import io
import json
import re
import unicodedata
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import TypeVar

from xopen import xopen

from streams.errors import InvalidInputError

MAX_BYTES = 256 * 2**20
_HEADING_WITHIN = 20
_SEPARATORS = ",;\t|"
_UNDERLINE = re.compile(r"-+( -+)+\s*")
_GROUPED = re.compile(r"[1-9][0-9]{0,2}\.[0-9]{3}")
_TOTAL = re.compile(r"(sub|grand )?totals?:?", re.IGNORECASE)

T = TypeVar("T")


class Row:
    """One line of a CSV file. Its errors name the line and the column."""

    def __init__(self, place: str, cells: dict[str, str], *, points_may_group: bool) -> None:
        self.place = place
        self._points_may_group = points_may_group
        self._cells = cells

    @property
    def is_total(self) -> bool:
        return bool(_TOTAL.fullmatch(next(filter(None, self._cells.values()), "")))

    def __contains__(self, column: str) -> bool:
        return column in self._cells

    def has(self, column: str) -> bool:
        return bool(self._cells.get(column))

    def text(self, column: str) -> str:
        return self._cells.get(column, "")

    def read(self, column: str, parse: Callable[[str], T]) -> T:
        try:
            if not self.has(column):
                raise InvalidInputError("it is empty")
            text = self._cells[column]
            if self._points_may_group and _GROUPED.fullmatch(text):
                raise InvalidInputError(
                    f"{text!r} may mean {text.replace('.', '')}: save numbers without grouping"
                )
            return parse(text)
        except InvalidInputError as error:
            raise self.error(column, str(error)) from None

    def optional(self, column: str, parse: Callable[[str], T], default: T) -> T:
        return self.read(column, parse) if self.has(column) else default

    def error(self, column: str, message: str) -> InvalidInputError:
        return InvalidInputError(f"{self.place}, column {column}: {message}")


class CsvFile:
    """A table with a heading. Column names are lower-cased, with `_` for a space or hyphen."""

    def __init__(self, path: Path, known: Collection[str], renames: Mapping[str, str] | None = None) -> None:
        """The heading is the early line with the most `known` names. `renames` maps its names to ours."""
        self._path = path
        self._text = unicodedata.normalize("NFC", _read_text(path))
        renames = {column_name(theirs): ours for theirs, ours in (renames or {}).items()}
        top = list(islice(io.StringIO(self._text), _HEADING_WITHIN + 1))
        headings = [
            (number, layout, [column_name(cell) for cell in _split(line, layout)])
            for number, line in enumerate(top, 1)
            if line.strip(f"{_SEPARATORS} \n")
            for layout in [_layout(line, "".join(top[number : number + 1]))]
        ]
        if not headings:
            raise InvalidInputError(f"{path} is empty")
        self._above, self._layout, self.given = max(
            headings, key=lambda each: len({*known, *renames}.intersection(each[2]))
        )
        self._heading = f"{path} line {self._above}"
        if missing := renames.keys() - set(self.given):
            raise self.error(f"there is no column {min(missing)[:60]!r} to rename; {self._listed()}")
        self.columns = [
            renames.get(name, f"{name} (replaced)" if name in renames.values() else name)
            for name in self.given
        ]

    def error(self, message: str) -> InvalidInputError:
        return InvalidInputError(f"{self._heading}: {message}")

    def expect(
        self, required: Collection[str], optional: Collection[str] = (), remedy: str = ""
    ) -> list[str]:
        """Refuse a heading with repeated or missing columns, and return the columns that are not used."""
        for name in (*required, *optional):
            if self.columns.count(name) > 1:
                raise self.error(f"the column {name} repeats")
        for name in required:
            if name not in self.columns:
                raise self.error(f"the column {name} is missing; {self._listed()}{remedy.format(name)}")
        return [name for name in self.columns if name and name not in required and name not in optional]

    def rows(self, *, quoted: bool = True) -> Iterator[Row]:
        named = len(self.columns)
        while not self.columns[named - 1]:
            named -= 1
        number = -1
        for number, (line, cells) in enumerate(self._filled_lines(quoted=quoted)):
            place = f"{self._path} line {line} (row {number})"
            if len(cells) < named or any(cells[named:]):
                raise InvalidInputError(f"{place}: it has {len(cells)} cells for {named} columns")
            # Spreadsheets separate by semicolons where the comma is decimal.
            yield Row(
                place, dict(zip(self.columns, cells, strict=False)), points_may_group=self._layout == ";"
            )
        if number < 0:
            raise InvalidInputError(f"{self._path} has no rows below its heading")

    def _listed(self) -> str:
        return f"it has {', '.join(name[:40] for name in self.given[:40] if name)}"

    def _filled_lines(self, *, quoted: bool) -> Iterator[tuple[int, list[str]]]:
        layout, line = self._layout, self._above
        lines = islice(io.StringIO(self._text), line, None)
        if isinstance(layout, str):
            plain = not quoted and layout == "|" and '"|"' not in self._text
            quote = None if plain else '"'
            reader = csv.reader(lines, delimiter=layout, quotechar=quote, skipinitialspace=True, strict=True)
            numbered = ((line + reader.line_num, cells) for cells in reader)
        else:
            numbered = ((n, _split(text, layout)) for n, text in enumerate(lines, line + 1) if n > line + 1)
        try:
            for number, cells in numbered:
                stripped = [cell.strip() for cell in cells]
                if any(stripped):
                    yield number, stripped
        except csv.Error as error:
            raise InvalidInputError(f"{self._path} line {line + reader.line_num}: {error}") from None


def column_name(text: str) -> str:
    return re.sub(r"[\s-]+", "_", text.strip().lower())


def _layout(heading: str, below: str) -> str | Sequence[slice]:
    """Return a heading's separator, or the columns' places if each is underlined, as `sacct` does."""
    if _UNDERLINE.fullmatch(below):
        return [slice(*dashes.span()) for dashes in re.finditer("-+", below)]
    return max(_SEPARATORS, key=heading.count)


def _split(line: str, layout: str | Sequence[slice]) -> list[str]:
    if isinstance(layout, str):
        return next(csv.reader([line[: csv.field_size_limit()]], delimiter=layout, skipinitialspace=True))
    return [line[place] for place in layout]


def _read_text(path: Path) -> str:
    try:
        with path.open("rb") as raw, xopen(raw, "rb", threads=0) as file:
            content = file.read(MAX_BYTES + 1)
    except Exception as error:  # Each decompressor has errors of its own.
        raise InvalidInputError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from None
    if len(content) > MAX_BYTES:
        raise InvalidInputError(f"{path} is larger than {MAX_BYTES // 2**20} MiB")
    try:
        return io.TextIOWrapper(io.BytesIO(content), json.detect_encoding(content)).read()
    except UnicodeError:
        raise InvalidInputError(f"{path} is not text in UTF-8 or UTF-16: save it as CSV UTF-8") from None
