"""What a job asks for: the pods that must be placed together."""

from collections import Counter, deque
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from streams.model import ClusterInfo, JobInfo, Resource, Shape, TaskInfo
from streams.model.resource import CARD, GPUS
from streams.model.task import ALLOCATED_STATUSES
from streams.scheduler.cache.node_table import Mask
from streams.scheduler.filters.pod_affinity import keeps_apart_by
from streams.scheduler.filters.ports import host_ports
from streams.scheduler.framework.fit_cache import FitCache
from streams.timestamps import LATEST


class Blocker(NamedTuple):
    """Why pods are not tried at all."""

    reason: str
    message: str


class PodKind(NamedTuple):
    """A request's pods that have the same resources and selectors."""

    task: TaskInfo
    """One of them."""
    least: int
    """How many of them every choice of members has."""
    most: int
    roles: tuple[str, ...] = ()
    """Their roles, if they ask for GPUs."""
    apart_by: tuple[str, ...] = ()
    """Topology keys of which no two of them may share a value."""
    has_host_ports: bool = False


@dataclass(slots=True, eq=False)
class PodSetRequest:
    """A gang's missing members, or the next one of a job's interchangeable pods."""

    job: JobInfo
    mandatory: list[TaskInfo]
    optional: deque[TaskInfo]
    count: int
    """How many must be placed at once, the mandatory ones included."""
    is_gang: bool = False
    is_repair: bool = False
    """It repairs a gang whose other members already hold nodes."""
    pipelined: bool = False
    may_evict: bool = True
    wanted_by_role: Mapping[str, int] = field(default_factory=dict)
    """How many of the optional pods each role needs."""
    gang_kinds: dict[bytes, PodKind] = field(default_factory=dict)
    limited_as: str = ""
    """Under a `perUser` limit, whose requests it may stand for: a user's, or one job's."""

    @property
    def first_task(self) -> TaskInfo:
        return self.mandatory[0] if self.mandatory else self.optional[0]

    @property
    def tasks(self) -> list[TaskInfo]:
        return [*self.mandatory, *self.optional]

    @property
    def first_choice(self) -> list[TaskInfo]:
        """The members that are tried first."""
        if not self.is_gang:
            return [self.first_task]
        return [*self.mandatory, *islice(self.optional, self.count - len(self.mandatory))]

    @property
    def kinds(self) -> dict[bytes, PodKind]:
        """By fit key."""
        if self.gang_kinds:
            return self.gang_kinds
        task = self.first_task
        roles = (task.role,) if task.shape.gpu.dialect else ()
        return {task.shape.fit_key: PodKind(task, 1, 1, roles)}

    @property
    def shapes(self) -> list[Shape]:
        return [kind.task.shape for kind in self.gang_kinds.values()] or [self.first_task.shape]

    @property
    def groups(self) -> list[tuple[Shape, int]]:
        """The shapes of the first choice, with their numbers."""
        if not self.gang_kinds:
            return [(self.first_task.shape, 1)]
        if self.is_rigid:
            return [(kind.task.shape, kind.least) for kind in self.kinds.values() if kind.least]
        counts = Counter(task.shape.fit_key for task in self.first_choice)
        return [(self.kinds[key].task.shape, count) for key, count in counts.items()]

    @property
    def is_rigid(self) -> bool:
        """Whether every choice of members asks for the same."""
        return not self.is_gang or sum(kind.least for kind in self.gang_kinds.values()) == self.count

    @property
    def is_large(self) -> bool:
        """Whether small jobs could starve it, by taking all room as it comes free."""
        return self.count > 1 or self.first_task.resreq.get(GPUS) > CARD

    @property
    def time_limit(self) -> int | None:
        if not self.is_gang:
            return self.first_task.time_limit
        limits = [task.time_limit for task in self.tasks]
        return None if None in limits else max(filter(None, limits))

    @property
    def priority(self) -> int:
        """The priority with which it evicts: its group's, or else the lowest of its own pods'."""
        job = self.job
        own = (task.shape.spec.priority for task in (self.tasks if self.is_gang else (self.first_task,)))
        return (
            job.priority
            if job.priority_class
            else min([job.priority, *(each for each in own if each is not None)])
        )

    def charge(self, fits: FitCache) -> Resource:
        """Return the least of each resource that any choice of members adds to the queue."""
        if not self.is_gang:
            return fits.demand(self.first_task.shape).least
        total, choices = Resource(), []
        for kind in self.gang_kinds.values():
            least = fits.demand(kind.task.shape).least
            total.add(least.clone().multi(kind.least))
            choices.append((least, kind.most - kind.least))
        open_places = self.count - sum(kind.least for kind in self.gang_kinds.values())
        for name in {name for least, _ in choices for name in least.amounts()} if open_places else ():
            amounts = sorted(
                least.get(name) for least, spare in choices for _ in range(min(spare, open_places))
            )
            total.add(Resource.of({name: sum(amounts[:open_places])}))
        return total

    def closed_rows(self, fits: FitCache, start: int) -> Mask | None:
        """Return the rows whose maintenance would cut its pods short if they started then, or None if none would."""
        windows = fits.maintenance
        if not windows.by_node or self.first_task.owner_kind == "DaemonSet":
            return None
        # A gang that cannot be repaired is evicted at once, which is worse than at the window.
        return windows.closed_rows(fits.cluster.now + 1 if is_short_gang(self.job) else self._end(start))

    def _end(self, start: int) -> int:
        limit = self.time_limit
        return LATEST if limit is None else start + limit

    def equivalence_key(self) -> Hashable:
        """Return a key that is equal for requests of which all fail if one fails for lack of room."""
        job = self.job
        shapes: Hashable = self.first_task.shape.fit_key
        if self.is_gang:
            kinds = [(key, *kind[1:]) for key, kind in self.gang_kinds.items()]
            shapes = (*kinds, self.count, job.mixes_models, (self.is_rigid and len(kinds) == 1) or job.key)
        return (
            job.queue,
            job.priority,
            self.may_evict and self.priority,
            shapes,
            self.time_limit,
            self.may_evict,
            job.topology,
            job.topology_preferred,
            self.limited_as,
        )


