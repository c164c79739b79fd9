"""The pods that must go together, and the harm of evicting them."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from streams.model import JobInfo, TaskInfo
from streams.model.resource import GPUS
from streams.model.task import ALLOCATED_STATUSES, PIPELINED
from streams.scheduler.framework.fit_cache import FitCache
from streams.scheduler.pending.request import PodSetRequest

_PLACED = sorted(ALLOCATED_STATUSES)


@dataclass(slots=True, eq=False)
class VictimGroup:
    """One pod that its job can spare, a whole job, or a job's mere nomination."""

    job: JobInfo
    tasks: list[TaskInfo]
    whole: bool = False
    nominated: bool = False

    @property
    def breaks_gang(self) -> bool:
        return self.whole and len(self.tasks) > 1


class Cost(NamedTuple):
    """The harm done at one rank of priority, for each pod that gains room. Earlier fields count first."""

    rank: int
    breaks_gang: bool
    from_own_queue: bool
    work_lost: float
    """GPUs times the time for which they have been held."""
    gpus: float
    pods: float
    ends_a_job: bool
    age: float


Harm = list[Cost]
"""From the highest rank down, so that the less harmful of two compares lower."""


def victim_groups(job: JobInfo, tasks: Sequence[TaskInfo]) -> list[VictimGroup]:
    """Return what a job loses if these of its pods are taken."""
    nominated = [task for task in tasks if task.status is PIPELINED]
    placed = [task for task in tasks if task.status is not PIPELINED] if nominated else tasks
    groups = []
    if nominated:
        groups.append(
            VictimGroup(job, job.tasks_in(PIPELINED) if job.min_available > 1 else nominated, nominated=True)
        )
    if placed and not can_spare(job, placed):
        return [*groups, VictimGroup(job, job.tasks_in(*_PLACED), whole=True)]
    return groups + [VictimGroup(job, [task], whole=len(job.tasks) == 1) for task in placed]


def can_spare(job: JobInfo, tasks: Sequence[TaskInfo]) -> bool:
    """Whether a job can lose these pods and keep the others."""
    if job.evicts_whole or any(task.is_leader for task in tasks):
        return False
    if job.min_available == 1:
        return True
    # Members that have succeeded are left out: they may be those of an earlier run.
    if sum(map(job.count, _PLACED)) - len(tasks) < job.min_available:
        return False
    margins = job.role_margins()
    return all(
        margins.get(role, count) >= count for role, count in Counter(task.role for task in tasks).items()
    )


def unvetoed(fits: FitCache, request: PodSetRequest, job: JobInfo, tasks: list[TaskInfo]) -> bool:
    """Whether the plugins let all these pods of a job go for a request."""
    vetoes = fits.policy.preemptable if job.queue == request.job.queue else fits.policy.reclaimable
    return len(vetoes(request.first_task, tasks)) == len(tasks)


def harm_of(ranked: Iterable[tuple[int, VictimGroup]], own_queue: str, now: int, gained: int = 1) -> Harm:
    """Add up the harm of groups, each given with its rank."""
    by_rank: dict[int, Cost] = {}
    for rank, group in ranked:
        work = gpus = age = 0
        for task in group.tasks:
            held, since = task.resreq.scalars.get(GPUS, 0), now - task.started if task.started else 0
            work, gpus, age = work + held * since, gpus + held, age + since
        sofar = by_rank.get(rank) or Cost(rank, False, False, 0, 0, 0, False, 0)
        by_rank[rank] = Cost(
            rank,
            sofar.breaks_gang or group.breaks_gang,
            sofar.from_own_queue or group.job.queue == own_queue,
            sofar.work_lost + work / gained,
            sofar.gpus + gpus / gained,
            sofar.pods + len(group.tasks) / gained,
            sofar.ends_a_job or group.whole,
            sofar.age + age / gained,
        )
    return sorted(by_rank.values(), reverse=True)
