"""How far each node is from holding a pod, kept up to date for the nodes that change."""

import numpy as np

from streams.model import NodeInfo
from streams.model.resource import GPUS
from streams.scheduler.cache.demand import Demand
from streams.scheduler.cache.node_table import Floats, NodeTable

_DEMANDS_KEPT = 64
_TIE_BREAK = 1e-3
_SERVICES = frozenset(("DaemonSet", "ReplicaSet", "StatefulSet"))
_HOPELESS = 1e4


class DrainCosts:
    def __init__(self, columns: NodeTable) -> None:
        self._columns = columns
        self._known: dict[tuple[Demand, bool], tuple[int, Floats]] = {}

    def of(self, demand: Demand, *, alone: bool) -> Floats:
        """By row, about how many pods must leave. The slowest of them sets the wait, so fewer is sooner.

        Among equals, a pod that is `alone` idles the least room meanwhile, and a gang keeps the most.
        """
        columns, key = self._columns, (demand, alone)
        position, efforts = self._known.pop(key) if key in self._known else (-1, np.zeros(len(columns.nodes)))
        changed = columns.load_log.since(position)
        wanted = [(column, amount) for column, amount in enumerate(demand.vector.tolist()) if amount]
        for row in columns.row_of.values() if changed is None else set(changed):
            efforts[row] = self._effort(row, wanted, alone)
        self._known[key] = (columns.load_log.position, efforts)
        if len(self._known) > _DEMANDS_KEPT:
            del self._known[next(iter(self._known))]
        return efforts

    def _effort(self, row: int, wanted: list[tuple[int, int]], alone: bool) -> float:
        columns = self._columns
        node, sizes, rooms = (
            columns.nodes[row],
            columns.allocatable[row].tolist(),
            columns.future_room[row].tolist(),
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
        effort = of_used * max(pods, 1) + _TIE_BREAK * (1 - of_size if alone else of_size)
        return effort + _HOPELESS if self._services_are_in_the_way(node, sizes, wanted) else effort

    def _services_are_in_the_way(
        self, node: NodeInfo, sizes: list[int], wanted: list[tuple[int, int]]
    ) -> bool:
        """Such pods may never leave."""
        held = [
            task.resreq
            for task in node.tasks.values()
            if task.owner_kind in _SERVICES and not task.shape.time_limit
        ]
        names = self._columns.names
        return bool(held) and any(
            sizes[column] - sum([each.get(names[column]) for each in held]) < amount
            for column, amount in wanted
        )
