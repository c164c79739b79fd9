"""Splits a job's unplaced pods into requests, and those that cannot be tried yet."""

from collections import Counter, deque
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from operator import attrgetter

from streams.model import JobInfo, Shape, TaskInfo
from streams.model.task import ALLOCATED_STATUSES, PENDING, PIPELINED
from streams.scheduler.filters.pod_affinity import must_follow_another_pod
from streams.scheduler.framework.fit_cache import FitCache
from streams.scheduler.framework.reasons import Reason
from streams.scheduler.pending.request import (
    Blocker,
    PodSetRequest,
    gang_request,
    has_placed_pods,
    pipelined_request,
    size_of,
)
from streams.scheduler.pending.sub_groups import SubGroups

MOST_KINDS_IN_A_GANG = 256


@dataclass(slots=True)
class JobRequests:
    requests: list[PodSetRequest]
    blocked: dict[Blocker, list[TaskInfo]]
    """Pending pods that are in no request."""


def split_into_requests(
    job: JobInfo, fits: FitCache, backing_off: Mapping[str, Blocker], *, by_labels: bool
) -> JobRequests:
    """`backing_off` is by pod UID. With `by_labels`, pods whose labels differ are never taken to be alike."""
    blocked: dict[Blocker, list[TaskInfo]] = {}
    groups = _eligible_groups(job, fits, backing_off, blocked, by_labels)
    pipelined = job.tasks_in(PIPELINED)
    if job.pod_group and job.pod_group.sub_groups:
        pending = sorted((task for group in groups for task in group), key=fits.policy.task_key)
        return _split_by_sub_group(job, SubGroups(job, job.pod_group.sub_groups, pending), fits, blocked)
    if job.min_available > 1 and not job.ready():
        if pipelined:
            return JobRequests([pipelined_request(fits.cluster, job, pipelined)], blocked)
        candidates = [task for group in groups for task in group]
        if len({group[0].shape.fit_key for group in groups}) > MOST_KINDS_IN_A_GANG:
            message = f"its pods have more than {MOST_KINDS_IN_A_GANG} different requests or node selectors"
            return JobRequests([], {Blocker(Reason.UNSUPPORTED, message): candidates, **blocked})
        request = _missing_members(job, candidates, fits)
        if request is None:
            cause = next(
                iter(blocked), Blocker(Reason.NOT_ENOUGH_TASKS, "other schedulers hold some of its pods")
            )
            blocked.setdefault(cause, []).extend(candidates)
        return JobRequests([request] if request else [], blocked)
    if len(groups) > 1:
        groups.sort(key=lambda group: fits.policy.task_key(group[0]))
    requests = [pipelined_request(fits.cluster, job, [task]) for task in pipelined]
    for group in groups:
        shape = group[0].shape
        if group[-1].index or group[0].index:
            group.sort(key=attrgetter("index"))
        requests.append(PodSetRequest(job, [], deque(group), 1, may_evict=_may_evict(shape)))
    return JobRequests(requests, blocked)


def _split_by_sub_group(
    job: JobInfo, sub_groups: SubGroups, fits: FitCache, blocked: dict[Blocker, list[TaskInfo]]
) -> JobRequests:
    too_few = Blocker(Reason.NOT_ENOUGH_TASKS, "too few of its subgroups have all their pods")
    if sub_groups.incomplete:
        blocked[too_few] = sub_groups.incomplete
    if pipelined := job.tasks_in(PIPELINED):
        return JobRequests([pipelined_request(fits.cluster, job, pipelined)], blocked)
    units = sub_groups.units
    if not job.ready():
        minimum = sub_groups.minimum()
        if minimum is None and units:
            blocked.setdefault(too_few, []).extend(task for unit in units for task in unit)
        units = [minimum] if minimum else []
    requests = [gang_request(fits.cluster, job, unit, [], len(unit)) for unit in units]
    for request in requests:
        request.is_repair = not job.ready() and has_placed_pods(job)
        request.may_evict = all(_may_evict(task.shape) for task in request.mandatory)
    return JobRequests(requests, blocked)


