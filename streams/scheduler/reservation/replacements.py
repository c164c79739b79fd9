"""Keeps a lost member's room for the moment that its controller takes to replace it."""

from dataclasses import dataclass, field

import numpy as np

from streams.model import JobInfo, TaskInfo
from streams.model.task import FAILED, RELEASING, SUCCEEDED
from streams.scheduler.cache.node_table import Ints
from streams.scheduler.framework.session import EVERYTHING, Session
from streams.scheduler.pending.request import holds_nodes
from streams.timestamps import SECOND

_KEPT_FOR = 30 * SECOND


@dataclass(slots=True)
class ReplacementReservation:
    """Read like a reservation that nobody may backfill."""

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
    def __init__(self, session: Session) -> None:
        self._session = session
        self._losses: dict[str, _Losses] = {}
        self._open: dict[str, _Losses] = {}

    def note_deletion(self, task: TaskInfo) -> None:
        job = self._session.cluster.jobs.get(task.job)
        if job and job.min_available > 1 and task.status is not SUCCEEDED:
            self._note(job, task, afresh=task.status is RELEASING)

    def review(self, job: JobInfo) -> None:
        """Call it for each changed job. Once the replacement exists, it goes first by its own right."""
        if job.min_available > 1 and holds_nodes(job) and job.valid_task_num() < job.min_available:
            for task in job.tasks_in(FAILED, RELEASING):
                self._note(job, task, afresh=False)
            losses = self._losses.get(job.key)
            if losses and self._session.cluster.now < losses.until:
                self._open[job.key] = losses
                self._session.timers.set(job.key, losses.until)
                return
        elif self._losses:
            self._losses.pop(job.key, None)
        if job.key in self._open:
            del self._open[job.key]
            self._session.timers.set(EVERYTHING, 0)

    def kept(self) -> list[ReplacementReservation]:
        columns, kept = self._session.columns, []
        for losses in self._open.values():
            claims: dict[int, Ints] = {}
            for task in losses.members.values():
                if (row := columns.row_of.get(task.node_name)) is not None:
                    claims[row] = columns.vector(task.resreq.amounts()) + claims.get(row, 0)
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
            losses.members[task.uid], losses.until = task, self._session.cluster.now + _KEPT_FOR
