"""Checks what a person wrote against a type, and says in plain words which key is wrong and what would be right."""

import dataclasses
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from datetime import date
from difflib import get_close_matches
from types import UnionType
from typing import Annotated, Any, NamedTuple, TypeVar, Union, get_args, get_origin, get_type_hints

import msgspec
from msgspec import inspect

from streams.errors import InvalidInputError

T = TypeVar("T")
KeyPath = tuple[str | int, ...]
"""Keys and list indexes, from the top of a document."""

_QUOTED_CHARACTERS = 60
_PLAIN: dict[type, str] = {
    inspect.BoolType: "true or false",
    inspect.DateType: "a date such as 2026-03-01",
    inspect.DictType: "keys with values",
    inspect.StructType: "keys with values",
    inspect.DataclassType: "keys with values",
}


class InvalidKeyError(InvalidInputError):
    """A fault at one key of a document."""

    def __init__(self, path: KeyPath, fault: str) -> None:
        super().__init__(f"{spell(path) or 'it'}{fault}" if path or fault[0] != ":" else fault[2:])
        self.path = path


class _Field(NamedTuple):
    shape: Any
    required: bool


def convert(document: Any, shape: type[T], at: KeyPath = ()) -> T:
    """Return the document as `shape`, or raise an InvalidKeyError. `at` is its place in a larger document."""
    try:
        return msgspec.convert(document, shape)
    except msgspec.ValidationError as error:
        raise _locate(document, shape, at, error, shape) from None


def spell(path: KeyPath) -> str:
    """Write a path as `scheduling.queues[0].weight`."""
    parts = (f"[{each}]" if isinstance(each, int) else f".{each[:_QUOTED_CHARACTERS]}" for each in path)
    return "".join(parts).removeprefix(".")


def closest(word: str, known: Collection[str]) -> str | None:
    """Return the known word that was probably meant, whatever its case and separators."""
    by_letters = {_letters(each): each for each in known}
    letters = _letters(word[:200])
    longer = [each for each in by_letters if len(letters) >= 3 and each.startswith(letters)]
    close = get_close_matches(letters, by_letters, 1, 0.7) or longer
    return by_letters[close[0]] if close else None


def _letters(word: str) -> str:
    return "".join(filter(str.isalnum, word.lower()))


def _locate(value: Any, shape: Any, path: KeyPath, error: Exception, root: Any) -> InvalidKeyError:
    """Descend to the fault. msgspec's own message hides the keys of mappings, and speaks of Python's types."""
    container = _container_for(value, shape)
    fields = _fields(container)
    if fields is not None and (fault := _key_fault(value, container, fields, path, root)):
        return fault
    for key, child, child_shape in _children(value, container, fields):
        if fields is None and isinstance(value, Mapping) and not isinstance(key, str):
            return InvalidKeyError(path, f" has {_found(key)} as a key, which must be text: put it in quotes")
        try:
            msgspec.convert(child, child_shape)
        except msgspec.ValidationError as inner:
            return _locate(child, child_shape, (*path, key), inner, root)
    if fields is not None:
        # Each key is right by itself, so the type's own check has refused them together.
        return InvalidKeyError(path, f": {error.__cause__ or error}")
    expected = _expected(inspect.type_info(shape))
    return InvalidKeyError(path, f" is {_found(value)}, but must be {expected}{_remedy(value, shape)}")


def _key_fault(
    value: Mapping[Any, Any], section: Any, fields: dict[str, _Field], path: KeyPath, root: Any
) -> InvalidKeyError | None:
    is_strict = hasattr(section, "__struct_config__") and section.__struct_config__.forbid_unknown_fields
    for key in value:
        if key not in fields and (is_strict or not isinstance(key, str)):
            word = str(key)
            homes = [home for home, names in _sections(root, (), ()) if word in names]
            homes = [home for home in homes if len(home) == min(map(len, homes))]
            if meant := closest(word, fields):
                hint = f"did you mean {meant}?"
            elif len(homes) == 1:
                hint = f"it belongs under {'.'.join(homes[0])}" if homes[0] else "it belongs at the top"
            else:
                hint = f"the keys here are {', '.join(fields)}" if fields else "none is taken here"
            return InvalidKeyError(
                (*path, "<URL>" if "://" in word else word), f" is not a known key: {hint}"
            )
    for name, field in fields.items():
        if field.required and name not in value:
            return InvalidKeyError(
                path, f" lacks {name}, which must be {_expected(inspect.type_info(field.shape))}"
            )
    return None


def _options(shape: Any) -> Iterator[Any]:
    """Yield the types that a union or an annotated type stands for."""
    if get_origin(shape) is Annotated:
        yield from _options(get_args(shape)[0])
    elif get_origin(shape) in (Union, UnionType):
        for each in get_args(shape):
            yield from _options(each)
    else:
        yield shape


def _container_for(value: Any, shape: Any) -> Any:
    """Return the option of `shape` that holds values in the way that `value` does, if there is one."""
    for option in _options(shape):
        if isinstance(value, Mapping) and (get_origin(option) is dict or _fields(option) is not None):
            return option
        if isinstance(value, list | tuple) and get_origin(option) in (list, tuple):
            return option
    return None


