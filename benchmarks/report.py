"""Prints benchmark results, each beside its peer where it has one."""

from collections.abc import Iterable
from dataclasses import dataclass

from rich.console import Console
from rich.table import Table


@dataclass(frozen=True)
class Result:
    name: str
    ours: float
    peer: float | None
    unit: str


def show(results: Iterable[Result]) -> None:
    table = Table("Measure", "Ours", "Peer", "Unit", "Ratio", box=None)
    for each in results:
        ratio = f"{each.ours / each.peer:.2f}" if each.peer else ""
        table.add_row(each.name, _format(each.ours), _format(each.peer), each.unit, ratio)
    Console(width=160, markup=False).print(table)


def _format(value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:,.0f}" if value >= 100 else f"{value:.4g}"
