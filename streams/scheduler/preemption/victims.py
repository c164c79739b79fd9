"""The cheapest set of pods whose eviction makes room for one task on one node."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass

from streams.kube.identity import leads_its_job
from streams.model import JobInfo, NodeInfo, TaskInfo
from streams.model.resource import GPUS, is_physical
from streams.model.task import ALLOCATED_STATUSES, PIPELINED
from streams.scheduler.cache.demand import NodeCharge
from streams.scheduler.cache.node_table import PODS

Cost = tuple[bool, float, int, bool, int, int]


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
"""Whether these units may all go, given the resources that are short."""


def victim_groups(
    job: JobInfo, here: list[TaskInfo], evictable: Callable[[list[TaskInfo]], list[TaskInfo]]
) -> list[VictimGroup]:
    """The ways to take some of `here` from a job."""
    units = []
    if any(task.status is PIPELINED for task in here):
        units.append(VictimGroup(job, job.tasks_in(PIPELINED), nominated=True))
    here = evictable([task for task in here if task.status in ALLOCATED_STATUSES])
    if not here:
        return units
    surplus = _surplus(job)
    spare = [task for task in here if not leads_its_job(task.role, task.labels)] if surplus > 0 else []
    units += [VictimGroup(job, [task]) for task in spare]
    if len(spare) < len(here) or surplus < len(here) or job.min_by_role:
        members = job.tasks_in(*sorted(ALLOCATED_STATUSES))
        if len(evictable(members)) == len(members):
            units.append(VictimGroup(job, members, whole=True))
    return units


def _surplus(job: JobInfo) -> int:
    """Members that have succeeded are left out: they may be those of an earlier run."""
    return sum(map(job.count, ALLOCATED_STATUSES)) - job.min_available


def victims_of(units: Iterable[VictimGroup]) -> list[TaskInfo]:
    return [task for unit in units if not unit.nominated for task in unit.tasks]


def cost(units: Sequence[VictimGroup], gained: int = 1) -> Cost:
    """Single pods before whole gangs, then the fewest for each one `gained`, the lowest priority, the least work."""
    victims = victims_of(units)
    return (
        any(unit.breaks_gang for unit in units),
        len(victims) / gained,
        max((unit.job.priority for unit in units), default=0),
        any(unit.whole for unit in units),
        sum(task.resreq.get(GPUS) for task in victims) // gained,
        -sum(task.started for task in victims) // max(1, len(victims)),
    )


def keeps_gangs_whole(units: Sequence[VictimGroup]) -> bool:
    """Whether every job that loses surplus is left with its minimum, of each role too."""
    lost: dict[JobInfo, list[str]] = {}
    for unit in units:
        if not unit.whole and not unit.nominated:
            lost.setdefault(unit.job, []).append(unit.tasks[0].role)
    for job, roles in lost.items():
        if len(roles) > _surplus(job):
            return False
        margins = job.role_margins()
        if any(margins.get(role, count) < count for role, count in Counter(roles).items()):
            return False
    return True


class NodeDryRun:
    """One node, as it would be without some of its pods."""

    def __init__(self, node: NodeInfo, take: NodeCharge) -> None:
        self._node = node
        self._take = take
        room = node.future_idle
        self._wanted = {
            name: amount for name, amount in take.charge.amounts().items() if not is_physical(name)
        }
        self._room = {name: room.get(name) for name in self._wanted}
        self._wanted[PODS] = 1
        self._room[PODS] = node.allocatable.max_task_num - len(node.tasks) + node.releasing_tasks
        if take.cards:
            self._wanted[GPUS], self._room[GPUS] = take.cards * take.share, room.get(GPUS)
        self.short = set(self._deficit(()))
        if take.cards and (not self._cards_fit(()) or GPUS in self.short):
            self.short.add(GPUS)

    def fits_without(self, tasks: Iterable[TaskInfo]) -> bool:
        here = self._here(tasks)
        return not self._deficit(here).keys() - {GPUS} and self._cards_fit(here)

    def members_without(self, units: Sequence[VictimGroup]) -> int:
        """How many such tasks would then fit."""
        room = self._room_without(self._here(task for unit in units for task in unit.tasks))
        return max(1, min(room[name] // amount for name, amount in self._wanted.items()))

    def cheapest(self, units: list[VictimGroup], permit: Permit) -> list[VictimGroup] | None:
        surplus = [unit for unit in units if not unit.breaks_gang]
        for pool in (surplus, units) if len(surplus) < len(units) else (units,):
            plans = [
                [unit] for unit in pool if self.fits_without(unit.tasks) and self._allowed([unit], permit)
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
        pool = sorted(pool, key=lambda unit: cost([unit]))
        while not self._suffices(chosen):
            deficit = self._deficit(self._here(task for unit in chosen for task in unit.tasks)) or {GPUS: 1}
            pool.sort(key=lambda unit: -self._coverage(unit, deficit) / max(len(victims_of([unit])), 0.01))
            unit = next((each for each in pool if self._allowed(_joined(chosen, each), permit)), None)
            if unit is None:
                return None
            pool.remove(unit)
            chosen = _joined(chosen, unit)
        for unit in sorted(chosen, key=lambda each: cost([each]), reverse=True):
            rest = [each for each in chosen if each is not unit]
            if self._suffices(rest):
                chosen = rest
        return chosen

    def _allowed(self, units: list[VictimGroup], permit: Permit) -> bool:
        return keeps_gangs_whole(units) and permit(units, self.short)

    def _suffices(self, units: list[VictimGroup]) -> bool:
        return self.fits_without(task for unit in units for task in unit.tasks)

    def _coverage(self, unit: VictimGroup, deficit: dict[str, int]) -> float:
        room = self._room_without(self._here(unit.tasks))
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
        if not self._take.cards:
            return True
        use = self._node.card_use(future=True)
        for task in here:
            for index, units in task.cards:
                use[index] -= units
        return sum(free >= self._take.share for free in self._node.card_room(use)) >= self._take.cards


def _joined(chosen: list[VictimGroup], unit: VictimGroup) -> list[VictimGroup]:
    """A whole job includes its surplus, so the two are never chosen side by side."""
    if any(each.whole and each.job is unit.job for each in chosen) and not unit.nominated:
        return chosen
    return [
        *(each for each in chosen if not (unit.whole and each.job is unit.job and not each.nominated)),
        unit,
    ]
