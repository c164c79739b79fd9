"""Shares each pool's idle time among those who used the pool, in proportion to their GPU time.

Reports and invoices both take their shares from here.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from streams.billing.keys import Families
from streams.settings.billing import PRICE_SELECTORS
from streams.warehouse.base import Warehouse
from streams.warehouse.queries.clusters import twin_families
from streams.warehouse.queries.selection import Selection
from streams.warehouse.queries.usage import Table, allocated_time, capacity_time

POOL_COLUMNS = ("cluster", "pool")

Pool = tuple[int, str, str]
"""The number of a period, a cluster under all its names, and a pool: the unit within which idle time is shared."""


class IdleTime:
    def __init__(self, warehouse: Warehouse, selection: Selection, period_of: Sequence[int]) -> None:
        """`period_of` gives each slice's period. The selection's filters change nobody's share."""
        named = selection.parameters["cluster"]
        whole = replace(selection, filters={"cluster": [named]} if named else {})
        self._period_of = period_of
        self._families = Families() if named else twin_families(warehouse)
        self.nodes = capacity_time(warehouse, whole, [], PRICE_SELECTORS)
        """The `idle_ms` of all nodes, by slice and by all that a price may depend on."""
        self.used: dict[Pool, float] = defaultdict(float)
        pods = allocated_time(warehouse, whole, [], POOL_COLUMNS)
        for pool, gpu_ms in zip(self.pools(pods), pods["gpu_ms"], strict=True):
            self.used[pool] += gpu_ms

    def pools(self, table: Table) -> list[Pool]:
        """The pool of each row. The table must have the `POOL_COLUMNS`."""
        return [
            (self._period_of[number], self._families[cluster], pool)
            for number, cluster, pool in zip(table["slice"], table["cluster"], table["pool"], strict=True)
        ]

    def shares(self, use: Table) -> list[tuple[Pool, float]]:
        """For each row of use, its pool and the fraction of that pool's idle time that it bears."""
        return [
            (pool, gpu_ms / self.used[pool] if self.used[pool] else 0.0)
            for pool, gpu_ms in zip(self.pools(use), use["gpu_ms"], strict=True)
        ]
