"""Keeps a lost member's room for the moment that its controller takes to replace it."""

from dataclasses import dataclass, field

import numpy as np

from streams.model import ClusterInfo, JobInfo, TaskInfo
from streams.model.task import FAILED, RELEASING, SUCCEEDED
from streams.scheduler.cache.node_table import Ints, NodeTable
from streams.scheduler.framework.wakeups import ClusterEvent, Wakeups
from streams.scheduler.pending.request import has_placed_pods
from streams.timestamps import SECOND

_KEPT_FOR = 30 * SECOND


@dataclass(slots=True)
class ReplacementReservation:
    """A reservation for a gang's lost members, which nobody may backfill."""

    job: JobInfo
    rows: Ints
    row_set: frozenset[int]
    claims: Ints
    start: None = None


@dataclass(slots=True)
class _Losses:
    job: JobInfo
    until: int = 0
    members: dict[str, TaskInfo] = field(default_factory=dict)


class Replacements:
    def __init__(self, cluster: ClusterInfo, table: NodeTable, wakeups: Wakeups) -> None:
        self._cluster = cluster
        self._table = table
        self._wakeups = wakeups
        self._losses: dict[str, _Losses] = {}
        self._open: dict[str, _Losses] = {}

    def note_deletion(self, task: TaskInfo) -> None:
        job = self._cluster.jobs.get(task.job)
        if job and job.min_available > 1 and task.status is not SUCCEEDED:
            self._note(job, task, afresh=task.status is RELEASING)

    def review(self, job: JobInfo) -> None:
        """Start or stop keeping room for a changed job. Once the replacement exists, it goes first as a repair."""
        if job.min_available > 1 and has_placed_pods(job) and job.valid_task_num() < job.min_available:
            for task in job.tasks_in(FAILED, RELEASING):
                self._note(job, task, afresh=False)
            losses = self._losses.get(job.key)
            if losses and self._cluster.now < losses.until:
                self._open[job.key] = losses
                self._wakeups.requeue_at(job.key, losses.until)
                return
        elif self._losses:
            self._losses.pop(job.key, None)
        if job.key in self._open:
            del self._open[job.key]
            self._wakeups.post(ClusterEvent.REPLACEMENT_RELEASED)

    def reservations(self) -> list[ReplacementReservation]:
        table, kept = self._table, []
        for losses in self._open.values():
            claims: dict[int, Ints] = {}
            for task in losses.members.values():
                if (row := table.row_of.get(task.node_name)) is not None:
                    claims[row] = table.vector(task.resreq.amounts()) + claims.get(row, 0)
            if claims:
                kept.append(
                    ReplacementReservation(
                        losses.job, np.array([*claims]), frozenset(claims), np.array([*claims.values()])
                    )
                )
        return kept

    def _note(self, job: JobInfo, task: TaskInfo, *, afresh: bool) -> None:
        losses = self._losses.setdefault(job.key, _Losses(job))
        if afresh or task.uid not in losses.members:
            losses.members[task.uid], losses.until = task, self._cluster.now + _KEPT_FOR
