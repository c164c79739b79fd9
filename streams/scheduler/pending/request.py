"""What a job asks for: the pods that must be placed together."""

from collections import deque
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from streams.kube.identity import leads_its_job
from streams.model import JobInfo, Resource, Shape, TaskInfo
from streams.model.resource import CARD, GPUS
from streams.model.task import ALLOCATED_STATUSES, PENDING, PIPELINED
from streams.scheduler.filters.pod_affinity import must_follow_another_pod
from streams.scheduler.framework.fit_cache import FitCache
from streams.scheduler.framework.reasons import Reason


class Blocker(NamedTuple):
    """Why pods are not tried at all."""

    reason: str
    message: str


@dataclass(slots=True, eq=False)
class PodSetRequest:
    """A gang's missing members, or the next one of a job's interchangeable pods."""

    job: JobInfo
    mandatory: list[TaskInfo]
    optional: deque[TaskInfo]
    count: int
    """How many must be placed at once, the mandatory ones included."""
    groups: list[tuple[Shape, int]]
    """The shapes of the pods that are tried first, with their numbers."""
    is_gang: bool = False
    is_repair: bool = False
    """It repairs a gang whose other members already hold nodes."""
    pipelined: bool = False
    may_evict: bool = True

    @property
    def first_task(self) -> TaskInfo:
        return self.mandatory[0] if self.mandatory else self.optional[0]

    @property
    def tasks(self) -> list[TaskInfo]:
        return [*self.mandatory, *self.optional]

    @property
    def is_rigid(self) -> bool:
        """Whether `groups` is the only way to meet it."""
        return not self.is_gang or all(task.shape is self.optional[0].shape for task in self.optional)

    @property
    def is_large(self) -> bool:
        """Whether small jobs could starve it, by taking all room as it comes free."""
        return self.count > 1 or self.first_task.resreq.get(GPUS) > CARD

    @property
    def time_limit(self) -> int | None:
        if not self.is_gang:
            return self.first_task.shape.time_limit
        limits = [task.shape.time_limit for task in self.tasks]
        return None if None in limits else max(filter(None, limits))

    def charge(self, fits: FitCache) -> Resource:
        """Return the least that it adds to its queue."""
        if self.count == 1:
            return fits.demand(self.first_task.shape).least
        total = Resource()
        for shape, count in self.groups:
            total.add(fits.demand(shape).least.clone().multi(count))
        return total

    def equivalence_key(self) -> Hashable:
        """Return a key that is equal for requests of which all fail if one fails for lack of room."""
        job = self.job
        shapes: Hashable = self.first_task.shape.fit_key
        if self.is_gang:
            shapes = (*[(shape.fit_key, count) for shape, count in self.groups], self.is_rigid or job.key)
        return (
            job.queue,
            job.priority,
            shapes,
            self.time_limit,
            self.may_evict,
            job.topology,
            job.topology_preferred,
        )

    def fill(self, put: Callable[[TaskInfo], bool], enough: Callable[[JobInfo], bool]) -> bool:
        """Place tasks with `put` until there are `count` and the job has `enough`."""
        if not all(map(put, self.mandatory)):
            return False
        wanted = self.count - len(self.mandatory)
        unfit: set[Shape] = set()
        for task in self.optional:
            if wanted <= 0 and enough(self.job):
                return True
            if task.shape in unfit:
                continue
            if put(task):
                wanted -= 1
            elif self.is_gang:
                unfit.add(task.shape)
            else:
                return False
        return wanted <= 0 and enough(self.job)


@dataclass(slots=True)
class JobRequests:
    requests: list[PodSetRequest]
    blocked: dict[Blocker, list[TaskInfo]]
    """Pending pods that are in no request."""


def split_into_requests(job: JobInfo, fits: FitCache, backing_off: Mapping[str, Blocker]) -> JobRequests:
    """Split a job's unplaced pods into requests. `backing_off` is by pod UID."""
    blocked: dict[Blocker, list[TaskInfo]] = {}
    groups = _eligible_groups(job, fits, backing_off, blocked)
    pipelined = job.tasks_in(PIPELINED)
    if job.min_available > 1 and not job.ready():
        if pipelined:
            return JobRequests([pipelined_request(job, pipelined)], blocked)
        candidates = [task for group in groups for task in group]
        request = _gang_request(job, candidates, fits)
        if request is None:
            cause = next(
                iter(blocked), Blocker(Reason.NOT_ENOUGH_TASKS, "other schedulers hold some of its pods")
            )
            blocked.setdefault(cause, []).extend(candidates)
        return JobRequests([request] if request else [], blocked)
    if len(groups) > 1:
        groups.sort(key=lambda group: fits.policy.task_key(group[0]))
    requests = [pipelined_request(job, [task]) for task in pipelined]
    for group in groups:
        shape = group[0].shape
        requests.append(PodSetRequest(job, [], deque(group), 1, [(shape, 1)], may_evict=_may_evict(shape)))
    return JobRequests(requests, blocked)


