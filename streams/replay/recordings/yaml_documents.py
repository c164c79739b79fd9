"""YAML documents. The text is cut at `---` and between top-level `items`, so a fault costs one piece."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import yaml

from streams.errors import InvalidInputError
from streams.replay.recordings.pieces import (
    MAX_CHARACTERS,
    TOO_DEEP,
    TOO_LARGE,
    Broken,
    Document,
    Item,
    Piece,
)
from streams.yamlfile import check_size

_SEPARATOR = re.compile(r"(?:---|\.\.\.)(?=\s|$)|%YAML .*")
_ITEMS = re.compile(r"items:\s*(?:#.*)?$")
_ENTRY = re.compile(r" *-(?=\s)")
_MARGIN = re.compile(r"[^\s#]")


class _Loader(yaml.composer.Composer, yaml.CSafeLoader):
    """Composes in Python, so that anchors can pass from piece to piece. Times stay text."""

    def __init__(self, text: str, anchors: dict[Any, yaml.Node]) -> None:
        yaml.CSafeLoader.__init__(self, text)
        self.anchors = anchors

    def construct_document(self, node: yaml.Node) -> Any:
        keys = [key.value for key, _ in node.value] if isinstance(node, yaml.MappingNode) else []
        if keys.count("kind") > 1 or keys.count("object") > 1:
            raise InvalidInputError("several objects run together; put `---` between them")
        return super().construct_document(node)


_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)


@dataclass(slots=True)
class _Text:
    line: int
    parts: list[str] = field(default_factory=list)
    size: int = 0

    def add(self, part: str) -> None:
        self.size += len(part)
        if self.size <= MAX_CHARACTERS:
            self.parts.append(part)

    def parse(self, anchors: dict[Any, yaml.Node]) -> Document | Broken:
        if self.size > MAX_CHARACTERS:
            return Broken(self.line, TOO_LARGE)
        try:
            value = _Loader("".join(self.parts), anchors).get_single_data()
            check_size(value)
        except RecursionError:
            return Broken(self.line, TOO_DEEP)
        except yaml.MarkedYAMLError as error:
            mark = error.context_mark or error.problem_mark
            return Broken(self.line + (mark.line if mark else 0), f"invalid YAML: {error.problem}")
        except InvalidInputError as error:
            return Broken(self.line, str(error))
        # PyYAML lets all of these escape for a value that does not suit its tag.
        except (yaml.YAMLError, ValueError, LookupError, TypeError) as error:
            return Broken(self.line, f"invalid YAML: {str(error).splitlines()[0]}")
        return Document(self.line, value)


class _DocumentText:
    def __init__(self, line: int) -> None:
        self._body = _Text(line)
        self._anchors: dict[Any, yaml.Node] = {}
        self._head: dict[str, Any] = {}
        self._in_items = False
        self._dash = ""
        self._item: _Text | None = None

    def add(self, number: int, line: str) -> Iterator[Piece]:
        entry = _ENTRY.match(line) if self._in_items else None
        if entry and self._dash in ("", entry[0]):
            yield from self._end_item()
            self._dash, self._item = entry[0], _Text(number)
        elif _MARGIN.match(line):
            yield from self._end_item()
            self._in_items = bool(_ITEMS.match(line))
            if self._in_items and isinstance(head := self._body.parse(self._anchors), Document):
                self._head = head.value if isinstance(head.value, dict) else {}
        if not self._body.size and line.strip()[:1] in ("", "#"):
            self._body.line = number + 1
        else:
            self.extend(line)

    def extend(self, text: str) -> None:
        (self._item or self._body).add(text)

    def end(self) -> Iterator[Piece]:
        yield from self._end_item()
        piece = self._body.parse({})
        if isinstance(piece, Broken) or piece.value is not None:
            yield piece

    def _end_item(self) -> Iterator[Piece]:
        if self._item:
            piece, self._item = self._item.parse(self._anchors), None
            if isinstance(piece, Broken):
                yield piece
            else:
                yield from (Item(piece.line, value, self._head) for value in piece.value)


def yaml_documents(readline: Callable[[], str]) -> Iterator[Piece]:
    document = _DocumentText(1)
    number, continued = 0, False
    for line in iter(readline, ""):
        if continued:
            document.extend(line)
        else:
            number += 1
            text = line.lstrip("\ufeff")
            if separator := _SEPARATOR.match(text):
                yield from document.end()
                document, text = _DocumentText(number), text[separator.end() :]
            yield from document.add(number, text)
        continued = not line.endswith("\n")
    yield from document.end()
