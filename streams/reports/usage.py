"""Who held how much, and what it costs."""

from collections import defaultdict

import numpy as np

from streams.reports.pivot import Grid
from streams.reports.query import Report, ReportQuery
from streams.reports.totals import Cells, Numbers, Tally, charges, cost, hours, unpriced_hours
from streams.settings.billing import BillingSettings
from streams.timestamps import HOUR
from streams.warehouse.backends.base import Warehouse
from streams.warehouse.queries.selection import KEYS, NONE, Selection
from streams.warehouse.queries.usage import Table, held_time, measured_time, unheld_time

USAGE_KEYS = (*KEYS, "team")
IDLE = "(idle)"
"""The key of idle hours that there is nobody to share among."""

_POOL = ("cluster", "pool")

_Pool = tuple[int, str, str]
"""The number of a period, a cluster and a pool: the unit within which idle hours are shared."""


def usage_report(
    warehouse: Warehouse, billing: BillingSettings, question: ReportQuery, share_idle: bool = False
) -> Report:
    """With `share_idle`, each pool's idle hours go to those who used it in that period, in proportion."""
    grid = Grid(warehouse, billing, question, USAGE_KEYS, "user", ["node_capacity"] if share_idle else [])
    columns = [*grid.tariff.price_columns, *grid.team_columns, *(_POOL if share_idle else ())]
    table = held_time(warehouse, grid.selection(), grid.stored_keys, columns)
    cells = grid.cells(table)
    idle_cells, shares = _share_idle(warehouse, grid, table, cells) if share_idle else (cells[:0], None)
    samples = measured_time(warehouse, grid.selection(), grid.stored_keys, grid.team_columns)
    tally = Tally(cells, idle_cells, grid.cells(samples) if samples else cells[:0])
    measured, busy = (tally.sum(samples[name] if samples else [], table=2) for name in ("gpu_ms", "used_ms"))
    held = tally.sum(charges(table["gpu_ms"], grid.prices(table)))
    figures = {
        "gpuHours": hours(held),
        "cpuHours": tally.sum(table["cpu_milli_ms"]) / (1000 * HOUR),
        "memoryGibHours": tally.sum(table["byte_ms"]) / (2**30 * HOUR),
        "estimatedGpuHours": tally.sum(table["estimated_ms"]) / HOUR,
        "preemptedGpuHours": tally.sum(table["preempted_ms"]) / HOUR,
        "measuredGpuHours": np.where(measured > 0, measured / HOUR, np.nan),
        "usedGpuHours": np.where(measured > 0, busy / HOUR, np.nan),
        "unpricedGpuHours": unpriced_hours(held),
        "cost": cost(held),
    }
    if shares is not None:
        idle = tally.sum(shares, table=1)
        figures |= {
            "unpricedGpuHours": unpriced_hours(held + idle),
            "idleGpuHours": hours(idle),
            "idleCost": cost(idle),
            "chargedGpuHours": hours(held + idle),
            "chargedCost": cost(held + idle),
        }
    return grid.report(tally.cells, figures)


def _share_idle(warehouse: Warehouse, grid: Grid, table: Table, cells: Cells) -> tuple[Cells, Numbers]:
    """Charges for idle time, with their cells: one for each row of the table, then those of unused pools."""
    idle, used = _pool_totals(warehouse, grid)
    shares = [
        idle[pool] * (gpu_ms / (used[pool] or np.inf))
        for pool, gpu_ms in zip(_pools(grid, table), table["gpu_ms"], strict=True)
    ]
    unshared = []
    # An unused pool is no part of a report that is narrowed to someone's use.
    if not grid.teams and grid.filters.keys() <= set(_POOL):
        for (period, cluster, pool), charge in idle.items():
            if charge.any() and not used[period, cluster, pool]:
                known = {"total": "total", "cluster": cluster, "pool": pool or NONE}
                unshared.append(grid.cell(period, tuple(known.get(key, IDLE) for key in grid.keys)))
                shares.append(charge)
    return np.append(cells, np.array(unshared, np.int64)), np.reshape(shares, (-1, 3)).T


def _pools(grid: Grid, table: Table) -> list[_Pool]:
    periods = (grid.period_of[number] for number in table["slice"])
    return list(zip(periods, table["cluster"], table["pool"], strict=True))


def _pool_totals(warehouse: Warehouse, grid: Grid) -> tuple[dict[_Pool, Numbers], dict[_Pool, float]]:
    """Idle and used GPU time of whole pools, so that a filter does not change anyone's share."""
    filters = {key: values for key, values in grid.filters.items() if key in _POOL}
    pools = Selection(grid.selection().cuts, filters)
    idle: dict[_Pool, Numbers] = defaultdict(lambda: np.zeros(3))
    nodes = unheld_time(warehouse, pools, [], [*_POOL, *grid.tariff.price_columns])
    for pool, charge in zip(
        _pools(grid, nodes), charges(nodes["idle_ms"], grid.prices(nodes)).T, strict=True
    ):
        idle[pool] += charge
    used: dict[_Pool, float] = defaultdict(float)
    pods = held_time(warehouse, pools, [], _POOL)
    for pool, gpu_ms in zip(_pools(grid, pods), pods["gpu_ms"], strict=True):
        used[pool] += gpu_ms
    return idle, used
