"""Parses the numbers, amounts and times in the cells of a CSV file."""

import re
from collections.abc import Callable
from datetime import UTC, datetime
from fractions import Fraction
from functools import lru_cache

from streams.errors import InvalidInputError
from streams.kube.quantity import parse_quantity
from streams.model.queue import ROOT_QUEUE
from streams.settings.section import parse_duration
from streams.timestamps import DAY, LATEST, SECOND

MAX_GPUS = 65_536
_MAX_PODS = 8192
_LONGEST_RUN = 3650 * DAY
_NUMBER = re.compile(r"([0-9]{1,18}\.?[0-9]{0,20}|\.[0-9]{1,20})([eE][+-]?[0-9]{1,2})?")
_CLOCK = re.compile(r"(?:([0-9]{1,4})-)?([0-9]{1,6}):([0-5][0-9]):([0-5][0-9])")
_DATE = re.compile(r"[0-9]{4}[-/][0-9]{2}[-/][0-9]{2}")
_GROUPED = re.compile(r"[1-9][0-9]{0,2}[.,][0-9]{3}")
_DECIMAL_COMMA = re.compile(r"[0-9]+,[0-9]+")


def with_point(text: str) -> str:
    """Turn a number's decimal comma into a point. A comma that may also group thousands is refused."""
    if not _DECIMAL_COMMA.fullmatch(text):
        return text
    if _GROUPED.fullmatch(text):
        whole, decimal = text.replace(",", ""), text.replace(",", ".")
        raise InvalidInputError(f"{text!r} may mean {whole} or {decimal}: save numbers without grouping")
    return text.replace(",", ".")


@lru_cache(maxsize=4096)
def parse_number(text: str) -> Fraction:
    if not _NUMBER.fullmatch(text := with_point(text)):
        raise InvalidInputError(
            f"{text[:40]!r} is not a number such as 2 or 0.5, with no sign, unit or grouping"
        )
    return Fraction(text)


def integer_parser(most: int, least: int = 0) -> Callable[[str], int]:
    """Make a parser of whole numbers from `least` to `most`."""

    def parse(text: str) -> int:
        value = -parse_number(text[1:]) if least < 0 and text.startswith("-") else parse_number(text)
        if value.denominator != 1 or _GROUPED.fullmatch(text) or not least <= value <= most:
            raise InvalidInputError(f"{text[:40]!r} is not a whole number from {least:,} to {most:,}")
        return value.numerator

    return parse


parse_pods = integer_parser(_MAX_PODS, 1)


def parse_queue(text: str) -> str:
    if text == ROOT_QUEUE:
        raise InvalidInputError(
            f"{ROOT_QUEUE!r} is the top of the tree of queues and runs no jobs: rename it"
        )
    return text


def parse_millicores(text: str) -> int:
    if text.endswith("m") and text[:-1].isdecimal():
        return integer_parser(10**9)(text[:-1])
    if parse_number(text) > 10**6:
        raise InvalidInputError(f"{text[:40]!r} is more than a million cores")
    return round(parse_number(text) * 1000)


def parse_memory(text: str) -> int:
    """Parse an amount with a unit into bytes. A bare number is refused, as it could be bytes, MiB or GiB."""
    quantity = re.fullmatch(r"([0-9.,]{1,20}) ?([KMGT]i|[kMGT])B?|0", text)
    if quantity is None:
        raise InvalidInputError(f"{text[:40]!r} is not an amount with a unit, such as 512Mi, 16Gi or 2GB")
    size = round(parse_quantity(with_point(quantity[1]) + quantity[2])) if quantity[1] else 0
    if size > 2**50:
        raise InvalidInputError(f"{text[:40]!r} is more than 1024Ti")
    return size


def parse_length(text: str) -> int:
    """Parse seconds, `1h30m` or Slurm's `[D-]HH:MM:SS` into milliseconds."""
    if _NUMBER.fullmatch(text := with_point(text)):
        span = round(float(text) * SECOND)
    elif clock := _CLOCK.fullmatch(text):
        days, hours, minutes, seconds = (int(part or 0) for part in clock.groups())
        span = (((days * 24 + hours) * 60 + minutes) * 60 + seconds) * SECOND
    else:
        try:
            span = parse_duration(text)
        except InvalidInputError:
            raise InvalidInputError(
                f"{text[:40]!r} is not a length of time such as 90 (seconds), 1h30m, 2d or 01:30:00"
            ) from None
    if span > _LONGEST_RUN:
        raise InvalidInputError(f"{text[:40]!r} is longer than ten years")
    return span


def parse_instant(text: str) -> int:
    """Parse seconds or an ISO 8601 time into milliseconds. A time without an offset is in UTC."""
    text = with_point(text)
    try:
        if _NUMBER.fullmatch(text):
            seconds = float(text)
        elif _DATE.match(text):
            time = datetime.fromisoformat(text.removesuffix(" UTC").replace("/", "-"))
            seconds = (time if time.tzinfo else time.replace(tzinfo=UTC)).timestamp()
        else:
            raise ValueError(text)
    except ValueError:
        raise InvalidInputError(
            f"{text[:40]!r} is not a time such as 2026-03-01 09:00:00, nor a number of seconds"
        ) from None
    if not 0 <= seconds * SECOND < LATEST - 10 * _LONGEST_RUN:
        raise InvalidInputError(f"{text[:40]!r} is outside the years 1970 to 2161; numbers must be seconds")
    return round(seconds * SECOND)
