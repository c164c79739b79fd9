"""What every part of the configuration file shares."""

import re
from functools import cache
from typing import TYPE_CHECKING, Annotated, Self

import msgspec

from streams.errors import InvalidInputError
from streams.timestamps import DAY, HOUR, MINUTE, SECOND

_UNITS = {"ms": 1, "s": SECOND, "m": MINUTE, "h": HOUR, "d": DAY}
_PART = re.compile(r"([0-9]{1,9}(?:\.[0-9]{1,9})?)(ms|s|m|h|d)")
_FORM = re.compile(rf"^(?:0|(?:{_PART.pattern}){{1,5}})$")

Weight = Annotated[float, msgspec.Meta(ge=0, le=1e6)]


class Duration(str):
    """A length of time such as `90s`, `1h30m` or `7d`. It compares and prints as its text."""

    ms: int

    def __new__(cls, text: str) -> Self:
        duration = super().__new__(cls, text)
        duration.ms = parse_duration(text)
        return duration

    @property
    def seconds(self) -> float:
        return self.ms / SECOND


# msgspec cannot decode a subclass of str. It checks the text, and Section then makes a Duration of it.
if TYPE_CHECKING:
    DurationField = Duration
else:
    DurationField = Annotated[
        str, msgspec.Meta(pattern=_FORM.pattern, description="a duration such as 90s, 1h30m or 7d")
    ]


class Section(msgspec.Struct, rename="camel", frozen=True, forbid_unknown_fields=True):
    """A part of the configuration file. Keys are camelCase, and a misspelt one is refused."""

    def __post_init__(self) -> None:
        """Parse the durations. A subclass that has any must call this before its own checks."""
        for name in _duration_fields(type(self)):
            if (text := getattr(self, name)) is not None:
                msgspec.structs.force_setattr(self, name, Duration(text))


@cache
def _duration_fields(section: type[Section]) -> list[str]:
    types = (DurationField, DurationField | None)
    return [field.name for field in msgspec.structs.fields(section) if field.type in types]


def parse_duration(text: str) -> int:
    """Convert text such as `1h30m` to milliseconds."""
    if not _FORM.fullmatch(text):
        raise InvalidInputError(f"{text[:40]!r} is not a duration such as 90s, 1h30m or 7d")
    return round(sum(float(number) * _UNITS[unit] for number, unit in _PART.findall(text)))


def format_duration(length: int) -> str:
    """Write milliseconds as `parse_duration` reads them."""
    parts = []
    for unit, size in reversed(_UNITS.items()):
        count, length = divmod(length, size)
        parts.append(f"{count}{unit}" if count else "")
    return "".join(parts) or "0"
