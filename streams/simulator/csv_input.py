"""Reads the CSV files of workloads and fleets, and parses their cells."""

import csv
import io
import json
import re
import unicodedata
from collections.abc import Callable, Collection, Iterator
from datetime import UTC, datetime
from fractions import Fraction
from functools import lru_cache
from pathlib import Path
from typing import TypeVar

from xopen import xopen

from streams.errors import InvalidInputError
from streams.kube.quantity import parse_quantity
from streams.settings.section import parse_duration
from streams.timestamps import DAY, LATEST, SECOND

MAX_BYTES = 256 * 2**20
_LONGEST_RUN = 3650 * DAY
_NUMBER = re.compile(r"([0-9]{1,18}\.?[0-9]{0,20}|\.[0-9]{1,20})([eE][+-]?[0-9]{1,2})?")
_CLOCK = re.compile(r"(?:([0-9]{1,4})-)?([0-9]{1,6}):([0-5][0-9]):([0-5][0-9])")
_DATE = re.compile(r"[0-9]{4}[-/][0-9]{2}[-/][0-9]{2}")
_GROUPED = re.compile(r"[1-9][0-9]{0,2}\.[0-9]{3}")

T = TypeVar("T")


class Row:
    """One line of a CSV file. Its errors name the line and the column."""

    def __init__(self, place: str, cells: dict[str, str]) -> None:
        self.place = place
        self._cells = cells

    def has(self, column: str) -> bool:
        return bool(self._cells.get(column))

    def text(self, column: str) -> str:
        return self._cells.get(column, "")

    def read(self, column: str, parse: Callable[[str], T]) -> T:
        try:
            if not self.has(column):
                raise InvalidInputError("it is empty")
            return parse(self._cells[column])
        except InvalidInputError as error:
            raise self.error(column, str(error)) from None

    def optional(self, column: str, parse: Callable[[str], T], default: T) -> T:
        return self.read(column, parse) if self.has(column) else default

    def error(self, column: str, message: str) -> InvalidInputError:
        return InvalidInputError(f"{self.place}, column {column}: {message}")


class CsvFile:
    """A CSV file with a heading. Column names are lower-cased, with `_` for a space or hyphen."""

    def __init__(self, path: Path) -> None:
        self._path = path
        text = unicodedata.normalize("NFC", _read_text(path))
        heading = text.lstrip().partition("\n")[0]
        self._reader = csv.reader(
            io.StringIO(text), delimiter=max(",;\t|", key=heading.count), skipinitialspace=True, strict=True
        )
        self._lines = self._filled_lines()
        self.columns = [re.sub(r"[ -]", "_", name.lower()) for name in next(self._lines, [])]
        self._heading = f"{path} line {self._reader.line_num}"
        if not self.columns:
            raise InvalidInputError(f"{path} is empty")

    def expect(self, required: Collection[str], optional: Collection[str] = ()) -> None:
        """Refuse a heading with unknown, repeated or missing columns."""
        for name in filter(None, self.columns):
            if name not in required and name not in optional:
                known = ", ".join((*required, *optional))
                raise InvalidInputError(f"{self._heading}: unknown column {name[:60]!r}; use {known}")
            if self.columns.count(name) > 1:
                raise InvalidInputError(f"{self._heading}: the column {name} repeats")
        for name in required:
            if name not in self.columns:
                raise InvalidInputError(f"{self._heading}: the column {name} is missing")

    def rows(self) -> Iterator[Row]:
        named = len(self.columns)
        while not self.columns[named - 1]:
            named -= 1
        unnamed = [index for index in range(named) if not self.columns[index]]
        number = -1
        for number, cells in enumerate(self._lines):
            place = f"{self._path} line {self._reader.line_num} (row {number})"
            if len(cells) < named or any(cells[named:]) or any(cells[index] for index in unnamed):
                headings = named - len(unnamed)
                raise InvalidInputError(f"{place}: it has {len(cells)} cells for {headings} named columns")
            yield Row(place, dict(zip(self.columns, cells, strict=False)))
        if number < 0:
            raise InvalidInputError(f"{self._path} has no rows below its heading")

    def _filled_lines(self) -> Iterator[list[str]]:
        try:
            for cells in self._reader:
                stripped = [cell.strip() for cell in cells]
                if any(stripped):
                    yield stripped
        except csv.Error as error:
            raise InvalidInputError(f"{self._path} line {self._reader.line_num}: {error}") from None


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


