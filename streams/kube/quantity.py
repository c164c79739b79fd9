"""Kubernetes quantities, read exactly."""

import math
import re
from fractions import Fraction
from functools import lru_cache

from streams.errors import InvalidInputError

_LARGEST = 2**63 - 1
_MAX_LENGTH = 64
_SUFFIXES = {
    **{
        suffix: Fraction(1024) ** power
        for power, suffix in enumerate(("Ki", "Mi", "Gi", "Ti", "Pi", "Ei"), 1)
    },
    **{suffix: Fraction(1000) ** power for power, suffix in enumerate((*"num", "", *"kMGTPE"), -3)},
}
_FORM = re.compile(r"([+-]?(?:\d+\.?\d*|\.\d+))(?:[eE]([+-]?\d{1,3})|([KMGTPE]i|[numkMGTPE]|))", re.ASCII)


@lru_cache(maxsize=4096, typed=True)
def parse_quantity(quantity: str | int | float) -> Fraction:
    """Parse a quantity, rounding away from zero to 10^-9 and capping at 2^63 - 1 as Kubernetes does."""
    text = str(quantity)
    match = _FORM.fullmatch(text) if len(text) <= _MAX_LENGTH else None
    if match is None:
        raise InvalidInputError(f"{text[:_MAX_LENGTH]!r} is not a quantity such as 2, 500m or 16Gi")
    number, exponent, suffix = match.groups()
    value = Fraction(number) * (Fraction(10) ** int(exponent) if exponent else _SUFFIXES[suffix])
    size = min(Fraction(math.ceil(abs(value) * 10**9), 10**9), Fraction(_LARGEST))
    return -size if value < 0 else size


def whole_value(quantity: str | int | float) -> int:
    """Parse a quantity as whole units, rounded up: `100m` is 1."""
    return math.ceil(parse_quantity(quantity))