def _eligible_groups(
    job: JobInfo,
    fits: FitCache,
    backing_off: Mapping[str, Blocker],
    blocked: dict[Blocker, list[TaskInfo]],
) -> list[list[TaskInfo]]:
    by_shape: dict[Shape, list[TaskInfo]] = {}
    for task in job.task_status_index.get(PENDING, {}).values():
        by_shape.setdefault(task.shape, []).append(task)
    groups = []
    for shape, tasks in by_shape.items():
        if not tasks[0].managed:
            continue
        if backing_off:
            for task in tasks:
                if task.uid in backing_off:
                    blocked.setdefault(backing_off[task.uid], []).append(task)
            tasks = [task for task in tasks if task.uid not in backing_off]
        for group in _interchangeable(shape, tasks):
            blocker = _blocker(group[0], fits)
            if blocker:
                blocked.setdefault(blocker, []).extend(group)
            else:
                groups.append(group)
    return groups


def _interchangeable(shape: Shape, tasks: list[TaskInfo]) -> list[list[TaskInfo]]:
    """Group pods of one shape, which may still differ by a claim of their own or by labels that they select on."""
    spec = shape.spec
    if spec.volumes and any(volume.ephemeral for volume in spec.volumes):
        return [[task] for task in tasks]
    affinity = spec.affinity
    if not (
        spec.topology_spread_constraints
        or (affinity and (affinity.pod_affinity or affinity.pod_anti_affinity))
    ):
        return [tasks] if tasks else []
    by_labels: dict[Hashable, list[TaskInfo]] = {}
    for task in tasks:
        by_labels.setdefault(frozenset(task.labels.items()), []).append(task)
    return list(by_labels.values())


def _blocker(task: TaskInfo, fits: FitCache) -> Blocker | None:
    shape = task.shape
    if shape.spec.scheduling_gates:
        gates = ", ".join(gate.name for gate in shape.spec.scheduling_gates)
        return Blocker(Reason.SCHEDULING_GATED, f"held by the scheduling gates {gates}")
    if shape.problem:
        return Blocker(Reason.UNSUPPORTED, shape.problem)
    if shape.spec.resource_claims:
        return Blocker(Reason.UNSUPPORTED, "slotstream does not allocate DRA resource claims")
    if fits.binding and not shape.gpu.bindable:
        return Blocker(
            Reason.UNSUPPORTED, f"slotstream does not bind pods that ask for {shape.gpu.dialect} GPUs"
        )
    for each in fits.policy.filters:
        if blocker := each.obstacle(task):
            return Blocker(*blocker)
    return None


def _gang_request(job: JobInfo, candidates: list[TaskInfo], fits: FitCache) -> PodSetRequest | None:
    candidates.sort(key=fits.policy.task_key)
    missing = job.min_available - job.ready_task_num()
    margins = job.role_margins()
    mandatory, optional = [], []
    for task in candidates:
        if margins.get(task.role, 0) < 0:
            margins[task.role] += 1
            mandatory.append(task)
        elif len(candidates) <= missing or leads_its_job(task.role, task.labels):
            mandatory.append(task)
        else:
            optional.append(task)
    if len(candidates) < missing or any(margin < 0 for margin in margins.values()):
        return None
    # Placement is greedy, and small pods fit into what the large ones leave.
    mandatory.sort(
        key=lambda task: (task.resreq.get(GPUS), task.resreq.milli_cpu, task.resreq.memory), reverse=True
    )
    for tasks in (mandatory, optional):
        tasks.sort(key=lambda task: must_follow_another_pod(task, fits.cluster))
    first = mandatory + optional[: max(0, missing - len(mandatory))]
    may_evict = all(_may_evict(task.shape) for task in first)
    return PodSetRequest(
        job,
        mandatory,
        deque(optional),
        len(first),
        _grouped(first),
        True,
        has_placed_pods(job),
        False,
        may_evict,
    )


def pipelined_request(job: JobInfo, tasks: list[TaskInfo]) -> PodSetRequest:
    tasks = sorted(
        tasks, key=lambda task: (task.resreq.get(GPUS), task.resreq.milli_cpu, task.name), reverse=True
    )
    return PodSetRequest(job, tasks, deque(), len(tasks), _grouped(tasks), is_gang=True, pipelined=True)


def has_placed_pods(job: JobInfo) -> bool:
    return any(status in job.task_status_index for status in ALLOCATED_STATUSES)


def _grouped(tasks: list[TaskInfo]) -> list[tuple[Shape, int]]:
    groups: dict[bytes, tuple[Shape, int]] = {}
    for task in tasks:
        shape, count = groups.get(task.shape.fit_key, (task.shape, 0))
        groups[shape.fit_key] = (shape, count + 1)
    return list(groups.values())


def _may_evict(shape: Shape) -> bool:
    return shape.spec.preemption_policy != "Never"
