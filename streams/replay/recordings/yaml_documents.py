"""Reads YAML documents with PyYAML. Each has its own parser, so a broken one costs no other."""

import re
from collections.abc import Iterator
from itertools import groupby
from typing import Any

import yaml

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
from streams.yamlfile import check_size

_SEPARATOR = re.compile(r"(?:---|\.\.\.)(?=\s|$)|%YAML .*")


def yaml_documents(lines: Iterator[Line]) -> Iterator[Piece]:
    for first_line, document in groupby(_by_document(lines), key=lambda part: part[0]):
        yield from _Loader((text for _, text in document), first_line).pieces()


def _by_document(lines: Iterator[Line]) -> Iterator[tuple[int, str]]:
    """Pair each line's text with the number of its document's first line, and drop the separators."""
    first_line, previous = 1, 0
    for number, text in lines:
        if number != previous and (separator := _SEPARATOR.match(text)):
            first_line, text = number, text[separator.end() :]
        previous = number
        if text:
            yield first_line, text


class _Input:
    """The file object that libyaml reads. It refuses an object that is too large."""

    def __init__(self, texts: Iterator[str]) -> None:
        self._texts = texts
        self.size = 0

    def read(self, _size: int = -1) -> str:
        text = next(self._texts, "")
        self.size += len(text)
        if self.size > MAX_CHARACTERS:
            raise InvalidInputError(TOO_LARGE)
        return text


class _Loader(yaml.composer.Composer, yaml.CSafeLoader):
    """Parses in C, but composes in Python, which can stop after each item of a List."""

    def __init__(self, texts: Iterator[str], first_line: int) -> None:
        self._input = _Input(texts)
        yaml.CSafeLoader.__init__(self, self._input)
        self.anchors = {}
        self._first_line = self._line = first_line
        self._in_items = False

    def pieces(self) -> Iterator[Piece]:
        try:
            yield from self._document()
            return
        except RecursionError:
            cause = TOO_DEEP
        except UnicodeError:
            cause = NOT_TEXT
        except InvalidInputError as error:
            cause = str(error)
        except yaml.MarkedYAMLError as error:
            if mark := error.context_mark or error.problem_mark:
                self._line = self._first_line + mark.line
            cause = f"invalid YAML: {error.problem}"
        # PyYAML lets all of these escape for a value that does not suit its tag.
        except (yaml.YAMLError, ValueError, LookupError, TypeError) as error:
            cause = f"invalid YAML: {str(error).splitlines()[0]}"
        yield ParseFailure(self._line, cause + (LIST_SKIPPED if self._in_items else ""))

    def _document(self: Any) -> Iterator[Piece]:
        self.get_event()  # The start of the stream.
        if not self._accept(yaml.DocumentStartEvent):
            return
        line = self._mark_line()
        if self._accept(yaml.MappingStartEvent):
            fields: list[tuple[yaml.Node, yaml.Node]] = []
            while not self._accept(yaml.MappingEndEvent):
                key = self.compose_node(None, None)
                if key.value == "items" and self._accept(yaml.SequenceStartEvent):
                    yield from self._items(self._construct_fields(fields))
                    fields.append((key, yaml.SequenceNode(self.DEFAULT_SEQUENCE_TAG, [])))
                else:
                    fields.append((key, self.compose_node(None, None)))
            value = self._construct_fields(fields)
        else:
            value = self._construct(self.compose_node(None, None))
        self.get_event()  # The end of the document.
        self.get_event()  # Raises if anything but the end of the stream follows.
        if value is not None:
            yield Document(line, value)

    def _items(self: Any, head: dict[str, Any]) -> Iterator[Item]:
        self._in_items = True
        while not self._accept(yaml.SequenceEndEvent):
            self._input.size = 0
            yield Item(self._mark_line(), self._construct(self.compose_node(None, None)), head)
        self._in_items = False

    def _accept(self: Any, event: type[yaml.Event]) -> bool:
        return bool(self.check_event(event) and self.get_event())

    def _mark_line(self: Any) -> int:
        """Note and return the line on which the next value begins."""
        line: int = self._first_line + self.peek_event().start_mark.line
        self._line = line
        return line

    def _construct_fields(self, fields: list[tuple[yaml.Node, yaml.Node]]) -> Any:
        return self._construct(yaml.MappingNode(self.DEFAULT_MAPPING_TAG, list(fields)))

    def _construct(self, node: yaml.Node) -> Any:
        keys = [key.value for key, _ in node.value] if isinstance(node, yaml.MappingNode) else []
        if keys.count("kind") > 1 or keys.count("object") > 1:
            raise InvalidInputError("several objects run together; put `---` between them")
        value = self.construct_document(node)
        check_size(value)
        return value


# Times stay text, as they are in JSON.
_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)
