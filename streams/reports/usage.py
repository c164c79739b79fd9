"""Who held how much, and what it costs."""

from collections import defaultdict

import numpy as np

from streams.answers.keys import NONE, USAGE_KEYS
from streams.answers.query import Report, ReportQuery
from streams.billing.resources import UNITS
from streams.reports.pivot import Measured, Pivot
from streams.reports.totals import Cells, Numbers, Totals, charges, cost, hours, unpriced_hours
from streams.settings.billing import BillingSettings
from streams.timestamps import HOUR
from streams.warehouse.base import Warehouse
from streams.warehouse.queries.idle import POOL_COLUMNS, IdleTime, Pool
from streams.warehouse.queries.usage import Table, allocated_time, measured_time

IDLE = "(idle)"
"""The key for the idle hours of a pool that nobody used."""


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
    columns = [*pivot.tariff.price_columns, *pivot.team_columns, *(POOL_COLUMNS if share_idle else ())]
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
    """The cells and charges of idle time: one for each row of the table, then those of unused pools."""
    whole = warehouse.with_all_load()
    idle = IdleTime(whole, pivot.selection(), pivot.period_of)
    nodes, pools = idle.nodes, idle.pools(idle.nodes)
    by_pool: dict[Pool, Numbers] = defaultdict(lambda: np.zeros(3))
    node_charges = charges(nodes["idle_ms"], pivot.prices(nodes)).T
    for pool, charge in zip(pools, node_charges, strict=True):
        by_pool[pool] += charge
    shares = [by_pool[pool] * share for pool, share in idle.shares(table)]
    unshared = []
    # A report filtered to someone's use leaves unused pools out.
    if whole is warehouse and not pivot.teams and pivot.filters.keys() <= set(POOL_COLUMNS):
        for pool, cluster, charge in zip(pools, nodes["cluster"], node_charges, strict=True):
            known = {"total": "total", "cluster": cluster, "pool": pool[2] or NONE}
            wanted = all(known[key] in values for key, values in pivot.filters.items())
            if wanted and charge.any() and not idle.used[pool]:
                unshared.append(pivot.cell(pool[0], tuple(known.get(key, IDLE) for key in pivot.keys)))
                shares.append(charge)
    return np.append(cells, np.array(unshared, np.int64)), np.reshape(shares, (-1, 3)).T
