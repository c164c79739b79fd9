"""How long jobs waited before they started."""

from collections import defaultdict

import numpy as np

from streams.answers.query import Report, ReportQuery
from streams.reports.pivot import Measured, Pivot
from streams.reports.totals import LEFT_OUT, Cells
from streams.settings.billing import BillingSettings
from streams.warehouse.base import Warehouse
from streams.warehouse.queries.clusters import JOB_STARTS
from streams.warehouse.queries.usage import job_waits

WAIT_KEYS = ("total", "queue", "user", "team", "namespace", "cluster", "kind", "job", "workload")


def waits_report(warehouse: Warehouse, billing: BillingSettings, query: ReportQuery) -> Report:
    """Report the number of jobs that started, and their mean, median, p95 and longest wait."""
    pivot = Pivot(warehouse, billing, query, WAIT_KEYS, "queue", [JOB_STARTS])
    table = job_waits(warehouse, pivot.selection(), pivot.stored_keys, pivot.team_columns)

    def measure(cells: Cells) -> Measured:
        waits: dict[int, list[float]] = defaultdict(list)
        for cell, seconds in zip(cells.tolist(), table["waits"], strict=True):
            waits[cell] += seconds
        waits.pop(LEFT_OUT, None)
        ordered = [sorted(seconds) for seconds in waits.values()]
        measures = {
            "jobs": np.array([len(seconds) for seconds in ordered]),
            "meanWaitSeconds": np.array([sum(seconds) / len(seconds) for seconds in ordered]),
        }
        # By nearest rank, so that each is the wait of a real job.
        for name, percent in ("p50", 50), ("p95", 95), ("max", 100):
            ranked = [seconds[(len(seconds) * percent - 1) // 100] for seconds in ordered]
            measures[f"{name}WaitSeconds"] = np.array(ranked, np.float64)
        return np.array(list(waits), np.int64), measures

    return pivot.report(measure, (table, pivot.cells(table)))
