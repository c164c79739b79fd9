"""The cheapest set of pods whose eviction makes room for one task on one node."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from streams.kube.identity import leads_its_job
from streams.model import JobInfo, NodeInfo, TaskInfo
from streams.model.resource import GPUS, is_physical
from streams.model.task import ALLOCATED_STATUSES, PIPELINED
from streams.scheduler.cache.demand import NodeCharge
from streams.scheduler.cache.node_table import PODS


class Cost(NamedTuple):
    """The harm that an eviction does. Earlier fields count first."""

    breaks_gang: bool
    victims_per_pod_gained: float
    highest_priority: int
    ends_a_job: bool
    gpus_per_pod_gained: int
    age: int


@dataclass(slots=True, eq=False)
class VictimGroup:
    """Pods that go together: one of a job's surplus, the whole job, or its mere nomination."""

    job: JobInfo
    tasks: list[TaskInfo]
    whole: bool = False
    nominated: bool = False

    @property
    def breaks_gang(self) -> bool:
        return self.whole and len(self.tasks) > 1


Permit = Callable[[Sequence[VictimGroup], Collection[str]], bool]
"""Whether these groups may all go, given the resources that are short."""


def victim_groups(
    job: JobInfo, here: list[TaskInfo], evictable: Callable[[list[TaskInfo]], list[TaskInfo]]
) -> list[VictimGroup]:
    """The ways to take some of `here` from a job."""
    groups = []
    if any(task.status is PIPELINED for task in here):
        groups.append(VictimGroup(job, job.tasks_in(PIPELINED), nominated=True))
    here = evictable([task for task in here if task.status in ALLOCATED_STATUSES])
    if not here:
        return groups
    surplus = _surplus(job)
    spare = [task for task in here if not leads_its_job(task.role, task.labels)] if surplus > 0 else []
    groups += [VictimGroup(job, [task]) for task in spare]
    if len(spare) < len(here) or surplus < len(here) or job.min_by_role:
        members = job.tasks_in(*sorted(ALLOCATED_STATUSES))
        if len(evictable(members)) == len(members):
            groups.append(VictimGroup(job, members, whole=True))
    return groups


def _surplus(job: JobInfo) -> int:
    """Members that have succeeded are left out: they may be those of an earlier run."""
    return sum(map(job.count, ALLOCATED_STATUSES)) - job.min_available


def victims_of(groups: Iterable[VictimGroup]) -> list[TaskInfo]:
    return [task for group in groups if not group.nominated for task in group.tasks]


def cost(groups: Sequence[VictimGroup], gained: int = 1) -> Cost:
    """Single pods before whole gangs, then the fewest for each one `gained`, the lowest priority, the least work."""
    victims = victims_of(groups)
    return Cost(
        any(group.breaks_gang for group in groups),
        len(victims) / gained,
        max((group.job.priority for group in groups), default=0),
        any(group.whole for group in groups),
        sum(task.resreq.get(GPUS) for task in victims) // gained,
        -sum(task.started for task in victims) // max(1, len(victims)),
    )


def keeps_gangs_whole(groups: Sequence[VictimGroup]) -> bool:
    """Whether every job that loses surplus is left with its minimum, of each role too."""
    lost: dict[JobInfo, list[str]] = {}
    for group in groups:
        if not group.whole and not group.nominated:
            lost.setdefault(group.job, []).append(group.tasks[0].role)
    for job, roles in lost.items():
        if len(roles) > _surplus(job):
            return False
        margins = job.role_margins()
        if any(margins.get(role, count) < count for role, count in Counter(roles).items()):
            return False
    return True


