"""Reads JSON Lines with orjson, and longer or multi-line JSON documents with ijson."""

from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import ijson
import orjson

from streams.errors import InvalidInputError
from streams.replay.recordings.pieces import (
    LIST_SKIPPED,
    MAX_CHARACTERS,
    NOT_TEXT,
    TOO_DEEP,
    TOO_LARGE,
    Document,
    Item,
    Line,
    ParseFailure,
    Piece,
)

_MAX_DEPTH = 1000
_DEPTH_CHANGE = {"start_map": 1, "start_array": 1, "end_map": -1, "end_array": -1}


def json_documents(lines: Iterator[Line]) -> Iterator[Piece]:
    """Yield what the lines hold. After a broken document, go on at the next line that is not indented."""
    unread: deque[Line] = deque()

    def next_line() -> Line | None:
        return unread.popleft() if unread else next(lines, None)

    skipped = 0  # The last line that belongs to a broken document, while we look for its end.
    while line := next_line():
        text = line.text.strip()
        if skipped and (line.number <= skipped or line.text[:1] in " \t\n}]"):
            skipped = line.number
            continue
        skipped = 0
        if not text:
            continue
        if text[0] not in "{[":
            yield ParseFailure(line.number, "it is not a JSON object")
            skipped = line.number
        elif (value := _whole_line(text)) is not None:
            yield Document(line.number, {"items": value} if isinstance(value, list) else value)
        else:
            parser = _StreamingParser(line.number)
            try:
                yield from parser.parse(line, iter(next_line, None))
            except (ijson.JSONError, InvalidInputError, UnicodeError) as error:
                yield parser.failure(error)
                # A JSON line that was cut short swallows the next ones, which may be sound.
                unread.extendleft(reversed(parser.pending))
                skipped = parser.start


def _whole_line(text: str) -> Any:
    with suppress(orjson.JSONDecodeError):
        return orjson.loads(text)
    return None


class _StreamingParser:
    """Builds documents from ijson's events, and yields the items of a List as each one ends."""

    def __init__(self, line: int) -> None:
        self.start = line
        """The line on which the current document or item begins."""
        self.pending: list[Line] = []
        """The lines read since the last document or item ended."""
        self._pending_size = 0
        self._document_line = line
        self._document = self._item = ijson.ObjectBuilder()
        self._depth = 0
        self._items_depth = 0
        """The depth inside the array of items, or 0 outside it."""

    def parse(self, first: Line, rest: Iterator[Line]) -> Iterator[Piece]:
        """Read lines until one ends outside any document."""
        events = ijson.sendable_list()
        parser = ijson.basic_parse_coro(events, multiple_values=True, use_float=True)
        line: Line | None = first
        while line:
            self.pending.append(line)
            self._pending_size += len(line.text)
            if self._pending_size > MAX_CHARACTERS:
                raise InvalidInputError(TOO_LARGE)
            try:
                parser.send(line.text.encode())
            finally:
                # What came before an error in the same line is sound.
                for event, value in events:
                    if piece := self._add(event, value, line.number):
                        self.pending, self._pending_size = [], 0
                        yield piece
                events.clear()
            if not self._depth:
                return
            line = next(rest, None)
        what = "list" if self._items_depth else "document"
        self._items_depth = 0
        raise InvalidInputError(f"invalid JSON: the file ends in the middle of a {what}")

    def failure(self, error: Exception) -> ParseFailure:
        if isinstance(error, ijson.JSONError):
            message = error.args[0]
            text = message.decode(errors="replace") if isinstance(message, bytes) else str(message)
            cause = f"invalid JSON: {text.splitlines()[0].split(' error: ')[-1].rstrip('.')}"
        else:
            cause = NOT_TEXT if isinstance(error, UnicodeError) else str(error)
        return ParseFailure(self.start, cause + (LIST_SKIPPED if self._items_depth else ""))

    def _add(self, event: str, value: Any, line: int) -> Piece | None:
        """Apply one event, and return the item or document that it completes."""
        before = self._depth
        self._depth += _DEPTH_CHANGE.get(event, 0)
        if self._depth > _MAX_DEPTH:
            raise InvalidInputError(TOO_DEEP)
        if 0 < self._items_depth <= self._depth:
            if before == self._items_depth:
                self._item, self.start = ijson.ObjectBuilder(), line
            self._item.event(event, value)
            if self._depth > self._items_depth:
                return None
            return Item(self.start, self._item.value, self._document.value or {})
        if not before:
            self._document, self._document_line, self.start = ijson.ObjectBuilder(), line, line
        self._document.event(event, value)
        opens_items = event == "start_array" and (
            not before or (before == 1 and self._document.key == "items")
        )
        self._items_depth = self._depth if opens_items else 0
        if self._depth:
            return None
        return Document(self._document_line, {"items": []} if event == "end_array" else self._document.value)
