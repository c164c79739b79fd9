"""Tentative changes to the live state, each with its undo. A cycle copies nothing."""

from typing import NamedTuple

from streams.model import ClusterInfo, Resource, TaskInfo, TaskStatus
from streams.model.devices import AllocatedClaim
from streams.model.task import PENDING, CardShares


class Assignment(NamedTuple):
    """The part of a task that scheduling changes."""

    status: TaskStatus
    node_name: str
    resreq: Resource
    cards: CardShares
    started: int
    allocated_claims: tuple[AllocatedClaim, ...] = ()


def assignment(task: TaskInfo) -> Assignment:
    return Assignment(
        task.status, task.node_name, task.resreq, task.cards, task.started, task.allocated_claims
    )


def unplaced(task: TaskInfo) -> Assignment:
    return Assignment(PENDING, "", task.shape.charge(task.shape.gpu.nominal_units), (), 0)


def move(cluster: ClusterInfo, task: TaskInfo, to: Assignment) -> None:
    cluster.uncharge(task)
    task.status, task.node_name, task.resreq, task.cards, task.started, task.allocated_claims = to
    cluster.add_task(task)


class Statement:
    def __init__(self, cluster: ClusterInfo) -> None:
        self._cluster = cluster
        self._undo: list[tuple[TaskInfo, Assignment]] = []

    def move(self, task: TaskInfo, to: Assignment) -> None:
        self._undo.append((task, assignment(task)))
        move(self._cluster, task, to)

    def mark(self) -> int:
        return len(self._undo)

    def roll_back(self, mark: int = 0) -> None:
        while len(self._undo) > mark:
            move(self._cluster, *self._undo.pop())

    def moved(self, since: int = 0) -> dict[TaskInfo, Assignment]:
        """Each task that has moved, with where it stood before, in order."""
        before: dict[TaskInfo, Assignment] = {}
        for task, stood in self._undo[since:]:
            before.setdefault(task, stood)
        return before