def _fields(shape: Any) -> dict[str, _Field] | None:
    if hasattr(shape, "__struct_fields__"):
        return {each.encode_name: _Field(each.type, each.required) for each in msgspec.structs.fields(shape)}
    if dataclasses.is_dataclass(shape):
        hints, unset = get_type_hints(shape, include_extras=True), dataclasses.MISSING
        return {
            each.name: _Field(hints[each.name], each.default is unset and each.default_factory is unset)
            for each in dataclasses.fields(shape)
        }
    return None


def _children(value: Any, container: Any, fields: dict[str, _Field] | None) -> list[tuple[Any, Any, Any]]:
    """Return the key, value and type of each part."""
    if fields is not None:
        return [(key, child, fields[key].shape) for key, child in value.items() if key in fields]
    if container is None:
        return []
    if isinstance(value, Mapping):
        return [(key, child, get_args(container)[1]) for key, child in value.items()]
    shapes = [each for each in get_args(container) if each is not Ellipsis]
    return [(index, child, shapes[min(index, len(shapes) - 1)]) for index, child in enumerate(value)]


def _sections(
    shape: Any, path: tuple[str, ...], above: tuple[Any, ...]
) -> Iterator[tuple[tuple[str, ...], Collection[str]]]:
    """Yield the place and the keys of each section within a type."""
    for option in _options(shape):
        if (fields := _fields(option)) is None:
            for each in get_args(option) if get_origin(option) in (dict, list, tuple) else ():
                yield from _sections(each, path, above)
        elif option not in above:
            yield path, fields
            for name, field in fields.items():
                yield from _sections(field.shape, (*path, name), (*above, option))


def _found(value: Any) -> str:
    match value:
        case None | "":
            return "empty"
        case bool():
            return str(value).lower()
        case int() | float():
            return f"the number {str(value)[:_QUOTED_CHARACTERS]}"
        case str():
            # A URL may be a secret, and this message is logged.
            return "a URL" if "://" in value else repr(value[:_QUOTED_CHARACTERS])
        case date():
            return f"the {'date' if type(value) is date else 'time'} {value}"
        case Mapping():
            return "keys with values"
        case list() | tuple():
            return f"a list of {len(value):,}"
    return "of a type that only YAML has"


def _expected(kind: inspect.Type) -> str:
    match kind:
        case inspect.Metadata():
            return (kind.extra_json_schema or {}).get("description") or _expected(kind.type)
        case inspect.UnionType():
            kinds = [each for each in kind.types if not isinstance(each, inspect.NoneType)]
            if any(isinstance(each, inspect.FloatType) for each in kinds):
                kinds = [each for each in kinds if not isinstance(each, inspect.IntType)]
            return ", or ".join(map(_expected, kinds))
        case inspect.LiteralType():
            return f"{'one of ' * (len(kind.values) > 1)}{', '.join(map(str, kind.values))}"
        case inspect.IntType() | inspect.FloatType():
            return f"a {'whole ' * isinstance(kind, inspect.IntType)}number{_bounds(kind)}"
        case inspect.StrType():
            matching = f" that matches {kind.pattern}" if kind.pattern else ""
            return f"text{_length(kind.min_length, kind.max_length, 'characters')}{matching}"
        case inspect.ListType() | inspect.VarTupleType():
            return f"a list{_length(kind.min_length, kind.max_length, 'entries')}"
        case inspect.TupleType():
            return f"a list of {len(kind.item_types)}"
    return _PLAIN.get(type(kind), "of another type")


def _bounds(kind: inspect.IntType | inspect.FloatType) -> str:
    if kind.ge is not None and kind.le is not None:
        return f" from {kind.ge:,.12g} to {kind.le:,.12g}"
    named = (("of at least", kind.ge), ("above", kind.gt), ("up to", kind.le), ("below", kind.lt))
    return " and".join(f" {words} {bound:,.12g}" for words, bound in named if bound is not None)


def _length(least: int | None, most: int | None, unit: str) -> str:
    if most is not None:
        return f" of {least} to {most:,} {unit}" if least else f" of at most {most:,} {unit}"
    return " that is not empty" if least == 1 else f" of at least {least} {unit}" if least else ""


def _remedy(value: Any, shape: Any) -> str:
    """Suggest a small change, if the value would then be right."""
    tries: list[tuple[Any, str]] = []
    if isinstance(value, str):
        words = [each for option in _options(shape) for each in get_args(option) if isinstance(each, str)]
        if meant := closest(value, words):
            return f": did you mean {meant}?"
        with suppress(ValueError, RecursionError, msgspec.DecodeError):
            tries.append((msgspec.json.decode(value), ": write it without quotes"))
    elif isinstance(value, int | float | date):
        tries.append((str(value), ": put it in quotes"))
    if value is None:
        return ": give it a value, or leave the key out"
    tries.append(([value], ": put it in square brackets, or begin it with a dash"))
    for changed, remedy in tries:
        with suppress(msgspec.ValidationError):
            msgspec.convert(changed, shape)
            return remedy
    return ""
