"""How far each node is from holding a pod, kept up to date for the nodes that change."""

import numpy as np

from streams.model.resource import GPUS
from streams.scheduler.cache.demand import Demand
from streams.scheduler.cache.node_table import Floats, NodeTable

_DEMANDS_KEPT = 64
_TIE_BREAK = 1e-3


class DrainCosts:
    def __init__(self, table: NodeTable) -> None:
        self._table = table
        self._known: dict[tuple[Demand, bool], tuple[int, Floats]] = {}

    def of(self, demand: Demand, *, alone: bool) -> Floats:
        """By row, about how many pods must leave. The slowest of them sets the wait, so fewer is sooner.

        Among equals, a pod that is `alone` idles the least room meanwhile, and a gang keeps the most.
        """
        table, key = self._table, (demand, alone)
        position, costs = self._known.pop(key) if key in self._known else (-1, np.zeros(len(table.nodes)))
        changed = table.load_log.since(position)
        wanted = [(column, amount) for column, amount in enumerate(demand.vector.tolist()) if amount]
        for row in table.row_of.values() if changed is None else set(changed):
            costs[row] = self._cost(row, wanted, alone)
        self._known[key] = (table.load_log.position, costs)
        if len(self._known) > _DEMANDS_KEPT:
            del self._known[next(iter(self._known))]
        return costs

    def _cost(self, row: int, wanted: list[tuple[int, int]], alone: bool) -> float:
        table = self._table
        node, sizes, rooms = (
            table.nodes[row],
            table.allocatable[row].tolist(),
            table.future_idle[row].tolist(),
        )
        of_used = of_size = 0.0
        for column, amount in wanted:
            lacking = amount - rooms[column]
            if lacking > 0:
                of_used = max(of_used, lacking / max(sizes[column] - rooms[column], 1))
                of_size = max(of_size, lacking / max(sizes[column], 1))
        if node is None or not of_used:
            return 0
        pods = sum([GPUS in task.resreq.scalars for task in node.tasks.values()])
        return of_used * max(pods, 1) + _TIE_BREAK * (1 - of_size if alone else of_size)
