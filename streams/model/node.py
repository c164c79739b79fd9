"""A node and what its pods hold."""

from collections import Counter
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

from streams.kubetypes.node import Node
from streams.model.cards import take_unindexed
from streams.model.controls import MaintenanceWindow
from streams.model.gpus import NO_GPUS, NodeGpus
from streams.model.resource import CARD, Resource
from streams.model.task import PIPELINED, RELEASING, CardShares, TaskInfo, TaskStatus


class NodePhase(IntEnum):
    READY = 1
    NOT_READY = 2

    def __str__(self) -> str:
        return "Ready" if self is NodePhase.READY else "NotReady"


@dataclass(frozen=True, slots=True)
class NodeState:
    phase: NodePhase
    reason: str = ""


_READY = NodeState(NodePhase.READY)
_NOT_READY = NodeState(NodePhase.NOT_READY, "NotReady")
_UNINITIALIZED = NodeState(NodePhase.NOT_READY, "UnInitialized")


class NodeInfo:
    """A node with its tasks and their sums.

    Tasks are always recorded: before their node is known, after it has gone, and when they overfill it.
    """

    __slots__ = (
        "_card_use",
        "_counted",
        "allocatable",
        "capability",
        "changes",
        "gpus",
        "maintenance",
        "name",
        "node",
        "others",
        "pipelined",
        "pipelined_tasks",
        "releasing",
        "releasing_tasks",
        "state",
        "tasks",
        "under_maintenance",
        "used",
    )

    def __init__(self, name: str) -> None:
        self.name = name
        self.node: Node | None = None
        self.state = _UNINITIALIZED
        self.maintenance: MaintenanceWindow | None = None
        self.under_maintenance = False
        """The scheduler sets it during the window, when the node counts as cordoned."""
        self.gpus = NO_GPUS
        self.allocatable = Resource()
        self.capability = Resource()
        self.used = Resource()
        self.releasing = Resource()
        self.pipelined = Resource()
        self.releasing_tasks = 0
        self.pipelined_tasks = 0
        self.changes = 0
        """Rises whenever a task comes or goes."""
        self.tasks: dict[str, TaskInfo] = {}
        self.others: dict[str, Any] = {}
        """For plugins' own use."""
        # What each task was added with, since the task itself may change afterwards.
        self._counted: dict[str, tuple[TaskStatus, Resource, CardShares]] = {}
        self._card_use: dict[int, int] = {}

    @property
    def idle(self) -> Resource:
        return self.allocatable.clone().sub(self.used)

    @property
    def future_idle(self) -> Resource:
        """What will be idle once the terminating pods have gone and the pipelined ones are bound."""
        return self.idle.add(self.releasing).sub(self.pipelined)

    @property
    def ready(self) -> bool:
        return self.state is _READY

    @property
    def labels(self) -> dict[str, str]:
        return self.node.metadata.labels if self.node else {}

    def pods(self) -> list[dict[str, Any]]:
        return [task.pod for task in self.tasks.values()]

    def set_node(
        self,
        node: Node | None,
        allocatable: Resource | None = None,
        capability: Resource | None = None,
        gpus: NodeGpus = NO_GPUS,
    ) -> None:
        """Take a node's new state, or None when it is deleted. `streams.kube.update_node` reads one."""
        self.node = node
        self.allocatable = allocatable or Resource()
        self.capability = capability or self.allocatable
        if node is None:
            self.state, self.maintenance = _UNINITIALIZED, None
            return
        self.gpus = gpus
        unready = any(each.type == "Ready" and each.status != "True" for each in node.status.conditions)
        self.state = _NOT_READY if unready else _READY

    def add_task(self, task: TaskInfo) -> None:
        """Charge a task to this node. Adding it again replaces it."""
        if task.uid in self.tasks:
            self.remove_task(task)
        status = task.status
        self.changes += 1
        self.tasks[task.uid] = task
        self._counted[task.uid] = (status, task.resreq, task.cards)
        if status is PIPELINED:
            self.pipelined.add(task.resreq)
            self.pipelined_tasks += 1
            return
        self.used.add(task.resreq)
        for index, units in task.cards:
            self._card_use[index] = self._card_use.get(index, 0) + units
        if status is RELEASING:
            self.releasing.add(task.resreq)
            self.releasing_tasks += 1

    def update_task(self, task: TaskInfo) -> None:
        self.add_task(task)

    def remove_task(self, task: TaskInfo) -> None:
        """Remove a task and subtract what it was added with. An unknown task changes nothing."""
        if self.tasks.pop(task.uid, None) is None:
            return
        self.changes += 1
        status, resreq, cards = self._counted.pop(task.uid)
        if status is PIPELINED:
            self.pipelined.sub(resreq)
            self.pipelined_tasks -= 1
            return
        self.used.sub(resreq)
        for index, units in cards:
            if left := self._card_use.pop(index, 0) - units:
                self._card_use[index] = left
        if status is RELEASING:
            self.releasing.sub(resreq)
            self.releasing_tasks -= 1

    def load_key(self) -> tuple[object, ...]:
        """Return a cache key that is equal only for the same task count, amounts and use of cards."""
        used = self.used
        return (
            len(self.tasks),
            used.milli_cpu,
            used.memory,
            *used.scalars,
            *used.scalars.values(),
            frozenset(self._card_use.items()),
            *(self._full_cards() if self.gpus.card_limits else ()),
        )

    def _full_cards(self) -> list[int]:
        """The cards that have as many pods as may share them."""
        limits = self.gpus.card_limits
        if not limits:
            return []
        holders = Counter(index for _, _, cards in self._counted.values() for index, _ in cards)
        return [index for index, limit in enumerate(limits) if 0 < limit <= holders[index]]

    def card_use(self, *, future: bool = False) -> dict[int, int]:
        """`CARD` parts held of each card: now, or once the releasing tasks give way to the pipelined ones."""
        use = dict(self._card_use)
        if future and (self.releasing_tasks or self.pipelined_tasks):
            for status, _, cards in self._counted.values():
                sign = (status is PIPELINED) - (status is RELEASING)
                for index, units in cards:
                    use[index] = use.get(index, 0) + sign * units
        return use

    def idle_by_card(self, use: dict[int, int] | None = None) -> list[int]:
        """Return each card's free `CARD` parts, under `use` or the present use. A failed card has none."""
        count = self.gpus.cards
        room = [CARD] * count
        unplaced = []
        for index, units in (self._card_use if use is None else use).items():
            if 0 <= index < count:
                room[index] = CARD - units if units < CARD else 0
            elif units > 0:
                unplaced.append((index, units))
        for index in self.gpus.unhealthy_cards:
            if index < count:
                room[index] = 0
        for index in self._full_cards():
            # Less use than at present means that a pod has left the card.
            if use is None or use.get(index, 0) >= self._card_use.get(index, 0):
                room[index] = 0
        if unplaced:
            take_unindexed(room, unplaced)
        return room

    def clone(self) -> "NodeInfo":
        copy = NodeInfo(self.name)
        copy.set_node(self.node, self.allocatable.clone(), self.capability.clone(), self.gpus)
        copy.others, copy.maintenance = self.others, self.maintenance
        copy.under_maintenance = self.under_maintenance
        for task in self.tasks.values():
            copy.add_task(task.clone())
        return copy

    def __str__(self) -> str:
        return (
            f"node {self.name}: {self.state.phase}, idle <{self.idle}>, used <{self.used}>, "
            f"releasing <{self.releasing}>"
        )
