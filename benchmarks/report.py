"""Prints benchmark results as ratios to a peer measured in the same run."""

from collections.abc import Iterable
from dataclasses import dataclass

from rich.console import Console
from rich.table import Table


@dataclass(frozen=True)
class Result:
    name: str
    ours: float
    peer: float
    """The peer's figure, or the stated limit where the target is one."""
    unit: str
    target: str
    """For ours divided by the peer's, such as `>= 2.5` or `<= 1.3`; empty if there is none."""

    @property
    def ratio(self) -> float:
        return self.ours / self.peer

    @property
    def verdict(self) -> str:
        if not self.target:
            return ""
        sign, bound = self.target.split()
        met = self.ratio >= float(bound) if sign.startswith(">") else self.ratio <= float(bound)
        return "met" if met else "MISSED"


def show(results: Iterable[Result]) -> None:
    table = Table("Measure", "Ours", "Peer or limit", "Unit", "Ratio", "Target", "", box=None)
    for each in results:
        figures = (f"{value:,.0f}" if value >= 100 else f"{value:.3g}" for value in (each.ours, each.peer))
        table.add_row(each.name, *figures, each.unit, f"{each.ratio:.2f}", each.target, each.verdict)
    Console(width=160, markup=False).print(table)
