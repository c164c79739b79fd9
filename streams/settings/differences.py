"""Settings as plain values, and what differs between two versions of them."""

from collections.abc import Iterator
from typing import Any

import msgspec

from streams.settings.section import Section


def as_written(section: Section) -> dict[str, Any]:
    """Return a section in JSON's types, without the keys that have their defaults."""
    written: dict[str, Any] = msgspec.json.decode(
        msgspec.json.encode(_without_defaults(section), enc_hook=str)
    )
    return written


def describe_differences(before: dict[str, Any], after: dict[str, Any]) -> list[str]:
    """Return a line for each key that differs, such as `queues[vision].weight: 2 -> 3`."""
    old, new = dict(_leaves(before, "")), dict(_leaves(after, ""))
    lines = []
    for key in new | old:
        if key in old and key in new:
            lines += [f"{key}: {old[key]} -> {new[key]}"] if old[key] != new[key] else []
        elif value := new.get(key):
            lines.append(f"{key}: set to {value}")
        elif value := old.get(key):
            lines.append(f"{key}: no longer {value}")
        else:
            lines.append(f"{key}: {'added' if key in new else 'removed'}")
    return lines


def _without_defaults(value: Any) -> Any:
    if isinstance(value, Section):
        return {
            field.encode_name: _without_defaults(part)
            for field in msgspec.structs.fields(value)
            if (part := getattr(value, field.name)) != _default(field)
        }
    if isinstance(value, dict):
        return {key: _without_defaults(each) for key, each in value.items()}
    return [_without_defaults(each) for each in value] if isinstance(value, list | tuple) else value


def _default(field: msgspec.structs.FieldInfo) -> Any:
    return field.default if field.default_factory is msgspec.NODEFAULT else field.default_factory()


def _leaves(value: Any, key: str) -> Iterator[tuple[str, str]]:
    """Yield each key with its value as JSON. An entry that has a name is yielded too, with no value."""
    if isinstance(value, dict) and (value or not key):
        for name, each in value.items():
            yield from _leaves(each, f"{key}.{name}" if key else name)
    elif value and isinstance(value, list) and all(isinstance(each, dict) for each in value):
        for index, each in enumerate(value):
            entry = f"{key}[{each.get('name', index)}]"
            if "name" in each:
                yield entry, ""
            for name in (name for name in each if name != "name"):
                yield from _leaves(each[name], f"{entry}.{name}")
    else:
        yield key, msgspec.json.encode(value).decode()