def _eligible_groups(
    job: JobInfo,
    fits: FitCache,
    backing_off: Mapping[str, Blocker],
    blocked: dict[Blocker, list[TaskInfo]],
    by_labels: bool,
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
        for group in _interchangeable(shape, tasks, by_labels):
            blocker = _blocker(group[0], fits)
            if blocker:
                blocked.setdefault(blocker, []).extend(group)
            else:
                groups.append(group)
    return groups


def _interchangeable(shape: Shape, tasks: list[TaskInfo], by_labels: bool) -> list[list[TaskInfo]]:
    """Group pods of one shape, which may still differ by a claim of their own or by labels that they select on."""
    spec = shape.spec
    if spec.volumes and any(volume.ephemeral for volume in spec.volumes):
        return [[task] for task in tasks]
    affinity = spec.affinity
    if not (
        by_labels
        or spec.topology_spread_constraints
        or (affinity and (affinity.pod_affinity or affinity.pod_anti_affinity))
    ):
        return [tasks] if tasks else []
    groups: dict[Hashable, list[TaskInfo]] = {}
    for task in tasks:
        groups.setdefault(frozenset(task.labels.items()), []).append(task)
    return list(groups.values())


def _blocker(task: TaskInfo, fits: FitCache) -> Blocker | None:
    shape = task.shape
    if shape.spec.scheduling_gates:
        gates = ", ".join(gate.name for gate in shape.spec.scheduling_gates)
        return Blocker(Reason.SCHEDULING_GATED, f"held by the scheduling gates {gates}")
    if shape.problem:
        return Blocker(Reason.UNSUPPORTED, shape.problem)
    if shape.devices and shape.devices.missing:
        return Blocker(Reason.CLAIM_NOT_READY, shape.devices.missing)
    if shape.spec.resource_claims and not shape.devices:
        return Blocker(
            Reason.CLAIM_NOT_READY, "the cluster has no ResourceClaim, DeviceClass or ResourceSlice"
        )
    if fits.binding and not shape.gpu.bindable:
        return Blocker(
            Reason.UNSUPPORTED, f"slotstream does not bind pods that ask for {shape.gpu.dialect} GPUs"
        )
    for each in fits.policy.filters:
        if blocker := each.obstacle(task):
            return Blocker(*blocker)
    return None


def _missing_members(job: JobInfo, candidates: list[TaskInfo], fits: FitCache) -> PodSetRequest | None:
    """Return the request for a gang's minimum, or None if too few of its pods can be tried."""
    candidates.sort(key=fits.policy.task_key)
    by_role: dict[str, list[TaskInfo]] = {}
    for task in candidates:
        by_role.setdefault(task.role, []).append(task)
    wanted = Counter({role: -margin for role, margin in job.role_margins().items() if margin < 0})
    if any(len(by_role.get(role, ())) < count for role, count in wanted.items()):
        return None
    required = set(_leaders(job, by_role))
    wanted -= Counter(task.role for task in required)
    count = max(job.min_available - job.ready_task_num(), len(required) + wanted.total())
    if len(candidates) < count:
        return None
    for role, tasks in by_role.items():
        others = [task for task in tasks if task not in required]
        # Where the pods of a role are all alike, it does not matter which of them are taken.
        if len(others) == wanted[role] or all(task.shape is others[0].shape for task in others):
            required.update(others[: wanted.pop(role, 0)])
    mandatory, optional = list[TaskInfo](), list[TaskInfo]()
    for task in candidates:
        (mandatory if task in required or len(candidates) == count else optional).append(task)
    # Placement is greedy at first, and small pods fit into what the large ones leave.
    mandatory.sort(key=size_of, reverse=True)
    optional.sort(key=lambda task: task not in by_role[task.role][: wanted[task.role]])
    for tasks in (mandatory, optional):
        tasks.sort(key=lambda task: must_follow_another_pod(task, fits.cluster))
    request = gang_request(fits.cluster, job, mandatory, optional, count)
    request.wanted_by_role = +wanted if optional else {}
    request.is_repair = has_placed_pods(job)
    request.may_evict = all(_may_evict(task.shape) for task in request.first_choice)
    return request


def _leaders(job: JobInfo, by_role: Mapping[str, list[TaskInfo]]) -> list[TaskInfo]:
    """Return the first leader of each role that has none placed, unless the role's own minimum says how many."""
    leaders = []
    for role, tasks in by_role.items():
        pending = [task for task in tasks if task.is_leader]
        if pending and not (role in job.min_by_role and len(pending) == len(tasks)):
            placed = (
                task for task in job.tasks.values() if task.role == role and task.status in ALLOCATED_STATUSES
            )
            if not any(task.is_leader for task in placed):
                leaders.append(pending[0])
    return leaders


def _may_evict(shape: Shape) -> bool:
    return shape.spec.preemption_policy != "Never"
