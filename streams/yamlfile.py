"""Small YAML or JSON files that people write by hand: the configuration and job specs."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import yaml

from streams.errors import InvalidInputError
from streams.validation import InvalidKeyError, KeyPath, convert

MAX_BYTES = 1024 * 1024
MAX_DEPTH = 64
MAX_NODES = 200_000

T = TypeVar("T")
# By a part of PyYAML's message.
_SYNTAX_FAULTS = {
    "character '\\t'": "it has a tab, where YAML takes only spaces",
    "character '`'": "it has a Markdown fence or a backtick: delete that, or put the value in quotes",
    "cannot start any token": "a value begins with a sign that YAML reserves: put the value in quotes",
    "mapping values are not allowed": "a key is out of place: check the indentation, and quote a value with a colon",
    "expected <block end>": "it does not line up with the part that begins on line {begun}: check the indentation",
    "could not find expected ':'": "the key on line {begun} lacks a colon and a space after it",
    "expected ',' or ']'": "the list that begins on line {begun} lacks a comma or its ]",
    "expected ',' or '}'": "the part that begins on line {begun} lacks a comma or its }}",
    "unexpected end of stream": "the quotes that open on line {begun} are never closed",
    "found another document": "a second document begins, but the file may hold only one",
    "expected alphabetic or numeric": "a value begins with * or &: put it in quotes",
}


class _StrictLoader(yaml.SafeLoader):
    """Refuses repeated keys, of which YAML would silently keep the last."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(None, None, f"the key {key.value!r} repeats", key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        try:
            return super().construct_object(node, deep)
        except UnicodeError:
            raise
        except ValueError as error:
            # As for a date that the calendar lacks.
            problem = f"{str(node.value)[:40]} cannot be read: {error}"
            raise yaml.MarkedYAMLError(None, None, problem, node.start_mark) from None

    def construct_scalar(self, node: Any) -> str:
        # JSON writes a character beyond the basic plane as two escapes, which YAML leaves apart.
        return str(super().construct_scalar(node)).encode("utf-16", "surrogatepass").decode("utf-16")


def check_size(document: Any) -> None:
    """Refuse a document that is too deep, or too large once its aliases are expanded."""
    level, nodes = [document], 0
    for _ in range(MAX_DEPTH):
        containers = [each for each in level if isinstance(each, dict | list)]
        nodes += sum(map(len, containers))
        if nodes > MAX_NODES:
            raise InvalidInputError(f"it holds more than {MAX_NODES:,} values")
        level = [
            child for each in containers for child in (each.values() if isinstance(each, dict) else each)
        ]
        if not level:
            return
    raise InvalidInputError(f"it is nested more than {MAX_DEPTH} levels deep")


def read_yaml(path: Path, shape: type[T]) -> T:
    """Read the file as `shape`. Any fault raises an InvalidInputError that names the file, the line and the key."""
    with parsed(path, read_bytes(path)) as document:
        return convert(document, shape)


def read_bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InvalidInputError(f"cannot read {path}: {error.strerror}") from None
    if len(content) > MAX_BYTES:
        raise InvalidInputError(f"{path}: it is larger than {MAX_BYTES // 1024} KiB")
    return content


@contextmanager
def parsed(path: Path, content: bytes) -> Iterator[Any]:
    """Yield the document in a file's content. A fault, also one that the block finds in it, is given its place."""
    try:
        document = yaml.load(content, _StrictLoader)
        check_size(document)
        yield {} if document is None else document
    except UnicodeError:
        raise InvalidInputError(f"{path}: it holds text that is not valid Unicode") from None
    except RecursionError:
        raise InvalidInputError(f"{path}: it is nested more than {MAX_DEPTH} levels deep") from None
    except yaml.reader.ReaderError as error:
        raise InvalidInputError(
            f"{path}: byte {error.position + 1:,} is not text: save the file as UTF-8"
        ) from None
    except yaml.MarkedYAMLError as error:
        raise InvalidInputError(f"{path}{_syntax_fault(error, content)}") from None
    except InvalidKeyError as error:
        raise InvalidInputError(f"{path}{_line_of(error.path, content)}: {error}") from None
    except (yaml.YAMLError, ValueError) as error:
        raise InvalidInputError(f"{path}: {' '.join(str(error).split())}") from None


def _syntax_fault(error: yaml.MarkedYAMLError, content: bytes) -> str:
    # Text pasted from a web page has these, and the parser stumbles only on a later line.
    if pasted := re.search(rb"(?m)(?::|^ *-?)\xc2\xa0", content):
        number = len(content[: pasted.end()].splitlines())
        return f" line {number}: it has a no-break space, as pasted text can: type a plain one"
    problem = error.problem or ""
    line = f" line {error.problem_mark.line + 1}" if error.problem_mark else ""
    begun = error.context_mark.line + 1 if error.context_mark else 0
    plain = next((words for part, words in _SYNTAX_FAULTS.items() if part in problem), None)
    return f"{line}: {plain.format(begun=begun) if plain else problem}"


def _line_of(path: KeyPath, content: bytes) -> str:
    node = yaml.compose(content, _StrictLoader)
    line = ""
    for part in path:
        places: list[tuple[yaml.Node, yaml.Node]] = []
        if isinstance(node, yaml.MappingNode):
            places = [(key, value) for key, value in node.value if key.value == part]
        elif isinstance(node, yaml.SequenceNode) and isinstance(part, int):
            places = [(each, each) for each in node.value[part : part + 1]]
        if not places:
            break
        [(start, node)] = places
        line = f" line {start.start_mark.line + 1}"
    return line
