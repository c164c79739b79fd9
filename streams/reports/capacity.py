"""The nodes' GPU-hours, split into allocated, idle and unavailable."""

import numpy as np

from streams.reports.pivot import Grid
from streams.reports.query import Report, ReportQuery
from streams.reports.totals import LEFT_OUT, Tally, charges, cost, hours, unpriced_hours
from streams.settings.billing import BillingSettings
from streams.timestamps import HOUR
from streams.warehouse.backends.base import Warehouse
from streams.warehouse.queries.usage import held_time, unheld_time

CAPACITY_KEYS = ("total", "pool", "model", "cluster", "node", "instance-type", "capacity-type", "zone")


def capacity_report(warehouse: Warehouse, billing: BillingSettings, question: ReportQuery) -> Report:
    grid = Grid(warehouse, billing, question, CAPACITY_KEYS, "pool", ["node_capacity"])
    nodes = unheld_time(warehouse, grid.selection(), grid.keys, grid.tariff.price_columns)
    pods = held_time(warehouse, grid.selection(), grid.keys, grid.tariff.price_columns)
    node_cells, node_prices = grid.cells(nodes), grid.prices(nodes)
    pod_cells = np.where(np.array(pods["gpu_ms"]) > 0, grid.cells(pods), LEFT_OUT)
    tally = Tally(node_cells, pod_cells)
    capacity = tally.sum(nodes["capacity_ms"]) / HOUR
    allocated = tally.sum(charges(pods["gpu_ms"], grid.prices(pods)), table=1)
    idle = tally.sum(charges(nodes["idle_ms"], node_prices))
    unavailable = tally.sum(charges(nodes["unavailable_ms"], node_prices))
    figures = {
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
    return grid.report(tally.cells, figures)
