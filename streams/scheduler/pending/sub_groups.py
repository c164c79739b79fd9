"""Divides the pending pods of a job with Volcano subgroups into the sets that are placed whole."""

from collections import Counter

from streams.model import JobInfo, TaskInfo
from streams.model.pod_group import SUB_GROUP, SubGroupPolicy
from streams.model.task import ALLOCATED_STATUSES, PIPELINED, SUCCEEDED


class SubGroups:
    def __init__(self, job: JobInfo, policies: tuple[SubGroupPolicy, ...], pending: list[TaskInfo]) -> None:
        self._job = job
        self._policies = policies
        self._placed = Counter(
            _name(task) for task in job.tasks_in(*ALLOCATED_STATUSES, PIPELINED, SUCCEEDED)
        )
        by_name: dict[str, list[TaskInfo]] = {}
        for task in pending:
            by_name.setdefault(_name(task), []).append(task)
        self.units: list[list[TaskInfo]] = [[task] for task in by_name.pop("", ())]
        """Each is what a subgroup lacks, or a pod that is in none or beyond its subgroup's size."""
        self.incomplete: list[TaskInfo] = []
        """The pods of subgroups that have too few."""
        extras: list[list[TaskInfo]] = []
        # Subgroups that have lost a member come first.
        for name, tasks in sorted(by_name.items(), key=lambda each: not self._placed[each[0]]):
            missing = max(0, self._policy(name).size - self._placed[name])
            if len(tasks) < missing:
                self.incomplete += tasks
            elif missing:
                self.units.append(tasks[:missing])
            else:
                extras += ([task] for task in tasks)
        self.units += extras

    def minimum(self) -> list[TaskInfo] | None:
        """Return whole units that meet the job's minimums of pods, roles and subgroups, or None if there are none."""
        job = self._job
        whole = Counter(
            _index(name) for name, n in self._placed.items() if name and n >= self._policy(name).size
        )
        lacking = Counter({index: each.minimum for index, each in enumerate(self._policies)}) - whole
        roles = -Counter(job.role_margins())
        chosen: list[TaskInfo] = []
        spare: list[list[TaskInfo]] = []
        for unit in self.units:
            name = _name(unit[0])
            completes = bool(name) and self._placed[name] < self._policy(name).size
            if (completes and lacking[_index(name)]) or any(
                roles[task.role] or task.is_leader for task in unit
            ):
                chosen += unit
                roles -= Counter(task.role for task in unit)
                lacking -= Counter([_index(name)] if completes else [])
            else:
                spare.append(unit)
        wanted = job.min_available - job.ready_task_num()
        for unit in spare:
            if len(chosen) < wanted:
                chosen += unit
        return None if lacking or roles or len(chosen) < wanted else chosen

    def _policy(self, name: str) -> SubGroupPolicy:
        return self._policies[_index(name)]


def _name(task: TaskInfo) -> str:
    return task.labels.get(SUB_GROUP, "")


def _index(name: str) -> int:
    return int(name.partition(":")[0])