def gang_request(
    cluster: ClusterInfo, job: JobInfo, mandatory: list[TaskInfo], optional: list[TaskInfo], count: int
) -> PodSetRequest:
    """Make the request for `count` pods at once: all the mandatory ones, and the rest from among the optional."""
    by_key: dict[bytes, list[TaskInfo]] = {}
    for task in (*mandatory, *optional):
        by_key.setdefault(task.shape.fit_key, []).append(task)
    required, spare = (
        Counter(task.shape.fit_key for task in mandatory),
        len(mandatory) + len(optional) - count,
    )
    kinds = {}
    for key, tasks in by_key.items():
        shape = tasks[0].shape
        kinds[key] = PodKind(
            tasks[0],
            max(required[key], len(tasks) - spare),
            min(len(tasks), required[key] + count - len(mandatory)),
            tuple(dict.fromkeys(task.role for task in tasks)) if shape.gpu.dialect else (),
            keeps_apart_by(tasks, cluster) if len(tasks) > 1 else (),
            bool(host_ports(shape.spec)) and all(task.shape is shape for task in tasks),
        )
    return PodSetRequest(job, mandatory, deque(optional), count, is_gang=True, gang_kinds=kinds)


def pipelined_request(cluster: ClusterInfo, job: JobInfo, tasks: list[TaskInfo]) -> PodSetRequest:
    tasks = sorted(tasks, key=lambda task: (*size_of(task), task.name), reverse=True)
    request = gang_request(cluster, job, tasks, [], len(tasks))
    request.pipelined = True
    return request


def size_of(task: TaskInfo) -> tuple[int, int, int]:
    return task.resreq.get(GPUS), task.resreq.milli_cpu, task.resreq.memory


def has_placed_pods(job: JobInfo) -> bool:
    return any(status in job.task_status_index for status in ALLOCATED_STATUSES)


def is_short_gang(job: JobInfo) -> bool:
    """Whether a gang holds nodes without having its minimum."""
    return job.min_available > 1 and has_placed_pods(job) and not job.ready()
