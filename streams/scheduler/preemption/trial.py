"""The victims and placements that a search has made so far, each of which can be undone."""

from collections import Counter
from collections.abc import Collection, Container, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from streams.model import JobInfo, TaskInfo
from streams.model.protection import was_bumped
from streams.model.task import PIPELINED, RELEASING
from streams.scheduler.entitlement.pools import Reach
from streams.scheduler.framework.statement import Assignment, assignment, unplaced
from streams.scheduler.placement.attempt import Attempt
from streams.scheduler.preemption.candidates import Candidates
from streams.scheduler.preemption.claim import Claim, Footprint, Tally
from streams.scheduler.preemption.eligibility import Disruptions, EvictionEligibility
from streams.scheduler.preemption.victims import Harm, VictimGroup, harm_of, victim_groups

Unit = JobInfo | TaskInfo
"""What needs one ground: all that a gang loses, or one pod of any other job."""


class State(NamedTuple):
    """It is replaced and never changed, so that keeping one is enough to return to it."""

    groups: Mapping[JobInfo, tuple[VictimGroup, ...]]
    units: Mapping[Unit, Footprint]
    tally: Counter[tuple[str, Footprint]]
    """The units by queue and footprint."""
    disruptions: Disruptions
    placed: tuple[TaskInfo, ...]
    footprint: Footprint
    """Of the placed tasks."""


