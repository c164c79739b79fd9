"""Numbers and tables as `top node` writes them."""

from collections.abc import Iterable, Sequence
from decimal import ROUND_HALF_UP, Decimal

from streams.kube.gpu.details import GIB
from streams.terminal import printable
from streams.texttable import table_lines


def rounded(value: float, places: int) -> float:
    """Round halves away from zero, as Arena does. Whole numbers come back as integers."""
    if value == int(value):
        return int(value)
    exact = Decimal(f"{value:.9f}").quantize(Decimal(10) ** -places, ROUND_HALF_UP)
    return int(exact) if exact == int(exact) else float(exact)


def tidy(value: float) -> float:
    """Round away the error that adding floats leaves."""
    return rounded(value, 9)


def count(gpus: float) -> str:
    return str(rounded(gpus, 2))


def percent(part: float, whole: float) -> str:
    return f"{100 * part / whole if whole else 0:.1f}%"


def ratio(part: float, whole: float) -> str:
    return f"{count(part)}/{count(whole)} ({percent(part, whole)})"


def gibibytes(size: float | None) -> str:
    return "N/A" if size is None else f"{size / GIB:.1f} GiB"


def section(title: str, headings: Sequence[str], rows: Iterable[Sequence[str]]) -> list[str]:
    """An indented table under a title; nothing if it has no rows."""
    body = list(rows)
    if not body:
        return []
    underlined = [["-" * len(heading) for heading in headings], *body]
    return [f"{title}:", *(f"  {line}" for line in table_lines(headings, underlined))]


def fields(values: dict[str, str], indent: str = "") -> list[str]:
    width = max(map(len, values)) + 2
    return [f"{indent}{f'{name}:':{width}}{printable(value)}".rstrip() for name, value in values.items()]
