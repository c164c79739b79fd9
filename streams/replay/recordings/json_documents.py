"""JSON Lines, and JSON documents of any layout one after another."""

import json
import re
from collections.abc import Callable, Generator, Iterator
from typing import Any

import orjson

from streams.replay.recordings.pieces import (
    MAX_CHARACTERS,
    TOO_DEEP,
    TOO_LARGE,
    Broken,
    Document,
    Item,
    Piece,
)

# Files joined with `cat` carry byte order marks in the middle.
_BLANK = re.compile(r"[\s\ufeff]*")
_decode = json.JSONDecoder().raw_decode


class _MalformedError(Exception):
    pass


class JsonDocuments:
    """After a fault, reading goes on at the next line that is indented no deeper than the broken value."""

    def __init__(self, readline: Callable[[], str]) -> None:
        self._readline = readline
        self._text = ""
        self._at = 0
        self._start = 0
        """Where the current document or item begins. Text before it is dropped."""
        self._line = 1
        """The line of `_start`."""
        self._indent = 0

    def __iter__(self) -> Iterator[Piece]:
        while self._begin_value():
            if (value := self._whole_line()) is not None:
                yield Document(self._line, value)
                continue
            line, indent = self._line, self._indent
            try:
                yield Document(line, (yield from self._document()))
            except _MalformedError as error:
                yield Broken(self._line, str(error))
                self._skip_deeper_than(indent, closers="}]")

    def _whole_line(self) -> dict[str, Any] | None:
        """The common case, at full speed."""
        end = self._text.find("\n", self._at)
        if end < 0 or self._indent < 0:
            return None
        try:
            value = orjson.loads(self._text[self._at : end])
        except orjson.JSONDecodeError:
            return None
        if not isinstance(value, dict) or "items" in value:
            return None
        self._at = end
        return value

    def _document(self) -> Generator[Piece, None, dict[str, Any]]:
        if self._accept("["):
            yield from self._items({})
            return {"items": []}
        if not self._accept("{"):
            raise _MalformedError("it is not a JSON object")
        fields: dict[str, Any] = {}
        while not self._accept("}"):
            if (fields and not self._accept(",")) or self._peek() != '"':
                raise _MalformedError("invalid JSON: expecting a key or the end of the object")
            key = self._value()
            if not self._accept(":"):
                raise _MalformedError("invalid JSON: expecting ':'")
            if key == "items" and self._accept("["):
                yield from self._items(fields)
                fields[key] = []
            else:
                fields[key] = self._value()
        return fields

    def _items(self, head: dict[str, Any]) -> Iterator[Piece]:
        while not self._accept("]"):
            self._accept(",")
            if not self._begin_value():
                raise _MalformedError("the file ends in the middle of a list")
            try:
                yield Item(self._line, self._value(), head)
            except _MalformedError as error:
                if self._indent < 0:
                    raise _MalformedError(f"{error}; the rest of the list is skipped") from None
                yield Broken(self._line, str(error))
                self._skip_deeper_than(self._indent, closers="}")

    def _value(self) -> Any:
        self._peek()
        while True:
            try:
                value, self._at = _decode(self._text, self._at)
            except json.JSONDecodeError as error:
                # No token spans lines, so an error before the end of a whole line is final.
                unfinished = self._text.find("\n", error.pos) < 0
                if not (unfinished and self._read()):
                    raise _MalformedError(f"invalid JSON: {error.msg.removesuffix(' at')}") from None
            except RecursionError:
                raise _MalformedError(TOO_DEEP) from None
            except ValueError:
                raise _MalformedError("it holds a number that is too long") from None
            else:
                return value

    def _begin_value(self) -> bool:
        """Move the start to the next value. False at the end of the file."""
        while True:
            self._move_start(self._blank_end())
            if self._at < len(self._text):
                return True
            if not self._read():
                return False

    def _move_start(self, to: int) -> None:
        """Also notes how far the new start is indented: -1 if it does not begin its line."""
        newline = self._text.rfind("\n", self._start, to)
        passed = self._text[max(newline + 1, self._start) : to]
        if newline >= 0:
            self._line += self._text.count("\n", self._start, to)
            self._indent = 0
        if self._indent >= 0:
            self._indent = -1 if passed.strip(" \t\ufeff") else self._indent + len(passed)
        self._start = self._at = to

    def _skip_deeper_than(self, indent: int, closers: str) -> None:
        while True:
            while (newline := self._text.find("\n", self._start)) < 0:
                self._move_start(len(self._text))
                if not self._read():
                    return
            self._move_start(newline + 1)
            if not self._begin_value():
                return
            if self._indent <= max(indent, 0) and self._text[self._at] not in closers:
                return

    def _blank_end(self) -> int:
        blank = _BLANK.match(self._text, self._at)
        assert blank
        return blank.end()

    def _peek(self) -> str:
        while True:
            self._at = self._blank_end()
            if self._at < len(self._text) or not self._read():
                return self._text[self._at : self._at + 1]

    def _accept(self, token: str) -> bool:
        found = self._peek() == token
        self._at += found
        return found

    def _read(self) -> bool:
        """Add lines until the current value's text has doubled. False at the end of the file."""
        kept = self._text[self._start :]
        if len(kept) > MAX_CHARACTERS:
            raise _MalformedError(TOO_LARGE)
        lines = []
        wanted = min(len(kept) + 1, MAX_CHARACTERS + 1 - len(kept))
        while wanted > 0 and (line := self._readline()):
            lines.append(line)
            wanted -= len(line)
        self._text = "".join([kept, *lines])
        self._at -= self._start
        self._start = 0
        return bool(lines)
