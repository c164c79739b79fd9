"""Small YAML or JSON files that people write by hand: the configuration and job specs."""

from pathlib import Path
from typing import Any, TypeVar

import msgspec
import yaml

from streams.errors import InvalidInputError

MAX_BYTES = 1024 * 1024
MAX_DEPTH = 64
MAX_NODES = 200_000

T = TypeVar("T")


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
    """Read the file as `shape`. Any fault raises an InvalidInputError that names the file and the line or key."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise InvalidInputError(f"it is larger than {MAX_BYTES // 1024} KiB")
        document = yaml.load(content, _StrictLoader)
        check_size(document)
        return msgspec.convert({} if document is None else document, shape)
    except OSError as error:
        raise InvalidInputError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeError:
        raise InvalidInputError(f"{path}: it holds text that is not valid Unicode") from None
    except RecursionError:
        raise InvalidInputError(f"{path}: it is nested more than {MAX_DEPTH} levels deep") from None
    except yaml.MarkedYAMLError as error:
        line = f" line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InvalidInputError(f"{path}{line}: {error.problem}") from None
    except (yaml.YAMLError, msgspec.ValidationError, ValueError) as error:
        raise InvalidInputError(f"{path}: {' '.join(str(error).split())}") from None
