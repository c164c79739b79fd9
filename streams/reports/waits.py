"""How long jobs waited before they started."""

from collections import defaultdict
from math import ceil
from statistics import fmean
from typing import Any

from streams.reports.grid import Cell, Grid
from streams.reports.question import Question, Report
from streams.settings.billing import BillingSettings
from streams.warehouse.base import Warehouse
from streams.warehouse.clusters import JOB_STARTS
from streams.warehouse.usage import job_waits

WAIT_KEYS = ("total", "queue", "user", "team", "namespace", "cluster", "kind", "job", "workload")
_FIGURES = ("jobs", "meanWaitSeconds", "p50WaitSeconds", "p95WaitSeconds", "maxWaitSeconds")


def waits_report(warehouse: Warehouse, billing: BillingSettings, question: Question) -> Report:
    grid = Grid(warehouse, billing, question, WAIT_KEYS, "queue", [JOB_STARTS])
    waits: dict[Cell, list[float]] = defaultdict(list)
    if grid.edges:
        for cell, row in grid.place(
            job_waits(warehouse, grid.selection(), grid.stored_keys, grid.team_columns)
        ):
            waits[cell] += row["waits"]
    return grid.report({cell: _figures(sorted(seconds)) for cell, seconds in waits.items()}, _FIGURES)


def _figures(seconds: list[float]) -> dict[str, Any]:
    """Percentiles are by nearest rank, so each is the wait of a real job."""
    ranks = (float(seconds[ceil(len(seconds) * percent / 100) - 1]) for percent in (50, 95, 100))
    return dict(zip(_FIGURES, (len(seconds), fmean(seconds), *ranks), strict=True))
