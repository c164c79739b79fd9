"""What the JSON and YAML readers take and yield. A List is yielded item by item, to bound memory."""

from typing import Any, NamedTuple

MAX_CHARACTERS = 8 * 1024 * 1024
TOO_LARGE = f"it is larger than {MAX_CHARACTERS // 1024 // 1024} MiB"
TOO_DEEP = "it is nested too deeply"
NOT_TEXT = "it holds bytes that are not text; save the file as UTF-8"
LIST_SKIPPED = "; the rest of the list is skipped"


class Line(NamedTuple):
    """A line of a file. A very long one comes in several parts with the same number."""

    number: int
    text: str


class Item(NamedTuple):
    """One of the `items` of the Document that is yielded next."""

    line: int
    value: Any
    head: dict[str, Any]
    """The fields of that document which came before its items."""


class Document(NamedTuple):
    line: int
    value: Any


class ParseFailure(NamedTuple):
    """Yielded in place of a Document that cannot be parsed to its end."""

    line: int
    cause: str


Piece = Item | Document | ParseFailure