class Trial:
    """It is the judge of what may be added: protections, the level, disruption budgets and the claim's grounds."""

    def __init__(
        self,
        attempt: Attempt,
        claim: Claim,
        owed: Sequence[Claim],
        candidates: Candidates,
        eligibility: EvictionEligibility,
    ) -> None:
        """`claim` measures footprints. Another queue's pod can be taken under any of the claims that are `owed`."""
        self.attempt = attempt
        self.claim = claim
        self._owed = owed
        self._candidates = candidates
        self._eligibility = eligibility
        self._cluster = attempt.fits.cluster
        self._budgets = eligibility.budgets()
        self._evictable: dict[TaskInfo, bool] = {}
        self._lenders: dict[str, bool] = {}
        self._reaches: dict[Unit, Reach] = {}
        self._before: dict[TaskInfo, Assignment] = {}
        self.state = State({}, {}, Counter(), Counter(), (), claim.nothing)
        self.below_priority: int | None = None
        """Its own queue's jobs yield if they are below this."""
        self.preemptors: Container[str] = ()
        """Their nominations stay. Taking one would take its victims too, for whom the claim may have no ground."""
        self.level = 0
        self.only: frozenset[TaskInfo] | None = None
        """If set, no other pod may be taken."""
        self.unbroken: JobInfo | None = None
        """A job that may lose only its surplus."""
        self.next_pod = claim.nothing
        """The footprint of the pod for which victims are being sought."""
        self.met_protection = False

    @property
    def victims(self) -> list[VictimGroup]:
        return [group for groups in self.state.groups.values() for group in groups]

    def mark(self) -> tuple[int, State]:
        return self.attempt.statement.mark(), self.state

    def roll_back(self, mark: tuple[int, State]) -> None:
        self.attempt.statement.roll_back(mark[0])
        self.state = mark[1]

    def evictable(self, tasks: Iterable[TaskInfo]) -> list[TaskInfo]:
        """Return those of the pods that might yield, and that nothing protects."""
        known, jobs, policy = self._evictable, self._cluster.jobs, self.attempt.fits.policy
        tasks = [
            task
            for task in tasks
            if task.status is not RELEASING and task.job != self.attempt.request.job.key
        ]
        own, foreign = list[TaskInfo](), list[TaskInfo]()
        for task in (task for task in tasks if task not in known):
            job = jobs[task.job]
            is_spared = task.status is PIPELINED and job.key in self.preemptors
            known[task] = task.managed and not is_spared and self._yields(job)
            if known[task] and was_bumped(task, job) and not self._is_for_a_guarantee(job):
                known[task], self.met_protection = False, True
            if known[task] and task.status is not PIPELINED:
                known[task] = False
                (own if job.queue == self.claim.queue else foreign).append(task)
        for asked, vetoes in ((own, policy.preemptable), (foreign, policy.reclaimable)):
            if asked:
                free = [task for task in asked if self._eligibility.is_preemptable(task, self._budgets)]
                free = vetoes(self.attempt.request.first_task, free)
                known.update(dict.fromkeys(free, True))
                self.met_protection |= len(free) < len(asked)
        return [task for task in tasks if known[task] and (self.only is None or task in self.only)]

    def groups(self, tasks: Sequence[TaskInfo]) -> list[VictimGroup] | None:
        by_job: dict[str, list[TaskInfo]] = {}
        for task in tasks:
            by_job.setdefault(task.job, []).append(task)
        groups = [
            each for key, some in by_job.items() for each in victim_groups(self._cluster.jobs[key], some)
        ]
        for group in groups:
            if self.level_of(group) > self.level or (group.whole and group.job is self.unbroken):
                return None
            if len(group.tasks) > 1 and len(self.evictable(group.tasks)) < len(group.tasks):
                return None
        return groups

    def allows(self, groups: Sequence[VictimGroup]) -> bool:
        if not self._budgets.allow(self.state.disruptions + self._disruptions(groups)):
            self.met_protection = True
            return False
        foreign = {group.job.queue for group in groups} - {self.claim.queue}
        return not foreign or self._has_ground(
            self._recount(groups, 1)[1], self.state.footprint.plus(self.next_pod), final=False, only=foreign
        )

    def harm(self, groups: Sequence[VictimGroup], gained: int = 1) -> Harm:
        return harm_of(
            ((self._candidates.rank(each), each) for each in groups),
            self.claim.queue,
            self._cluster.now,
            gained,
        )

    def level_of(self, group: VictimGroup) -> int:
        return 2 * self._candidates.rank(group) + group.breaks_gang

    def has_grounds(self) -> bool:
        """Whether the victims may all go for the tasks that are placed."""
        tally = self.state.tally
        own = [groups for job, groups in self.state.groups.items() if job.queue == self.claim.queue]
        if own and any(queue != self.claim.queue for queue, _ in tally):
            # Such a victim would only move, and its queue would hold as much as before.
            moving = [each for groups in own for each in groups if all(map(self._fits_elsewhere, each.tasks))]
            tally = self._recount(moving, -1)[1]
        return self._has_ground(tally, self.state.footprint, final=True)

    def may_gain_grounds(self) -> bool:
        """Whether the victims could all go if enough of the claimant's own queue went too."""
        return self._has_ground(self.state.tally, self.state.footprint, final=False)

    def take(self, groups: Sequence[VictimGroup]) -> None:
        state, by_job = self.state, dict(self.state.groups)
        self._before.update({task: assignment(task) for group in groups for task in group.tasks})
        for group in groups:
            by_job[group.job] = _joined(by_job.get(group.job, ()), group)
        units, tally = self._recount(groups, 1)
        disruptions = state.disruptions + self._disruptions(groups)
        self.state = state._replace(
            groups=by_job, units={**state.units, **units}, tally=tally, disruptions=disruptions
        )
        for group in groups:
            for task in group.tasks:
                to = unplaced(task) if group.nominated else assignment(task)._replace(status=RELEASING)
                self.attempt.statement.move(task, to)

    def give_back(self, group: VictimGroup) -> None:
        for task in group.tasks:
            self.attempt.statement.move(task, self._before[task])
        state, (units, tally) = self.state, self._recount([group], -1)
        self.state = state._replace(
            groups={
                **state.groups,
                group.job: tuple(each for each in state.groups[group.job] if each is not group),
            },
            units={**state.units, **units},
            tally=tally,
            disruptions=state.disruptions - self._disruptions([group]),
        )

    def note_placed(self, tasks: Sequence[TaskInfo]) -> None:
        state = self.state
        self.state = state._replace(
            placed=(*state.placed, *tasks), footprint=state.footprint.plus(self.claim.footprint_of(tasks))
        )

    def _has_ground(
        self, tally: Tally, placed: Footprint, *, final: bool, only: Collection[str] | None = None
    ) -> bool:
        return any(each.allows(tally, placed, final=final, only=only) for each in self._owed or [self.claim])

    def _fits_elsewhere(self, task: TaskInfo) -> bool:
        fits = self.attempt.fits
        fits.table.sync()
        return bool(fits.demand(task.shape).fits(np.flatnonzero(fits.usable(task.shape)), future=True).any())

    def _is_for_a_guarantee(self, job: JobInfo) -> bool:
        return job.queue != self.claim.queue and any(each.may_be_guaranteed() for each in self._owed)

    def _yields(self, job: JobInfo) -> bool:
        if job.queue == self.claim.queue:
            return self.below_priority is not None and job.priority < self.below_priority
        if job.queue not in self._lenders:
            known = job.queue in self._candidates.numbers
            self._lenders[job.queue] = known and True in [
                each.may_take_from(job.queue) for each in self._owed
            ]
        return self._lenders[job.queue]

    def _disruptions(self, groups: Iterable[VictimGroup]) -> Disruptions:
        return self._budgets.tally(task for group in groups if not group.nominated for task in group.tasks)

    def _recount(
        self, groups: Iterable[VictimGroup], sign: int
    ) -> tuple[dict[Unit, Footprint], Counter[tuple[str, Footprint]]]:
        """Return the units that change, and the new tally, if groups are added or taken away."""
        claim, changed, tally = self.claim, dict[Unit, Footprint](), self.state.tally.copy()
        for group in groups:
            job = group.job
            is_gang = job.min_available > 1 or group.breaks_gang
            for unit, tasks in [(job, group.tasks)] if is_gang else [(task, [task]) for task in group.tasks]:
                stood = (task if task.node_name else self._before[task] for task in tasks)
                held = claim.footprint((each.resreq, each.node_name) for each in stood)
                before = changed.get(unit) or self.state.units.get(unit)
                if unit not in self._reaches:
                    self._reaches[unit] = claim.reach_of(job.tasks.values() if is_gang else tasks)
                after = changed[unit] = (
                    (before or claim.nothing).plus(held, sign)._replace(reach=self._reaches[unit])
                )
                for footprint, change in ((before, -1), (after, 1)):
                    if footprint and (sign > 0 or footprint is before or footprint[:3] != claim.nothing[:3]):
                        tally[job.queue, footprint] += change
        return changed, +tally


def _joined(earlier: tuple[VictimGroup, ...], group: VictimGroup) -> tuple[VictimGroup, ...]:
    """Add a group to a job's earlier ones. A job that goes whole takes its earlier surplus along."""
    surplus = [task for each in earlier if not each.nominated for task in each.tasks]
    if not (group.whole and surplus):
        return (*earlier, group)
    whole = VictimGroup(group.job, [*surplus, *group.tasks], whole=True)
    return (*(each for each in earlier if each.nominated), whole)
