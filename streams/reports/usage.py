"""Who held how much, and what it costs."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from streams.answers.keys import NONE, USAGE_KEYS
from streams.answers.query import Report, ReportQuery
from streams.billing.resources import UNITS
from streams.reports.pivot import Measured, Pivot
from streams.reports.totals import Cells, Numbers, Totals, charges, cost, hours, unpriced_hours
from streams.settings.billing import BillingSettings
from streams.timestamps import HOUR
from streams.warehouse.base import Warehouse
from streams.warehouse.queries.usage import Table, allocated_time, capacity_time, measured_time

IDLE = "(idle)"
"""The key for the idle hours of a pool that nobody used."""

_POOL = ("cluster", "pool")

_Pool = tuple[int, str, str]
"""The number of a period, a cluster and a pool: the unit within which idle hours are shared."""


def usage_report(
    warehouse: Warehouse, billing: BillingSettings, query: ReportQuery, share_idle: bool = False
) -> Report:
    """Report the resources held, and their cost.

    With `share_idle`, each pool's idle hours in a period are shared among its users, in proportion to use.
    """
    pivot = Pivot(
        warehouse,
        billing,
        query,
        USAGE_KEYS,
        "user",
        ["node_capacity"] if share_idle else [],
        several_queries=share_idle,
    )
    columns = [*pivot.tariff.price_columns, *pivot.team_columns, *(_POOL if share_idle else ())]
    table = allocated_time(warehouse, pivot.selection(), pivot.stored_keys, columns)
    cells = pivot.cells(table)
    idle_cells, shares = _share_idle(warehouse, pivot, table, cells) if share_idle else (cells[:0], None)
    samples = measured_time(warehouse, pivot.selection(), pivot.stored_keys, pivot.team_columns)
    charged = charges(table["gpu_ms"], pivot.prices(table))
    charged_cpu = charges(np.divide(table["cpu_milli_ms"], UNITS["cpu"].scale), pivot.prices(table, "cpu"))
    charged_memory = charges(
        np.divide(table["byte_ms"], UNITS["memory"].scale), pivot.prices(table, "memory")
    )
    idle_table: Table = {}
    if share_idle and "repeated" in table:
        # The rows of unused pools, which follow the table's, are not copies.
        idle_table["repeated"] = [*table["repeated"], *[False] * (len(idle_cells) - len(cells))]

    def measure(*cell_lists: Cells) -> Measured:
        totals = Totals(*cell_lists)
        measured, busy = (
            totals.sum(samples[name] if samples else [], table=2) for name in ("gpu_ms", "used_ms")
        )
        held, cpu, memory = map(totals.sum, (charged, charged_cpu, charged_memory))
        measures = {
            "gpuHours": hours(held),
            "cpuHours": hours(cpu),
            "memoryGibHours": hours(memory),
            "estimatedGpuHours": totals.sum(table["estimated_ms"]) / HOUR,
            "preemptedGpuHours": totals.sum(table["preempted_ms"]) / HOUR,
            "measuredGpuHours": np.where(measured > 0, measured / HOUR, np.nan),
            "usedGpuHours": np.where(measured > 0, busy / HOUR, np.nan),
            "unpricedGpuHours": unpriced_hours(held),
            "cost": cost(held, cpu, memory),
        }
        if pivot.tariff.rates["cpu"] or pivot.tariff.rates["memory"]:
            measures |= {"gpuCost": cost(held), "cpuCost": cost(cpu), "memoryCost": cost(memory)}
        if shares is not None:
            idle = totals.sum(shares, table=1)
            measures |= {
                "unpricedGpuHours": unpriced_hours(held + idle),
                "idleGpuHours": hours(idle),
                "idleCost": cost(idle),
                "chargedGpuHours": hours(held + idle),
                "chargedCost": cost(held, idle, cpu, memory),
            }
        return totals.cells, measures

    sample_cells = pivot.cells(samples) if samples else cells[:0]
    return pivot.report(measure, (table, cells), (idle_table, idle_cells), (samples or {}, sample_cells))


def _share_idle(warehouse: Warehouse, pivot: Pivot, table: Table, cells: Cells) -> tuple[Cells, Numbers]:
    """The cells and charges of idle time: one for each row of the table, then one for each unused pool."""
    whole = warehouse.with_all_load()
    idle, used = _pool_totals(whole, pivot)
    shares = [
        idle[pool] * (gpu_ms / (used[pool] or np.inf))
        for pool, gpu_ms in zip(_pools(pivot, table), table["gpu_ms"], strict=True)
    ]
    unshared = []
    # A report filtered to someone's use leaves unused pools out.
    if whole is warehouse and not pivot.teams and pivot.filters.keys() <= set(_POOL):
        for (period, cluster, pool), charge in idle.items():
            if charge.any() and not used[period, cluster, pool]:
                known = {"total": "total", "cluster": cluster, "pool": pool or NONE}
                unshared.append(pivot.cell(period, tuple(known.get(key, IDLE) for key in pivot.keys)))
                shares.append(charge)
    return np.append(cells, np.array(unshared, np.int64)), np.reshape(shares, (-1, 3)).T


def _pools(pivot: Pivot, table: Table) -> list[_Pool]:
    periods = (pivot.period_of[number] for number in table["slice"])
    return list(zip(periods, table["cluster"], table["pool"], strict=True))


def _pool_totals(warehouse: Warehouse, pivot: Pivot) -> tuple[dict[_Pool, Numbers], dict[_Pool, float]]:
    """The idle and used GPU time of whole pools. Other filters are ignored, so that they change nobody's share."""
    filters = {key: values for key, values in pivot.filters.items() if key in _POOL}
    pools = replace(pivot.selection(), filters=filters)
    idle: dict[_Pool, Numbers] = defaultdict(lambda: np.zeros(3))
    nodes = capacity_time(warehouse, pools, [], [*_POOL, *pivot.tariff.price_columns])
    for pool, charge in zip(
        _pools(pivot, nodes), charges(nodes["idle_ms"], pivot.prices(nodes)).T, strict=True
    ):
        idle[pool] += charge
    used: dict[_Pool, float] = defaultdict(float)
    pods = allocated_time(warehouse, pools, [], _POOL)
    for pool, gpu_ms in zip(_pools(pivot, pods), pods["gpu_ms"], strict=True):
        used[pool] += gpu_ms
    return idle, used
