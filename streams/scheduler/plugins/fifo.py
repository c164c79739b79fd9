"""Strict order of arrival: no job starts while an older one waits. It is there to compare policies with."""

from bisect import insort
from collections.abc import Iterator, Mapping
from itertools import count
from typing import Any

from streams.model import JobInfo, TaskInfo
from streams.model.task import PENDING
from streams.scheduler.framework.hooks import Hooks, ValidateResult
from streams.scheduler.framework.reasons import Reason
from streams.scheduler.framework.session import Session, read_arguments
from streams.settings.section import Section

_BEHIND = ValidateResult(False, Reason.BEHIND_OLDER_JOBS, "an older job must start first")


class _ArrivalOrder:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._entries: list[tuple[int, int, JobInfo]] = []
        self._pending: dict[JobInfo, int] = {}
        """The pods that wait, of each job in `_entries`."""
        self._numbers = count()

    def added(self, task: TaskInfo, job: JobInfo) -> None:
        if task.status is PENDING and task.managed:
            if job not in self._pending:
                insort(self._entries, (job.created, next(self._numbers), job))
            self._pending[job] = self._pending.get(job, 0) + 1

    def removed(self, task: TaskInfo, job: JobInfo) -> None:
        if task.status is PENDING and task.managed:
            self._pending[job] -= 1
            if not self._pending[job] and (following := next(self._waiting(), None)):
                self._session.wakeups.requeue(following)

    def check(self, job: JobInfo) -> ValidateResult | None:
        # Only here, where no placement is tentative, is it certain that a job no longer waits.
        while self._entries and not self._pending[self._entries[0][2]]:
            del self._pending[self._entries.pop(0)[2]]
        return _BEHIND if self._pending.get(job) and next(self._waiting(), job) is not job else None

    def _waiting(self) -> Iterator[JobInfo]:
        return (job for _, _, job in self._entries if self._pending[job])


def plugin(session: Session, arguments: Mapping[str, Any]) -> Hooks:
    read_arguments(arguments, Section)
    order = _ArrivalOrder(session)
    session.cluster.watchers.append(order)
    return Hooks(job_valid=order.check)
