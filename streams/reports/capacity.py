"""The nodes' GPU-hours, split into allocated, idle and unavailable."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from streams.reports.charge import Charge
from streams.reports.grid import Cell, Grid
from streams.reports.question import Question, Report
from streams.settings.billing import BillingSettings
from streams.timestamps import HOUR
from streams.warehouse.base import Warehouse
from streams.warehouse.usage import held_time, unheld_time

CAPACITY_KEYS = ("total", "pool", "model", "cluster", "node", "instance-type", "capacity-type", "zone")


@dataclass(slots=True)
class _Split:
    capacity_ms: float = 0
    allocated: Charge = field(default_factory=Charge)
    idle: Charge = field(default_factory=Charge)
    unavailable: Charge = field(default_factory=Charge)

    def figures(self) -> dict[str, Any]:
        parts = (self.allocated, self.idle, self.unavailable)
        return {
            "capacityGpuHours": self.capacity_ms / HOUR,
            "allocatedGpuHours": self.allocated.hours,
            "idleGpuHours": self.idle.hours,
            "unavailableGpuHours": self.unavailable.hours,
            "allocationPercent": 100 * self.allocated.gpu_ms / self.capacity_ms if self.capacity_ms else None,
            "unpricedGpuHours": sum(part.unpriced_hours for part in parts),
            "allocatedCost": self.allocated.cost,
            "idleCost": self.idle.cost,
            "unavailableCost": self.unavailable.cost,
        }


def capacity_report(warehouse: Warehouse, billing: BillingSettings, question: Question) -> Report:
    grid = Grid(warehouse, billing, question, CAPACITY_KEYS, "pool", ["node_capacity"])
    splits: dict[Cell, _Split] = defaultdict(_Split)
    if grid.edges:
        columns = grid.tariff.price_columns
        for cell, row in grid.place(unheld_time(warehouse, grid.selection(), grid.keys, columns)):
            splits[cell].capacity_ms += row["capacity_ms"]
            splits[cell].idle.add(row["idle_ms"], grid.price(row))
            splits[cell].unavailable.add(row["unavailable_ms"], grid.price(row))
        for cell, row in grid.place(held_time(warehouse, grid.selection(), grid.keys, columns)):
            if row["gpu_ms"]:
                splits[cell].allocated.add(row["gpu_ms"], grid.price(row))
    return grid.report({cell: split.figures() for cell, split in splits.items()}, list(_Split().figures()))
