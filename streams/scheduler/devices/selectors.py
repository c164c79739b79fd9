"""Evaluates the CEL expressions that select devices."""

import re
from collections.abc import Hashable
from functools import cache, lru_cache
from typing import Any

from streams.errors import InvalidInputError
from streams.kubetypes.devices import Device, DeviceAttribute
from streams.scheduler.devices.cel_values import FUNCTIONS, quantity, semver

_LONGEST = 10 * 1024
_LONGEST_MESSAGE = 200
_VERDICTS_KEPT = 4096
_QUOTE = "(?P<{0}>'''|\"\"\"|'|\")"
# A comment or a string, which is skipped, or a use of the variable as far as it names a domain and a value.
_USE = re.compile(
    rf"""//[^\n]*|[rR]{_QUOTE.format("raw")}.*?(?P=raw)|{_QUOTE.format("quote")}(?:[^\\]|\\.)*?(?P=quote)"""
    r"""|(?<!\w)(?P<device>device)\b(?:\s*\.\s*(?P<field>\w+)"""
    r"""(?P<index>\s*\[\s*['"](?P<domain>[\w.-]+)['"]\s*\]"""
    r"""(?:\s*\.\??\s*(?P<name>\w++)(?!\s*\()|\s*\[\s*['"](?P<key>\w+)['"]\s*\])?)?)?""",
    re.DOTALL,
)
_EQUALS_LITERAL = re.compile(r"""\s*==\s*['"0-9]""")

Value = str | int | bool | bytes
Place = tuple[str, str, str]
"""`attributes` or `capacity`, a domain, and a name."""


class SelectorError(Exception):
    """A selector cannot be compiled, or fails on a device."""


class DeviceValues:
    """A device as selectors and constraints see it. Raises InvalidInputError for a malformed value."""

    __slots__ = ("driver", "shareable", "values")

    def __init__(self, driver: str, device: Device) -> None:
        self.driver, self.shareable = driver, device.allow_multiple_allocations
        self.values: dict[Place, Value] = {
            _place("capacity", driver, name): _quantity(each.value) for name, each in device.capacity.items()
        }
        for name, attribute in device.attributes.items():
            if (value := _value(attribute)) is not None:
                self.values[_place("attributes", driver, name)] = value

    def attribute(self, name: str) -> Hashable:
        """Return a key that is equal for one type and value, or None if the device lacks the attribute."""
        return _typed(self.values.get(_place("attributes", self.driver, name)))


class Selector:
    """Raises SelectorError if the expression cannot be compiled."""

    def __init__(self, expression: str) -> None:
        self._expression = expression
        self._domains: set[str] = set()
        self._reads: list[Place] | None = []
        """None if it may read any value."""
        self._verdicts: dict[Hashable, bool | str] = {}
        if len(expression) > _LONGEST:
            raise SelectorError(self._failure(f"is longer than {_LONGEST} characters"))
        try:
            self._program = _environment().compile(_USE.sub(self._rewrite, expression))
        except RuntimeError as error:
            raise SelectorError(self._failure(f"cannot be compiled: {error}")) from None

    def selects(self, device: DeviceValues) -> bool:
        """Devices that agree in all that the expression reads are evaluated once."""
        values = device.values
        places = tuple(values) if self._reads is None else self._reads
        key = (device.driver, device.shareable, *[(place, _typed(values.get(place))) for place in places])
        verdict = self._verdicts.get(key)
        if verdict is None:
            if len(self._verdicts) >= _VERDICTS_KEPT:
                self._verdicts.clear()
            verdict = self._verdicts[key] = self._evaluate(device)
        if isinstance(verdict, str):
            raise SelectorError(verdict)
        return verdict

    def _rewrite(self, use: re.Match[str]) -> str:
        """Note what a use reads, and give it Kubernetes' meaning where the library's differs."""
        if not use["device"] or use["field"] in ("driver", "allowMultipleAllocations"):
            return use[0]
        name = use["name"] or use["key"]
        if name is None:
            self._reads = None
        elif self._reads is not None:
            self._reads.append((use["field"], use["domain"], name))
        if not use["index"]:
            return use[0]
        # Indexing an unknown domain gives an empty map, although `in` does not find the domain.
        self._domains.add(use["domain"])
        text = f"device.padded_{use['field']}{use['index']}"
        compared = name and _EQUALS_LITERAL.match(use.string, use.end())
        return f"untagged({text})" if compared else text

    def _evaluate(self, device: DeviceValues) -> bool | str:
        data: dict[str, Any] = {"attributes": {}, "capacity": {}}
        for (field, domain, name), value in device.values.items():
            data[field].setdefault(domain, {})[name] = value
        for field in ("attributes", "capacity"):
            data[f"padded_{field}"] = {domain: data[field].get(domain, {}) for domain in self._domains}
        data |= {"driver": device.driver, "allowMultipleAllocations": device.shareable}
        try:
            result = self._program.eval(data={"device": data})
        except RuntimeError as error:
            return self._failure(f"fails: {error}")
        kind = result.type().name()
        if kind == "BOOL":
            return bool(result.value())
        return self._failure(f"fails: {result.value()}" if kind == "ERROR" else "does not give a bool")

    def _failure(self, what: str) -> str:
        return f"the selector {self._expression[:80]!r} {what.splitlines()[0][:_LONGEST_MESSAGE]}"


@lru_cache(maxsize=1024)
def selector(expression: str) -> Selector:
    return Selector(expression)


@cache
def _environment() -> Any:
    # Imported here, so that a cluster without DRA does not pay for the library.
    from cel_expr_python import cel
    from cel_expr_python.ext import ext_bindings, ext_lists, ext_optional, ext_strings

    overloads: dict[str, list[Any]] = {}
    for number, (name, parameters, result, body) in enumerate(FUNCTIONS):
        overloads.setdefault(name.lstrip("."), []).append(
            cel.Overload(
                f"kubernetes_{number}",
                getattr(cel.Type, result),
                [getattr(cel.Type, each) for each in parameters.split()],
                is_member=name.startswith("."),
                impl=body,
            )
        )
    return cel.NewEnv(
        variables={"device": cel.Type.Map(cel.Type.STRING, cel.Type.DYN)},
        extensions=[
            ext_bindings.ExtBindings(),
            ext_lists.ExtLists(),
            ext_optional.ExtOptional(),
            ext_strings.ExtStrings(),
        ],
        functions=[cel.FunctionDecl(name, each) for name, each in overloads.items()],
    )


_quantity = lru_cache(maxsize=1024)(quantity)


@lru_cache(maxsize=1024)
def _place(field: str, driver: str, name: str) -> Place:
    domain, _, bare = name.rpartition("/")
    return field, domain or driver, bare


def _typed(value: Value | None) -> Hashable:
    """Python takes True for 1."""
    return (value,) if isinstance(value, bool) else value


def _value(attribute: DeviceAttribute) -> Value | None:
    if attribute.string is not None:
        if "\0" in attribute.string:
            raise InvalidInputError("an attribute holds a NUL character")
        return attribute.string
    if attribute.version is not None:
        return semver(attribute.version)
    return attribute.boolean if attribute.integer is None else attribute.integer
