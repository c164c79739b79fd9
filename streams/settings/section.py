"""What every part of the configuration file shares."""

import re
from typing import Annotated

import msgspec

from streams.errors import InvalidInputError
from streams.timestamps import DAY, HOUR, MINUTE, SECOND

_UNITS = {"ms": 1, "s": SECOND, "m": MINUTE, "h": HOUR, "d": DAY}
_PART = re.compile(r"([0-9]{1,9}(?:\.[0-9]{1,9})?)(ms|s|m|h|d)")
_FORM = re.compile(rf"^(?:0|(?:{_PART.pattern}){{1,5}})$")

Duration = Annotated[str, msgspec.Meta(pattern=_FORM.pattern)]
"""Such as `90s`, `1h30m` or `7d`."""
Weight = Annotated[float, msgspec.Meta(ge=0, le=1e6)]


class Section(msgspec.Struct, rename="camel", frozen=True, forbid_unknown_fields=True):
    """Keys are camelCase, and a misspelt one is refused."""


def parse_duration(text: str) -> int:
    """Milliseconds."""
    if not _FORM.fullmatch(text):
        raise InvalidInputError(f"{text[:40]!r} is not a duration such as 90s, 1h30m or 7d")
    return round(sum(float(number) * _UNITS[unit] for number, unit in _PART.findall(text)))
