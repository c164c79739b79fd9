"""Kubernetes' quantities and semantic versions for CEL. The library has no custom values, so they are tagged bytes."""

import re
from collections.abc import Callable
from typing import Any

from streams.errors import InvalidInputError
from streams.kube.quantity import parse_quantity

NANO = 10**9
_NUMBER = r"(0|[1-9][0-9]*)"
_SEMVER = re.compile(rf"{_NUMBER}\.{_NUMBER}\.{_NUMBER}(?:-([0-9A-Za-z.-]+))?(?:\+[0-9A-Za-z.-]+)?")
_LOOSE_SEMVER = re.compile(r"v?([0-9]+)(?:\.([0-9]+))?(?:\.([0-9]+)([-+].*)?)?")
_NO_OVERLOAD = "no such overload"


def billionths(text: str | int | float) -> int:
    return int(parse_quantity(text) * NANO)


def quantity(text: str | int | float) -> bytes:
    return b"q%d" % billionths(text)


def semver(text: str, normalize: bool = False) -> bytes:
    if normalize and (loose := _LOOSE_SEMVER.fullmatch(text)):
        text = ".".join(str(int(part or 0)) for part in loose.groups()[:3]) + (loose[4] or "")
    if not _SEMVER.fullmatch(text):
        raise InvalidInputError(f"{text[:64]!r} is not a semantic version")
    return b"v" + text.partition("+")[0].encode()


def _amount(value: bytes | int) -> int:
    if isinstance(value, int):
        return value * NANO
    if not value.startswith(b"q"):
        raise InvalidInputError(_NO_OVERLOAD)
    return int(value[1:])


def _precedence(value: bytes) -> tuple[Any, ...]:
    match = _SEMVER.fullmatch(value[1:].decode()) if value.startswith(b"v") else None
    if match is None:
        raise InvalidInputError(_NO_OVERLOAD)
    parts = match[4].split(".") if match[4] else []
    prerelease = [(0, int(part)) if part.isdecimal() else (1, part) for part in parts]
    return int(match[1]), int(match[2]), int(match[3]), not parts, prerelease


def _compare(one: bytes, other: bytes) -> int:
    read: Callable[[bytes], Any] = _amount if one.startswith(b"q") else _precedence
    return int(read(one) > read(other)) - int(read(one) < read(other))


def _is_integer(value: bytes) -> bool:
    return _amount(value) % NANO == 0 and abs(_amount(value) // NANO) < 2**63


def _as_integer(value: bytes) -> int:
    if not _is_integer(value):
        raise InvalidInputError("cannot convert value to integer")
    return _amount(value) // NANO


def _accepts(read: Callable[..., bytes]) -> Callable[..., bool]:
    def accepts(*arguments: Any) -> bool:
        try:
            return bool(read(*arguments))
        except InvalidInputError:
            return False

    return accepts


def _untagged(value: Any) -> Any:
    if isinstance(value, bytes | bytearray):
        raise InvalidInputError(f"{_NO_OVERLOAD}: a quantity or a version is compared with a plain value")
    return value


# Each has a name, the types of its parameters and of its result, and its body. A dot marks a method.
FUNCTIONS: tuple[tuple[str, str, str, Callable[..., Any]], ...] = (
    ("quantity", "STRING", "BYTES", quantity),
    ("isQuantity", "STRING", "BOOL", _accepts(quantity)),
    ("sign", "BYTES", "INT", lambda value: _compare(value, b"q0")),
    ("semver", "STRING", "BYTES", semver),
    ("semver", "STRING BOOL", "BYTES", semver),
    ("isSemver", "STRING", "BOOL", _accepts(semver)),
    ("isSemver", "STRING BOOL", "BOOL", _accepts(semver)),
    # The library matches no argument to a parameter of the type DYN.
    *(("untagged", kind, kind, _untagged) for kind in ("STRING", "INT", "BOOL", "BYTES")),
    (".compareTo", "BYTES BYTES", "INT", _compare),
    (".isGreaterThan", "BYTES BYTES", "BOOL", lambda one, other: _compare(one, other) > 0),
    (".isLessThan", "BYTES BYTES", "BOOL", lambda one, other: _compare(one, other) < 0),
    *(
        (name, f"BYTES {kind}", "BYTES", lambda a, b, sign=sign: b"q%d" % (_amount(a) + sign * _amount(b)))
        for name, sign in ((".add", 1), (".sub", -1))
        for kind in ("BYTES", "INT")
    ),
    (".isInteger", "BYTES", "BOOL", _is_integer),
    (".asInteger", "BYTES", "INT", _as_integer),
    (".asApproximateFloat", "BYTES", "DOUBLE", lambda value: _amount(value) / NANO),
    (".major", "BYTES", "INT", lambda value: _precedence(value)[0]),
    (".minor", "BYTES", "INT", lambda value: _precedence(value)[1]),
    (".patch", "BYTES", "INT", lambda value: _precedence(value)[2]),
)
