"""The maintenance windows that have yet to end, as masks over the node table."""

import numpy as np

from streams.model.controls import MaintenanceWindow
from streams.scheduler.cache.node_table import Ints, Mask, NodeTable
from streams.timestamps import LATEST


class MaintenanceWindows:
    def __init__(self, table: NodeTable) -> None:
        self._table = table
        self.by_node: dict[str, MaintenanceWindow] = {}
        self._starts: Ints = np.zeros(0, np.int64)
        self._measured_at = -1

    def set(self, by_node: dict[str, MaintenanceWindow]) -> None:
        self.by_node, self._measured_at = by_node, -1

    def closed_rows(self, end: int) -> Mask | None:
        """Return the rows whose window starts before that time, or None if there are none."""
        table = self._table
        if self._measured_at != table.node_log.position:
            self._measured_at, self._starts = table.node_log.position, np.full(len(table.nodes), LATEST)
            for name in self.by_node.keys() & table.row_of.keys():
                self._starts[table.row_of[name]] = self.by_node[name].start
        closed: Mask = self._starts < end
        return closed if closed.any() else None
