"""The nodes' GPU-hours, split into allocated, idle and unavailable."""

import numpy as np

from streams.answers.keys import CAPACITY_KEYS
from streams.answers.query import Report, ReportQuery
from streams.reports.pivot import Measured, Pivot
from streams.reports.totals import LEFT_OUT, Cells, Totals, charges, cost, hours, unpriced_hours
from streams.settings.billing import BillingSettings
from streams.timestamps import HOUR
from streams.warehouse.base import Warehouse
from streams.warehouse.queries.usage import allocated_time, capacity_time


def capacity_report(warehouse: Warehouse, billing: BillingSettings, query: ReportQuery) -> Report:
    """Report the nodes' allocated, idle and unavailable GPU-hours, and the cost of each."""
    warehouse = warehouse.with_all_load()
    pivot = Pivot(warehouse, billing, query, CAPACITY_KEYS, "pool", ["node_capacity"], several_queries=True)
    nodes = capacity_time(warehouse, pivot.selection(), pivot.keys, pivot.tariff.price_columns)
    pods = allocated_time(warehouse, pivot.selection(), pivot.keys, pivot.tariff.price_columns)
    node_prices, pod_prices = pivot.prices(nodes), pivot.prices(pods)
    pod_cells = np.where(np.array(pods["gpu_ms"]) > 0, pivot.cells(pods), LEFT_OUT)

    def measure(node_cells: Cells, pod_cells: Cells) -> Measured:
        totals = Totals(node_cells, pod_cells)
        capacity = totals.sum(nodes["capacity_ms"]) / HOUR
        allocated = totals.sum(charges(pods["gpu_ms"], pod_prices), table=1)
        idle = totals.sum(charges(nodes["idle_ms"], node_prices))
        unavailable = totals.sum(charges(nodes["unavailable_ms"], node_prices))
        return totals.cells, {
            "capacityGpuHours": capacity,
            "allocatedGpuHours": hours(allocated),
            "idleGpuHours": hours(idle),
            "unavailableGpuHours": hours(unavailable),
            "allocationPercent": 100 * hours(allocated) / np.where(capacity > 0, capacity, np.nan),
            "unpricedGpuHours": unpriced_hours(allocated + idle + unavailable),
            "allocatedCost": cost(allocated),
            "idleCost": cost(idle),
            "unavailableCost": cost(unavailable),
        }

    return pivot.report(measure, (nodes, pivot.cells(nodes)), (pods, pod_cells))
