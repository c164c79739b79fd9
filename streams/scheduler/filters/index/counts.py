"""How many pods of some set each node holds, now and in future."""

from collections.abc import Iterable

import numpy as np

from streams.model import TaskInfo
from streams.model.task import PIPELINED, RELEASING
from streams.scheduler.cache.node_table import Ints, Mask, NodeTable

Rejections = list[tuple[str, Mask]]

_STAYING, _LEAVING, _COMING = range(3)
# Sets are many and mostly small, so only one that spans more nodes than this keeps an array.
_FEW_NODES = 64


class Counts:
    __slots__ = ("_array", "_by_node", "_moving", "_position", "_table")

    def __init__(self, table: NodeTable) -> None:
        self._table = table
        self._by_node: dict[str, list[int]] = {}
        self._moving = 0
        self._array: Ints | None = None
        self._position = -1

    def __bool__(self) -> bool:
        return bool(self._by_node)

    @property
    def node_names(self) -> Iterable[str]:
        return self._by_node.keys()

    def change(self, task: TaskInfo, by: int) -> None:
        name, status = task.node_name, task.status
        kind = _LEAVING if status is RELEASING else _COMING if status is PIPELINED else _STAYING
        here = self._by_node.setdefault(name, [0, 0, 0])
        here[kind] += by
        if not any(here):
            del self._by_node[name]
        if kind != _STAYING:
            self._moving += by
        if self._array is not None:
            if self._position != self._table.node_log.position or len(self._by_node) < _FEW_NODES // 2:
                self._array = None
            elif name in self._table.row_of:
                self._array[kind, self._table.row_of[name]] += by

    def moments(self, future: bool) -> tuple[bool, ...]:
        """The values of `future` to check. A pod that starts now has to suit the future too."""
        return (True, False) if self._moving and not future else (True,)

    def at(self, future: bool, *, leaving: bool = True) -> Ints:
        """By row. Releasing pods count now, unless not `leaving`; pipelined ones count in future."""
        return add_up(self._table, [(self, 1)], leaving=leaving and not future, coming=future)

    def add_to(self, totals: Ints, weight: int, leaving: bool, coming: bool) -> None:
        row_of = self._table.row_of
        if len(self._by_node) <= _FEW_NODES:
            for name, here in self._by_node.items():
                if name in row_of:
                    count = here[_STAYING] + leaving * here[_LEAVING] + coming * here[_COMING]
                    totals[row_of[name]] += weight * count
            return
        array = self._as_array()
        for kind, counted in enumerate((True, leaving and self._moving, coming and self._moving)):
            if counted:
                totals += array[kind] * weight

    def _as_array(self) -> Ints:
        table = self._table
        if self._array is None or self._position != table.node_log.position:
            self._array = np.zeros((3, len(table.nodes)), np.int64)
            self._position = table.node_log.position
            for name in self._by_node.keys() & table.row_of.keys():
                self._array[:, table.row_of[name]] = self._by_node[name]
        return self._array


def add_up(table: NodeTable, weighted: Iterable[tuple[Counts, int]], *, leaving: bool, coming: bool) -> Ints:
    """By row: the pods that stay, with the releasing and the pipelined ones if asked."""
    totals = np.zeros(len(table.nodes), np.int64)
    for counts, weight in weighted:
        counts.add_to(totals, weight, leaving, coming)
    return totals


def effective(table: NodeTable, rejections: Rejections) -> Rejections:
    """Those that rule out some node. Any other would only have the pod tried again more often."""
    return [(cause, rows) for cause, rows in rejections if (rows & table.present).any()]
