"""A job: the pods that are scheduled and billed together."""

from collections import Counter
from collections.abc import Mapping
from copy import copy

from streams.messages.events import Suspension
from streams.model.fit_errors import FitErrors, histogram
from streams.model.job_run import JobRun
from streams.model.pod_group import PodGroup, WholeGang
from streams.model.resource import Resource
from streams.model.task import (
    ALLOCATED_STATUSES,
    FAILED,
    PENDING,
    PIPELINED,
    SUCCEEDED,
    TaskInfo,
    TaskStatus,
)

DEFAULT_QUEUE = "default"
_READY_STATUSES = ALLOCATED_STATUSES | {SUCCEEDED}


class JobInfo:
    """A job's tasks, its resolved spec and its current run. Identity and history are read from `run`."""

    __slots__ = (
        "_counted",
        "admitted",
        "allocated",
        "blocker",
        "closer_topology",
        "earlier_successes",
        "evicts_whole",
        "externally_managed",
        "job_fit_errors",
        "key",
        "may_preempt",
        "min_available",
        "min_by_role",
        "mixes_models",
        "nodes_fit_delta",
        "nodes_fit_errors",
        "on_last_try",
        "pod_group",
        "priority",
        "priority_class",
        "queue",
        "run",
        "spared_because",
        "suspension",
        "task_status_index",
        "tasks",
        "topology",
        "topology_preferred",
        "total_request",
        "whole",
    )

    def __init__(
        self,
        key: str,
        name: str = "",
        namespace: str = "",
        uid: str = "",
        queue: str = DEFAULT_QUEUE,
        user: str = "",
        priority: int = 0,
        *,
        min_available: int = 1,
        run: JobRun | None = None,
    ) -> None:
        """`name`, `namespace`, `uid` and `user` make up a run where none is given."""
        self.key = key
        self.run = run or JobRun(uid, namespace, name, 0, user, "", "")
        self.pod_group: PodGroup | None = None
        self.queue = queue
        self.priority = priority
        self.priority_class = ""
        """The class that its PodGroup or Kubeflow object names, which its pods need not have."""
        self.may_preempt = True
        self.min_available = min_available
        self.min_by_role: Mapping[str, int] = {}
        self.topology: tuple[str, ...] = ()
        """Node labels that all its pods must, or should, share the values of."""
        self.topology_preferred = False
        self.closer_topology: tuple[str, ...] = ()
        """Further labels that its pods should share within a required topology, the widest first."""
        self.mixes_models = False
        """Members of one role may get different GPU models."""
        self.blocker: tuple[str, str] | None = None
        """Reason and message, while the object that declares the job is missing or not understood."""
        self.admitted = False
        self.spared_because = ""
        """Why none of its pods may be evicted, if that is so."""
        self.evicts_whole = False
        """It cannot lose some of its pods and keep the others, not even those beyond its minimum."""
        self.on_last_try = False
        """It is a Job that would fail, and not replace its pods, if they were evicted."""
        self.suspension: Suspension | None = None
        """The object to suspend when its leader, or all of it, is evicted."""
        self.externally_managed = False
        """Kueue has admitted it, and decides on its quota and its eviction."""
        self.whole: WholeGang | None = None
        """Set if its head comes first and makes the other pods once it runs."""
        self.earlier_successes = 0
        """Pods that succeeded in a Job's earlier waves. They do not count towards this wave's minimum."""
        self._reset_tasks()

    def _reset_tasks(self) -> None:
        self.tasks: dict[str, TaskInfo] = {}
        self.task_status_index: dict[TaskStatus, dict[str, TaskInfo]] = {}
        self.allocated = Resource()
        self.total_request = Resource()
        self.job_fit_errors = ""
        """Why it waits, as last announced."""
        self.nodes_fit_errors: dict[str, FitErrors] = {}
        """By UID, for the task that did not fit."""
        self.nodes_fit_delta: dict[str, Resource] = {}
        """For the node that came closest, its idle resources less that task's request."""
        # What each task was added with, since the task itself may change afterwards.
        self._counted: dict[str, tuple[TaskStatus, Resource]] = {}

    @property
    def name(self) -> str:
        return self.run.name

    @property
    def namespace(self) -> str:
        return self.run.namespace

    @property
    def uid(self) -> str:
        return self.run.uid

    @property
    def user(self) -> str:
        return self.run.user

    @property
    def created(self) -> int:
        return self.run.submitted

    @property
    def finished(self) -> bool:
        return self.run.finished

    @property
    def evictable(self) -> bool:
        return not self.spared_because

    @property
    def bumped(self) -> int:
        """When it was bumped, for as long as that puts it first. Otherwise 0."""
        controls = self.run.controls
        return controls.bumped if controls and not controls.bump_used else 0

    @property
    def lost_member(self) -> bool:
        return self.run.lost_member

    @property
    def departed_successes(self) -> Mapping[str, int]:
        return self.run.departed_successes

    def set_pod_group(self, group: PodGroup) -> None:
        """Take the group's name, queue and minimums, as Volcano's `SetPodGroup` does.

        This is for a job outside a `ClusterInfo`. The engine also weighs what the job's pods declare.
        """
        self.pod_group, run = group, self.run
        run.name, run.namespace, run.submitted = group.name, group.namespace, run.submitted or group.created
        self.queue = group.queue or self.queue
        self.min_available, self.min_by_role = max(1, group.min_member), group.min_by_role

    def unset_pod_group(self) -> None:
        self.pod_group = None

    def add_task_info(self, task: TaskInfo) -> None:
        """Add a task, or replace the one with its UID."""
        uid, status, resreq = task.uid, task.status, task.resreq
        counted = self._counted.get(uid)
        was_allocated = False
        if counted is not None and counted[1] is resreq:
            was_allocated = counted[0] in ALLOCATED_STATUSES
            self._unindex(uid, counted[0])
        else:
            if counted is not None:
                self.delete_task_info(task)
            self.total_request.add(resreq)
        self.tasks[uid] = task
        self._counted[uid] = (status, resreq)
        same_status = self.task_status_index.get(status)
        if same_status is None:
            self.task_status_index[status] = {uid: task}
        else:
            same_status[uid] = task
        if (status in ALLOCATED_STATUSES) != was_allocated:
            (self.allocated.sub if was_allocated else self.allocated.add)(resreq)

    def delete_task_info(self, task: TaskInfo) -> None:
        """Remove a task and subtract what it was added with. An unknown task changes nothing."""
        uid = task.uid
        if self.tasks.pop(uid, None) is None:
            return
        status, resreq = self._counted.pop(uid)
        self._unindex(uid, status)
        self.total_request.sub(resreq)
        if status in ALLOCATED_STATUSES:
            self.allocated.sub(resreq)

    def _unindex(self, uid: str, status: TaskStatus) -> None:
        same_status = self.task_status_index[status]
        del same_status[uid]
        if not same_status:
            del self.task_status_index[status]

    def update_task_status(self, task: TaskInfo, status: TaskStatus) -> None:
        task.status = status
        self.add_task_info(task)

    def count(self, status: TaskStatus) -> int:
        return len(self.task_status_index.get(status, ()))

    def tasks_in(self, *statuses: TaskStatus) -> list[TaskInfo]:
        index = self.task_status_index
        return [task for status in statuses if status in index for task in index[status].values()]

    def unfinished_task_num(self) -> int:
        index = self.task_status_index
        return len(self.tasks) - len(index.get(SUCCEEDED, ())) - len(index.get(FAILED, ()))

    def ready_task_num(self) -> int:
        """Count the tasks that have a node or have succeeded."""
        departed = self.run.departed_successes
        ready = sum(departed.values()) if departed else 0
        if self.earlier_successes:
            ready -= min(self.earlier_successes, ready + self.count(SUCCEEDED))
        for status, tasks in self.task_status_index.items():
            if status in _READY_STATUSES:
                ready += len(tasks)
        return ready

    def waiting_task_num(self) -> int:
        return self.count(PIPELINED)

    def valid_task_num(self) -> int:
        return self.ready_task_num() + self.count(PIPELINED) + self.count(PENDING)

    def role_margins(self, *also: TaskStatus) -> dict[str, int]:
        """Return how far each role is above its minimum, counting ready tasks and those in `also`."""
        if not self.min_by_role:
            return {}
        present = Counter(task.role for task in self.tasks_in(*_READY_STATUSES, *also))
        present.update(self.departed_successes)
        return {role: present[role] - minimum for role, minimum in self.min_by_role.items()}

    def ready(self) -> bool:
        """Whether enough members, of each role too, have a node."""
        return self.ready_task_num() >= self.min_available and (not self.min_by_role or self._roles_met())

    def pipelined(self) -> bool:
        """Whether it will be ready once the resources that its pipelined tasks wait for are released."""
        enough = self.ready_task_num() + self.waiting_task_num() >= self.min_available
        return enough and (not self.min_by_role or self._roles_met(PIPELINED))

    def _roles_met(self, *also: TaskStatus) -> bool:
        return min(self.role_margins(*also).values()) >= 0

    def fit_error(self) -> str:
        counts = {str(status): len(tasks) for status, tasks in self.task_status_index.items()}
        summary = f"pod group is not ready, {histogram({**counts, 'minAvailable': self.min_available})}."
        for uid, errors in self.nodes_fit_errors.items():
            if uid in self.tasks:
                return f"{summary} Origin reason is {self.tasks[uid].name}: {errors}"
        return summary

    def clone(self) -> "JobInfo":
        """A copy with its own tasks and no fit errors."""
        clone = copy(self)
        clone.run = copy(self.run)
        clone._reset_tasks()
        for task in self.tasks.values():
            clone.add_task_info(task.clone())
        return clone

    def __repr__(self) -> str:
        return f"JobInfo({self.key!r})"

    def __str__(self) -> str:
        return (
            f"job {self.namespace}/{self.name}: queue {self.queue}, "
            f"{self.ready_task_num()} of {self.min_available} ready, allocated <{self.allocated}>"
        )


def job_terminated(job: JobInfo) -> bool:
    """Whether a job has neither pods nor a PodGroup, and can be forgotten. A finished job may have pods."""
    return job.pod_group is None and not job.tasks
