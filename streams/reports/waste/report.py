"""Wasted GPU-hours and their cost, by cause."""

from dataclasses import replace

import numpy as np

from streams.answers.keys import NONE, WASTE_KEYS
from streams.answers.query import Report, ReportQuery
from streams.answers.waste import Advice
from streams.engine.waste.causes import Cause
from streams.errors import InvalidInputError
from streams.reports.pivot import Measured, Pivot
from streams.reports.totals import LEFT_OUT, Cells, Totals, charges, cost, hours, unpriced_hours
from streams.reports.waste.advice import best_changes
from streams.settings.billing import BillingSettings
from streams.warehouse.base import Warehouse
from streams.warehouse.queries.usage import Table
from streams.warehouse.queries.waste import unallocated_time, wasted_allocated_time

_CAUSES = [str(cause) for cause in Cause if cause is not Cause.BUSY]
# Less than this is what subtracting one sum of fractions from another leaves behind.
_LEAST_GPU_MS = 0.01


def waste_report(
    warehouse: Warehouse, billing: BillingSettings, query: ReportQuery
) -> tuple[Report, list[Advice]]:
    """Report the wasted hours by the query's keys and by cause, with the changes that would win most."""
    query = replace(query, by=[*query.by, "cause"])
    pivot = Pivot(warehouse.with_all_load(), billing, query, WASTE_KEYS, "cause", ["node_capacity"])
    wanted = {key: pivot.filters.pop(key) for key in ("cause", "reason") if key in pivot.filters}
    if unknown := set(wanted.get("cause", ())) - set(_CAUSES):
        raise InvalidInputError(f"unknown cause {min(unknown)[:40]!r}: use {', '.join(_CAUSES)}")
    free = unallocated_time(warehouse, pivot.selection())
    held = wasted_allocated_time(warehouse, pivot.selection())
    table: Table = {name: [*free[name], *held[name]] for name in free}
    for number, key in enumerate(pivot.keys):
        table[f"key_{number}"] = table[key.replace("-", "_")]
    shown = np.array(table["gpu_ms"]) >= _LEAST_GPU_MS
    for key, values in wanted.items():
        shown &= np.array([(value or NONE) in values for value in table[key]], np.bool_)
    charged = charges(table["gpu_ms"], pivot.prices(table)) * shown

    def measure(cells: Cells) -> Measured:
        totals = Totals(cells)
        wasted = totals.sum(charged)
        return totals.cells, {
            "gpuHours": hours(wasted),
            "cost": cost(wasted),
            "unpricedGpuHours": unpriced_hours(wasted),
        }

    report = pivot.report(measure, (table, np.where(shown, pivot.cells(table), LEFT_OUT)))
    if len(pivot.keys) == 1:
        report.columns.insert(report.columns.index("key") + 1, "cause")
        report.rows[:] = [{name: row.get(name, row["key"]) for name in report.columns} for row in report.rows]
    return report, best_changes(table, charged)