class NodeDryRun:
    """One node, as it would be without some of its pods."""

    def __init__(self, node: NodeInfo, on_node: NodeCharge) -> None:
        self._node = node
        self._on_node = on_node
        room = node.future_idle
        self._wanted = {
            name: amount for name, amount in on_node.charge.amounts().items() if not is_physical(name)
        }
        self._room = {name: room.get(name) for name in self._wanted}
        self._wanted[PODS] = 1
        self._room[PODS] = node.allocatable.max_task_num - len(node.tasks) + node.releasing_tasks
        if on_node.cards:
            self._wanted[GPUS], self._room[GPUS] = on_node.cards * on_node.share, room.get(GPUS)
        self.short = set(self._deficit(()))
        if on_node.cards and (not self._cards_fit(()) or GPUS in self.short):
            self.short.add(GPUS)

    def fits_without(self, tasks: Iterable[TaskInfo]) -> bool:
        here = self._here(tasks)
        return not self._deficit(here).keys() - {GPUS} and self._cards_fit(here)

    def members_without(self, groups: Sequence[VictimGroup]) -> int:
        """How many such tasks would then fit."""
        room = self._room_without(self._here(task for group in groups for task in group.tasks))
        return max(1, min(room[name] // amount for name, amount in self._wanted.items()))

    def cheapest(self, groups: list[VictimGroup], permit: Permit) -> list[VictimGroup] | None:
        surplus = [group for group in groups if not group.breaks_gang]
        for pool in (surplus, groups) if len(surplus) < len(groups) else (groups,):
            plans = [
                [group] for group in pool if self.fits_without(group.tasks) and self._allowed([group], permit)
            ]
            if not any(len(victims_of(plan)) <= 1 for plan in plans) and (
                gathered := self._gather(pool, permit)
            ):
                plans.append(gathered)
            if plans:
                return min(plans, key=cost)
        return None

    def _gather(self, pool: list[VictimGroup], permit: Permit) -> list[VictimGroup] | None:
        """Take whatever covers the most for each victim, then give back what proves needless."""
        chosen: list[VictimGroup] = []
        pool = sorted(pool, key=lambda group: cost([group]))
        while not self._suffices(chosen):
            deficit = self._deficit(self._here(task for group in chosen for task in group.tasks)) or {GPUS: 1}
            pool.sort(key=lambda group: -self._coverage(group, deficit) / max(len(victims_of([group])), 0.01))
            group = next((each for each in pool if self._allowed(_joined(chosen, each), permit)), None)
            if group is None:
                return None
            pool.remove(group)
            chosen = _joined(chosen, group)
        for group in sorted(chosen, key=lambda each: cost([each]), reverse=True):
            rest = [each for each in chosen if each is not group]
            if self._suffices(rest):
                chosen = rest
        return chosen

    def _allowed(self, groups: list[VictimGroup], permit: Permit) -> bool:
        return keeps_gangs_whole(groups) and permit(groups, self.short)

    def _suffices(self, groups: list[VictimGroup]) -> bool:
        return self.fits_without(task for group in groups for task in group.tasks)

    def _coverage(self, group: VictimGroup, deficit: dict[str, int]) -> float:
        room = self._room_without(self._here(group.tasks))
        return sum(
            min(1, (room[name] - self._room[name]) / lack) for name, lack in deficit.items() if name in room
        )

    def _here(self, tasks: Iterable[TaskInfo]) -> list[TaskInfo]:
        return [task for task in tasks if task.node_name == self._node.name]

    def _room_without(self, here: Sequence[TaskInfo]) -> dict[str, int]:
        room = {name: free + sum(task.resreq.get(name) for task in here) for name, free in self._room.items()}
        room[PODS] += len(here)
        return room

    def _deficit(self, here: Sequence[TaskInfo]) -> dict[str, int]:
        room = self._room_without(here)
        return {name: amount - room[name] for name, amount in self._wanted.items() if amount > room[name]}

    def _cards_fit(self, here: Sequence[TaskInfo]) -> bool:
        if not self._on_node.cards:
            return True
        use = self._node.card_use(future=True)
        for task in here:
            for index, units in task.cards:
                use[index] -= units
        return (
            sum(free >= self._on_node.share for free in self._node.idle_by_card(use)) >= self._on_node.cards
        )


def _joined(chosen: list[VictimGroup], group: VictimGroup) -> list[VictimGroup]:
    """A whole job includes its surplus, so the two are never chosen side by side."""
    if any(each.whole and each.job is group.job for each in chosen) and not group.nominated:
        return chosen
    return [
        *(each for each in chosen if not (group.whole and each.job is group.job and not each.nominated)),
        group,
    ]
