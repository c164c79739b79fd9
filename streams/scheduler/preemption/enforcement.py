"""Warns of, and carries out, the evictions that a time limit or maintenance calls for."""

from collections.abc import Sequence
from typing import NamedTuple
from zlib import crc32

from streams.messages.events import DueEviction, EvictionWarning, Placement
from streams.model import ClusterInfo, JobInfo, TaskInfo
from streams.model.protection import is_critical
from streams.model.task import ALLOCATED_STATUSES, BINDING, RELEASING
from streams.scheduler.binding.assumed import AssumeCache
from streams.scheduler.framework.reasons import EvictionReason
from streams.scheduler.framework.recorder import EventRecorder
from streams.scheduler.framework.statement import assignment, move
from streams.scheduler.preemption.eligibility import DisruptionBudgets, Disruptions, EvictionEligibility
from streams.scheduler.preemption.victims import can_spare
from streams.timestamps import SECOND, format_time

_FIRST_RETRY = 10 * SECOND
_BEING_BOUND = "a member of its gang is being bound"


class Cause(NamedTuple):
    reason: EvictionReason
    due: int | None
    """None withdraws a warning."""
    author: str = ""
    note: str = ""
    revision: int = 0
    """Tells apart the events of causes that are otherwise equal."""


def next_try(now: int, due: int) -> int:
    """Return when to try again an eviction that is overdue. The pauses grow, since most obstacles last."""
    return now + max(_FIRST_RETRY, (now - due) // 10)


class Enforcer:
    def __init__(
        self,
        cluster: ClusterInfo,
        assumed: AssumeCache,
        eligibility: EvictionEligibility,
        recorder: EventRecorder,
    ) -> None:
        self._cluster = cluster
        self._assumed = assumed
        self._eligibility = eligibility
        self._recorder = recorder
        self._told: dict[str, set[tuple[Cause, str]]] = {}
        """By pod UID, the obstacles that have been announced."""

    def forget(self, task: TaskInfo) -> None:
        self._told.pop(task.uid, None)

    def warn(self, job: JobInfo, tasks: Sequence[TaskInfo], cause: Cause, obstacle: str = "") -> None:
        recorder, obstacle = self._recorder, obstacle or job.spared_because
        data = DueEviction(
            **recorder.about(job),
            victims=[Placement(task.name, task.uid, task.node_name) for task in tasks],
            reason=str(cause.reason),
            due=None if cause.due is None else format_time(cause.due),
            obstacle=obstacle,
            author=cause.author,
            note=cause.note,
        )
        first = min(task.uid for task in tasks)
        key = f"warning/{recorder.mode}/{cause.reason}/{first}/{cause.due}/{cause.revision}/{crc32(obstacle.encode())}"
        recorder.emit(EvictionWarning, job, data, key)

    def evict(self, job: JobInfo, tasks: Sequence[TaskInfo], cause: Cause) -> dict[TaskInfo, str]:
        """Evict a job's pods, with all its others unless it can spare them. Return those that stay, and why."""
        tasks = [task for task in tasks if not self._assumed.was_announced(task)]
        if not tasks:
            return {}
        groups = (
            [[task] for task in tasks]
            if can_spare(job, tasks)
            else [job.tasks_in(*sorted(ALLOCATED_STATUSES))]
        )
        budgets, disruptions = self._eligibility.budgets(), Disruptions()
        victims, left = list[TaskInfo](), dict[TaskInfo, str]()
        for group in groups:
            if obstacle := self._obstacle(group, budgets, disruptions):
                left |= dict.fromkeys(group, obstacle)
            else:
                victims += group
                disruptions += budgets.tally(group)
        if victims:
            statuses = {task: task.status for task in victims}
            for task in victims:
                move(self._cluster, task, assignment(task)._replace(status=RELEASING))
            self._assumed.assume_eviction(statuses, job)
            self._assumed.publish_eviction(victims, None, cause.reason, author=cause.author, note=cause.note)
        self._announce_obstacles(job, left, cause)
        return left

    def _obstacle(self, group: list[TaskInfo], budgets: DisruptionBudgets, disruptions: Disruptions) -> str:
        for task in group:
            if is_critical(task):
                return "it keeps the cluster or its node running"
            if task.status is BINDING:
                return _BEING_BOUND
            if obstacle := self._eligibility.obstacle(task, budgets):
                return obstacle
        return "" if budgets.allow(disruptions + budgets.tally(group)) else "a disruption budget protects it"

    def _announce_obstacles(self, job: JobInfo, left: dict[TaskInfo, str], cause: Cause) -> None:
        news: dict[str, list[TaskInfo]] = {}
        for task, obstacle in left.items():
            told = self._told.setdefault(task.uid, set())
            if task.managed and obstacle != _BEING_BOUND and (cause, obstacle) not in told:
                told.add((cause, obstacle))
                news.setdefault(obstacle, []).append(task)
        for obstacle, tasks in news.items():
            self.warn(job, tasks, cause, obstacle)