@lru_cache(maxsize=4096)
def parse_number(text: str) -> Fraction:
    if not _NUMBER.fullmatch(text):
        raise InvalidInputError(
            f"{text[:40]!r} is not a number such as 2 or 0.5, with no sign, unit or comma"
        )
    return Fraction(text)


def integer_parser(most: int, least: int = 0) -> Callable[[str], int]:
    """Make a parser of whole numbers from `least` to `most`."""

    def parse(text: str) -> int:
        value = -parse_number(text[1:]) if least < 0 and text.startswith("-") else parse_number(text)
        if value.denominator != 1 or _GROUPED.fullmatch(text) or not least <= value <= most:
            raise InvalidInputError(f"{text[:40]!r} is not a whole number from {least:,} to {most:,}")
        return value.numerator

    return parse


def parse_millicores(text: str) -> int:
    if text.endswith("m") and text[:-1].isdecimal():
        return integer_parser(10**9)(text[:-1])
    if parse_number(text) > 10**6:
        raise InvalidInputError(f"{text[:40]!r} is more than a million cores")
    return round(parse_number(text) * 1000)


def parse_memory(text: str) -> int:
    """Parse an amount with a unit into bytes. A bare number is refused, as it could be bytes, MiB or GiB."""
    quantity = re.fullmatch(r"([0-9.]{1,20}) ?([KMGT]i|[kMGT])B?|0", text)
    if quantity is None:
        raise InvalidInputError(f"{text[:40]!r} is not an amount with a unit, such as 512Mi, 16Gi or 2GB")
    size = round(parse_quantity(quantity[1] + quantity[2])) if quantity[1] else 0
    if size > 2**50:
        raise InvalidInputError(f"{text[:40]!r} is more than 1024Ti")
    return size


def parse_length(text: str) -> int:
    """Parse seconds, `1h30m` or Slurm's `[D-]HH:MM:SS` into milliseconds."""
    if _NUMBER.fullmatch(text):
        span = round(float(text) * SECOND)
    elif clock := _CLOCK.fullmatch(text):
        days, hours, minutes, seconds = (int(part or 0) for part in clock.groups())
        span = (((days * 24 + hours) * 60 + minutes) * 60 + seconds) * SECOND
    else:
        try:
            span = parse_duration(text)
        except InvalidInputError:
            raise InvalidInputError(
                f"{text[:40]!r} is not a length of time such as 90 (seconds), 1h30m, 2d or 01:30:00"
            ) from None
    if span > _LONGEST_RUN:
        raise InvalidInputError(f"{text[:40]!r} is longer than ten years")
    return span


def parse_instant(text: str) -> int:
    """Parse seconds or an ISO 8601 time into milliseconds. A time without an offset is in UTC."""
    try:
        if _NUMBER.fullmatch(text):
            seconds = float(text)
        elif _DATE.match(text):
            time = datetime.fromisoformat(text.removesuffix(" UTC").replace("/", "-"))
            seconds = (time if time.tzinfo else time.replace(tzinfo=UTC)).timestamp()
        else:
            raise ValueError(text)
    except ValueError:
        raise InvalidInputError(
            f"{text[:40]!r} is not a time such as 2026-03-01 09:00:00, nor a number of seconds"
        ) from None
    if not 0 <= seconds * SECOND < LATEST - 10 * _LONGEST_RUN:
        raise InvalidInputError(f"{text[:40]!r} is outside the years 1970 to 2161; numbers must be seconds")
    return round(seconds * SECOND)
