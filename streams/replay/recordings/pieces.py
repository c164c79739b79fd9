"""What the JSON and YAML readers yield. Lists come apart, so that none is ever whole in memory."""

from typing import Any, NamedTuple

MAX_CHARACTERS = 8 * 1024 * 1024
TOO_LARGE = f"it is larger than {MAX_CHARACTERS // 1024 // 1024} MiB"
TOO_DEEP = "it is nested too deeply"


class Item(NamedTuple):
    """One of the `items` of the document that follows."""

    line: int
    value: Any
    head: dict[str, Any]
    """The fields of that document which came before its items."""


class Document(NamedTuple):
    line: int
    value: Any


class Broken(NamedTuple):
    line: int
    cause: str


Piece = Item | Document | Broken
