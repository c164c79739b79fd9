"""Changes JSON at random: mostly within its types, so that it gets past the first check."""

import re
from copy import deepcopy
from functools import cache
from pathlib import Path

from msgspec import inspect

import streams.kube
from tests.support.builders import GPU

_INTEGERS = (0, 1, -1, 2, 7, 100, 65536, 2**31 - 1, -(2**31), 2**53, 2**63 - 1, -(2**63), 2**64, 10**400)
_NUMERALS = (
    *map(str, _INTEGERS),
    *("0.5", "-0.5", "1e-9", "1e999", "1e-999", "0." + "3" * 60, "9" * 5000, "NaN", "inf", "1/0", "1/3"),
    *(
        "٣",
        "²",
        "1_0",
        " 1",
        "+1",
        "0x10",
        "1m",
        "1n",
        "8Ei",
        "999999999999h",
        "0s",
        "-1h",
        "1,1",
        "0,-1,999",
    ),
)
_TIMES = (
    *("1970-01-01T00:00:00Z", "0001-01-01T00:00:00Z", "2261-12-31T23:59:59Z", "9999-12-31T23:59:59-23:59"),
    *("2026-03-02T07:59:59.999999999Z", "2026-03-03T08:00:00+14:00", "2026-03-02", "2026-02-30T08:00:00Z"),
)
_TEXTS = (
    *(
        "",
        " ",
        "/",
        "a/b/c",
        ",",
        "=",
        ":;",
        "\0",
        "\n\x1b[2J",
        "'\\\"{x:String}%s",
        "🙂",
        "\ud800",
        "x" * 100_000,
    ),
    *(
        "a",
        "n1",
        "ml",
        "default",
        "root",
        "gpus",
        "true",
        "null",
        "[]",
        "{}",
        "[{}]",
        '{"0":null}',
        "[" * 5000,
    ),
    *("Succeeded", "Failed", "Running", "Unknown", "Exists", "Gt", "NotIn", "Always", "Never", "preferred"),
)
_OTHERS = (None, True, 0.5, -1e308, [], {}, [None], [[]], {"": {}})
_NUMBER = re.compile(r"\d+(?:\.\d+)?")


def mutated(document, chance, shape=None):
    """A copy with a few changes. `shape`, a msgspec type, lets it add fields that the document lacks."""
    document = deepcopy(document)
    for _ in range(chance.choice((1, 1, 2, 3))):
        parent, key = chance.choice(list(_places(document)))
        action = chance.random()
        if shape and action < 0.45:
            _add_field(document, inspect.type_info(shape), chance)
        elif action < 0.52 and parent is not document:
            del parent[key]
        elif action < 0.6:
            parent[key] = deepcopy(chance.choice(chance.choice((_OTHERS, _INTEGERS, _TEXTS))))
        else:
            parent[key] = _like(parent[key], chance)
    return document


def with_numeral(document, chance):
    """A copy with one number changed, or one more label, annotation or resource: what a user can write."""
    document = deepcopy(document)
    metadata, containers = document["metadata"], document["spec"]["containers"]
    resources = containers[0].setdefault("resources", {})
    resources["requests"] = amounts = resources.setdefault("limits", {})
    entries = chance.choice((amounts, metadata["annotations"], metadata["annotations"], metadata["labels"]))
    key = chance.choice(chance.choice((list(entries) or _known_keys(), _known_keys())))
    entries[key] = chance.choice(_NUMERALS)
    return document


def garbled(content, chance):
    at = chance.randrange(len(content))
    patch = chance.choice((b"", b"\xff", b"\\ud800", b"\0", b'"', b"9" * 30, b"-", b"[" * 3000))
    return content[:at] + patch + content[at + chance.choice((0, 1, 20)) :]


def _places(value):
    keys = value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    for key in keys:
        yield value, key
        yield from _places(value[key])


def _like(value, chance):
    if isinstance(value, bool):
        return not value
    if isinstance(value, int | float):
        return chance.choice(_INTEGERS)
    if isinstance(value, list):
        return [deepcopy(each) for each in value * chance.choice((0, 2, 2, 300 if len(value) < 5 else 1))]
    if not isinstance(value, str):
        return value
    if re.match(r"\d{4}-\d\d-", value):
        return chance.choice(_TIMES)
    # Annotations hold numbers within JSON and other small languages.
    if (numbers := list(_NUMBER.finditer(value[:1000]))) and chance.random() < 0.8:
        found = chance.choice(numbers)
        return value[: found.start()] + chance.choice(_NUMERALS) + value[found.end() :]
    return _text(chance)


def _text(chance):
    return chance.choice(chance.choice((_TEXTS, _NUMERALS)))


def _add_field(value, shape, chance):
    """Follow the type down a random path, and return the value with something new at its end."""
    match shape:
        case inspect.UnionType():
            return _add_field(value, chance.choice(shape.types), chance)
        case inspect.StructType() if shape.fields:
            value = value if isinstance(value, dict) else {}
            (field,) = chance.choices(shape.fields, [_weight(each, value) for each in shape.fields])
            name = field.encode_name
            is_time = name.endswith(("Time", "Timestamp", "At"))
            value[name] = (
                chance.choice(_TIMES) if is_time else _add_field(value.get(name), field.type, chance)
            )
            return value
        case inspect.ListType():
            value = value if isinstance(value, list) and value else [None]
            index = chance.randrange(len(value))
            value[index] = _add_field(value[index], shape.item_type, chance)
            return value
        case inspect.DictType():
            value = value if isinstance(value, dict) else {}
            key = chance.choice(chance.choice((list(value) or _TEXTS, _known_keys(), _known_keys(), _TEXTS)))
            value[key] = _add_field(value.get(key), shape.value_type, chance)
            return value
        case inspect.IntType():
            return chance.choice(_INTEGERS)
        case inspect.StrType():
            return _text(chance)
        case inspect.BoolType():
            return not value
    return deepcopy(chance.choice(_OTHERS))


def _weight(field, present):
    return (
        4
        if field.encode_name in ("annotations", "labels", "containers")
        else 1 + (field.encode_name in present)
    )


@cache
def _known_keys():
    """The labels, annotations and resources that the readers name, so that a new one is fuzzed at once."""
    sources = "".join(path.read_text() for path in sorted(Path(streams.kube.__file__).parent.rglob("*.py")))
    qualified = re.findall(r'"([a-z][\w.-]+/[\w.-]+|gpu-[a-z-]+|ALIYUN_\w+)"', sources)
    common = [*(key for key in qualified if key.startswith("slotstream/")), "cpu", "memory", "pods", GPU]
    return sorted(set(qualified)) + common * 4
