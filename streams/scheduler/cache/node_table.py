"""The nodes as NumPy columns, so that fit and score are computed for all of them at once."""

from collections.abc import Hashable, Mapping
from itertools import repeat
from operator import gt, sub
from struct import Struct
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streams.model import JobInfo, NodeInfo, Resource, TaskInfo
from streams.model.gpus import NO_GPUS, NodeGpus
from streams.model.resource import CPU, GPUS, MEMORY, is_physical

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]

PODS = "pods"
ABSENT = "(absent)"
"""The column of every resource that no node has."""

_LOWEST = -(2**60)
_LOG_LENGTH = 40_000
_LABEL_SETS_KEPT = 256
_LOADS_KEPT = 4096


class _Load(NamedTuple):
    """What is measured of a node."""

    signature: bytes
    packed: bytes
    """Its room and cards, now and in future, as they lie in the array."""
    rooms: tuple[int, ...]


class ChangeLog:
    """Rows in the order in which they changed. Each reader keeps its own position."""

    def __init__(self) -> None:
        self.rows: list[int] = []
        self._dropped = 0

    @property
    def position(self) -> int:
        return self._dropped + len(self.rows)

    def since(self, position: int) -> list[int] | None:
        """Return the rows that changed since a position, or None if the log no longer reaches back that far."""
        return self.rows[position - self._dropped :] if position >= self._dropped else None

    def trim(self) -> None:
        if len(self.rows) > _LOG_LENGTH:
            self._dropped += _LOG_LENGTH // 2
            del self.rows[: _LOG_LENGTH // 2]


class NodeTable:
    """One row for each node; a deleted node's row is empty until another takes it. Read after `sync`."""

    def __init__(self) -> None:
        self.names = [PODS, CPU, MEMORY, ABSENT, GPUS]
        self.nodes: list[NodeInfo | None] = []
        self.row_of: dict[str, int] = {}
        self.inventories: list[NodeGpus] = [NO_GPUS]
        self.layout = 0
        """Rises whenever the arrays change shape."""
        self.changes = 0
        """Rises by one whenever a node changes, or a pod comes to one or leaves it. It needs no `sync`."""
        self.load_log = ChangeLog()
        self.node_log = ChangeLog()
        """Of changes to the Node objects themselves."""
        self.releasing_rows: set[int] = set()
        self.signatures: list[bytes] = []
        """Equal for rows that are alike in all that a load score may read."""
        self.allocatable: Ints = np.zeros((0, 0), np.int64)
        self.idle: Ints = np.zeros((0, 0), np.int64)
        """What can be taken now, without touching what pipelined tasks wait for."""
        self.future_idle: Ints = np.zeros((0, 0), np.int64)
        self.cards: Ints = np.zeros((0, 0), np.int64)
        """The same for each card, in `CARD` parts."""
        self.future_cards: Ints = np.zeros((0, 0), np.int64)
        self.inventory: Ints = np.zeros(0, np.int64)
        """Indexes into `inventories`."""
        self.present: Mask = np.zeros(0, np.bool_)
        self.version: Ints = np.zeros(0, np.int64)
        self._sizes: dict[int, tuple[int, ...]] = {}
        self._kinds: dict[int, bytes] = {}
        """Equal for rows with the same size and inventory."""
        self._measurements = 0
        self._stale: dict[int, None] = {}
        self._rooms: list[tuple[int, ...]] = []
        self._before: dict[int, tuple[int, ...]] = {}
        self._known_loads: dict[tuple[Any, ...], _Load] = {}
        self._free_rows: list[int] = []
        self._domains: dict[tuple[str, ...], tuple[int, Ints]] = {}
        self._models: tuple[int, dict[str, Mask]] = (-1, {})
        self._reshape(16, 0)

    def column(self, name: str) -> int:
        return self.names.index(name if name in self.names else ABSENT)

    def vector(self, amounts: Mapping[str, int], pods: int = 1) -> Ints:
        vector = np.zeros(len(self.names), np.int64)
        for name, amount in amounts.items():
            if name == GPUS or not is_physical(name):
                vector[self.column(name)] = amount
        vector[0] = pods
        return vector

    def node_at(self, row: int) -> NodeInfo:
        node = self.nodes[row]
        assert node is not None
        return node

    def state_of(self, row: int) -> Hashable:
        """Return a key that is equal for nodes that fill up alike, or None if the node has none. It needs no `sync`."""
        node = self.node_at(row)
        if node.releasing_tasks or node.pipelined_tasks or node.gpus.card_limits:
            return None
        return self._kinds[row], node.load_key()

    def domains(self, *labels: str) -> Ints:
        """Number each combination of these labels' values, and give -1 to a node that lacks one."""
        cached = self._domains.get(labels)
        if cached is None or cached[0] != self.node_log.position:
            if len(self._domains) >= _LABEL_SETS_KEPT:
                self._domains.clear()
            numbers: dict[tuple[str, ...], int] = {}
            domains = np.full(len(self.nodes), -1, np.int64)
            for row, node in enumerate(self.nodes):
                if node and all(label in node.labels for label in labels):
                    domains[row] = numbers.setdefault(
                        tuple(node.labels[each] for each in labels), len(numbers)
                    )
            cached = self._domains[labels] = (self.node_log.position, domains)
        return cached[1]

    def models(self) -> dict[str, Mask]:
        """Return the rows of each GPU model that some node has."""
        if self._models[0] != self.node_log.position:
            models: dict[str, Mask] = {}
            for index in np.unique(self.inventory).tolist():
                if (gpus := self.inventories[index]).total:
                    models[gpus.model] = (self.inventory == index) | models.get(gpus.model, False)
            self._models = (self.node_log.position, models)
        return self._models[1]

    def node_changed(self, node: NodeInfo) -> None:
        row = self.row_of.get(node.name)
        if node.node is None:
            if row is not None:
                del self.row_of[node.name]
                self._free_rows.append(row)
                self._describe(row, None)
            return
        unknown = [
            name for name in node.allocatable.scalars if name not in self.names and not is_physical(name)
        ]
        crowded = row is None and not self._free_rows
        if unknown or crowded or node.gpus.cards > self.cards.shape[1]:
            self.names += unknown
            rows = len(self.nodes) + (len(self.nodes) // 4 + 16 if crowded else 0)
            self._reshape(rows, max(node.gpus.cards, self.cards.shape[1]))
        if row is None:
            row = self.row_of[node.name] = self._free_rows.pop()
        self._describe(row, node)

    def added(self, task: TaskInfo, job: JobInfo) -> None:
        row = self.row_of.get(task.node_name)
        if row is not None:
            self._stale[row] = None
            self.changes += 1

    removed = added

    def sync(self) -> None:
        if not self._stale:
            return
        for row in self._stale:
            self._before.setdefault(row, self._rooms[row])
            self._measure(row)
        self.load_log.rows += self._stale
        self._stale.clear()

    def trim_logs(self) -> None:
        self.load_log.trim()
        self.node_log.trim()

    def pop_gained_rows(self) -> list[int]:
        """Return the rows that have more of something than at the last call."""
        self.sync()
        self.trim_logs()
        gained = []
        for row, before in self._before.items():
            now = self._rooms[row]
            if now and (not before or any(map(gt, now, before))):
                gained.append(row)
        self._before.clear()
        return gained

    def _reshape(self, rows: int, cards: int) -> None:
        added = range(len(self.nodes), rows)
        self._free_rows[:0] = reversed(added)
        self.nodes += [None] * len(added)
        self.signatures, self._rooms, self._known_loads = [b""] * rows, [()] * rows, {}
        width = len(self.names)
        self.allocatable = np.zeros((rows, width), np.int64)
        # One row of one array, since packing it is several times faster than four NumPy assignments.
        loads = np.zeros((rows, 2 * (width + cards)), np.int64)
        self.idle, self.future_idle, self.cards, self.future_cards = np.hsplit(
            loads, [width, 2 * width, 2 * width + cards]
        )
        self._loads, self._load_row = loads.data.cast("B"), Struct(f"{loads.shape[1]}q")
        self._card_count = cards
        self.inventory, self.version = np.zeros((2, rows), np.int64)
        self.present = np.zeros(rows, np.bool_)
        self.layout += 1
        for row, node in enumerate(self.nodes):
            if node:
                self._describe(row, node)

    def _describe(self, row: int, node: NodeInfo | None) -> None:
        self.nodes[row], self.present[row] = node, node is not None
        gpus, size = (node.gpus, node.allocatable) if node else (NO_GPUS, Resource())
        if gpus not in self.inventories:
            self.inventories.append(gpus)
        self.inventory[row] = self.inventories.index(gpus)
        self.allocatable[row] = self._sizes[row] = (size.max_task_num, *map(size.get, self.names[1:]))
        self._kinds[row] = self.allocatable[row].tobytes() + self.inventory[row].tobytes()
        self.node_log.rows.append(row)
        self.changes += 1
        self._stale[row] = None

    def _measure(self, row: int) -> None:
        node, length = self.nodes[row], self._load_row.size
        self._measurements += 1
        self.version[row] = self._measurements
        self.releasing_rows.discard(row)
        if node is None:
            load = _Load(b"", bytes(length), ())
        elif node.releasing_tasks or node.pipelined_tasks:
            load = self._load_of(row, node)
            if node.releasing_tasks:
                self.releasing_rows.add(row)
        else:
            # Nodes of one kind fill up through the same few states.
            state = (self._kinds[row], node.load_key())
            load = self._known_loads.get(state) or self._learn(state, self._load_of(row, node))
        self.signatures[row], self._loads[row * length : (row + 1) * length], self._rooms[row] = load

    def _learn(self, state: tuple[Any, ...], load: _Load) -> _Load:
        if len(self._known_loads) >= _LOADS_KEPT:
            self._known_loads.clear()
        self._known_loads[state] = load
        return load

    def _load_of(self, row: int, node: NodeInfo) -> _Load:
        room = future = self._less(self._sizes[row], node.used, len(node.tasks) - node.pipelined_tasks)
        padding = [0] * (self._card_count - node.gpus.cards)
        cards = future_cards = node.idle_by_card() + padding
        if node.releasing_tasks or node.pipelined_tasks:
            change = node.pipelined.clone().sub(node.releasing)
            future = self._less(room, change, node.pipelined_tasks - node.releasing_tasks)
            future_cards = node.idle_by_card(node.card_use(future=True)) + padding
            room, cards = tuple(map(min, room, future)), list(map(min, cards, future_cards))
        packed = self._load_row.pack(*room, *future, *cards, *future_cards)
        return _Load(self._kinds[row] + packed, packed, room + future)

    def _less(self, size: tuple[int, ...], used: Resource, pods: int) -> tuple[int, ...]:
        taken = (pods, used.milli_cpu, used.memory, *map(used.scalars.get, self.names[3:], repeat(0)))
        left = tuple(map(sub, size, taken))
        return left if min(left) > _LOWEST else tuple(max(each, _LOWEST) for each in left)
