"""Who held how much, and what it costs."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from streams.reports.charge import Charge
from streams.reports.grid import Cell, Grid
from streams.reports.question import Question, Report
from streams.settings.billing import BillingSettings
from streams.timestamps import HOUR
from streams.warehouse.base import Row, Warehouse
from streams.warehouse.selection import KEYS, NONE, Selection
from streams.warehouse.usage import held_time, unheld_time

USAGE_KEYS = (*KEYS, "team")
IDLE = "(idle)"
"""The key of idle hours that there is nobody to share among."""

_FIGURES = (
    "gpuHours",
    "cpuHours",
    "memoryGibHours",
    "estimatedGpuHours",
    "preemptedGpuHours",
    "unpricedGpuHours",
    "cost",
)
_IDLE_FIGURES = ("idleGpuHours", "idleCost", "chargedGpuHours", "chargedCost")
_POOL = ("cluster", "pool")

_Pool = tuple[int, str, str]
"""The number of a period, a cluster and a pool: the unit within which idle hours are shared."""


@dataclass(slots=True)
class _Use:
    gpus: Charge = field(default_factory=Charge)
    cpu_milli_ms: float = 0
    byte_ms: float = 0
    estimated_ms: float = 0
    preempted_ms: float = 0

    def add(self, row: Row, price: float | None) -> None:
        self.gpus.add(row["gpu_ms"], price)
        self.cpu_milli_ms += row["cpu_milli_ms"]
        self.byte_ms += row["byte_ms"]
        self.estimated_ms += row["estimated_ms"]
        self.preempted_ms += row["preempted_ms"]

    def figures(self, idle: Charge | None) -> dict[str, Any]:
        figures = {
            "gpuHours": self.gpus.hours,
            "cpuHours": self.cpu_milli_ms / (1000 * HOUR),
            "memoryGibHours": self.byte_ms / (2**30 * HOUR),
            "estimatedGpuHours": self.estimated_ms / HOUR,
            "preemptedGpuHours": self.preempted_ms / HOUR,
            "unpricedGpuHours": self.gpus.unpriced_hours,
            "cost": self.gpus.cost,
        }
        if idle is None:
            return figures
        charged = Charge()
        charged.add_share(self.gpus, 1)
        charged.add_share(idle, 1)
        return figures | {
            "unpricedGpuHours": charged.unpriced_hours,
            "idleGpuHours": idle.hours,
            "idleCost": idle.cost,
            "chargedGpuHours": charged.hours,
            "chargedCost": charged.cost,
        }


def usage_report(
    warehouse: Warehouse, billing: BillingSettings, question: Question, share_idle: bool = False
) -> Report:
    """With `share_idle`, each pool's idle hours go to those who used it in that period, in proportion."""
    grid = Grid(warehouse, billing, question, USAGE_KEYS, "user", ["node_capacity"] if share_idle else [])
    uses: dict[Cell, _Use] = defaultdict(_Use)
    shares: dict[Cell, Charge] = defaultdict(Charge)
    if grid.edges:
        idle, used = _pool_totals(warehouse, grid) if share_idle else ({}, {})
        columns = [*grid.tariff.price_columns, *grid.team_columns, *(_POOL if share_idle else ())]
        for cell, row in grid.place(held_time(warehouse, grid.selection(), grid.stored_keys, columns)):
            uses[cell].add(row, grid.price(row))
            if share_idle and (pool := _pool_of(grid, row)) in idle and used.get(pool):
                shares[cell].add_share(idle[pool], row["gpu_ms"] / used[pool])
        for pool, charge in idle.items():
            if charge.gpu_ms and not used.get(pool) and (unshared := _idle_cell(grid, pool)):
                shares[unshared].add_share(charge, 1)
    cells = {cell: uses[cell].figures(shares[cell] if share_idle else None) for cell in [*uses, *shares]}
    return grid.report(cells, [*_FIGURES, *(_IDLE_FIGURES if share_idle else ())])


def _pool_of(grid: Grid, row: Row) -> _Pool:
    return grid.period_of[row["slice"]], row["cluster"], row["pool"]


def _pool_totals(warehouse: Warehouse, grid: Grid) -> tuple[dict[_Pool, Charge], dict[_Pool, float]]:
    """Idle and used GPU time of whole pools, so that a filter does not change anyone's share."""
    pools = Selection(grid.cuts, {key: values for key, values in grid.filters.items() if key in _POOL})
    idle: dict[_Pool, Charge] = defaultdict(Charge)
    for row in unheld_time(warehouse, pools, [], [*_POOL, *grid.tariff.price_columns]):
        idle[_pool_of(grid, row)].add(row["idle_ms"], grid.price(row))
    used: dict[_Pool, float] = defaultdict(float)
    for row in held_time(warehouse, pools, [], _POOL):
        used[_pool_of(grid, row)] += row["gpu_ms"]
    return idle, used


def _idle_cell(grid: Grid, pool: _Pool) -> Cell | None:
    """None if the report is narrowed to someone's use, of which an unused pool is no part."""
    if grid.teams or not grid.filters.keys() <= set(_POOL):
        return None
    known = {"total": "total", "cluster": pool[1], "pool": pool[2] or NONE}
    return pool[0], tuple(known.get(key, IDLE) for key in grid.keys)
