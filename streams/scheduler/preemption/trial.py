"""The victims and placements that a search has made so far, each of which can be undone."""

from collections import Counter
from collections.abc import Container, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from streams.model import JobInfo, TaskInfo
from streams.model.task import PIPELINED, RELEASING
from streams.scheduler.framework.statement import Assignment, assignment, unplaced
from streams.scheduler.placement.attempt import Attempt
from streams.scheduler.preemption.candidates import Candidates
from streams.scheduler.preemption.claim import Claim, Footprint
from streams.scheduler.preemption.eligibility import Disruptions, EvictionEligibility
from streams.scheduler.preemption.victims import Harm, VictimGroup, harm_of, victim_groups


class State(NamedTuple):
    """It is replaced and never changed, so that keeping one is enough to return to it."""

    groups: Mapping[JobInfo, tuple[VictimGroup, ...]]
    tally: Counter[tuple[str, Footprint]]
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
        candidates: Candidates,
        eligibility: EvictionEligibility,
        *,
        reclaims: bool,
    ) -> None:
        self.attempt = attempt
        self.claim = claim
        self._candidates = candidates
        self._eligibility = eligibility
        self._reclaims = reclaims
        self._cluster = attempt.fits.cluster
        self._budgets = eligibility.budgets()
        self._evictable: dict[TaskInfo, bool] = {}
        self._before: dict[TaskInfo, Assignment] = {}
        self.state = State({}, Counter(), Counter(), (), claim.nothing)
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
        return not foreign or self.claim.allows(
            self._merged(groups)[1], self.state.footprint.plus(self.next_pod), final=False, only=foreign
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
        tally, own = self.state.tally, [each for each in self.victims if each.job.queue == self.claim.queue]
        if own and any(queue != self.claim.queue for queue, _ in tally):
            # Such a victim would only move, and its queue would hold as much as before.
            tally = tally - Counter(
                self._key(each) for each in own if all(map(self._fits_elsewhere, each.tasks))
            )
        return self.claim.allows(tally, self.state.footprint, final=True)

    def take(self, groups: Sequence[VictimGroup]) -> None:
        state, statement = self.state, self.attempt.statement
        self._before.update({task: assignment(task) for group in groups for task in group.tasks})
        changed, tally = self._merged(groups)
        self.state = state._replace(
            groups={**state.groups, **changed},
            tally=tally,
            disruptions=state.disruptions + self._disruptions(groups),
        )
        for group in groups:
            for task in group.tasks:
                statement.move(
                    task, unplaced(task) if group.nominated else assignment(task)._replace(status=RELEASING)
                )

    def give_back(self, group: VictimGroup) -> None:
        for task in group.tasks:
            self.attempt.statement.move(task, self._before[task])
        state = self.state
        self.state = state._replace(
            groups={
                **state.groups,
                group.job: tuple(each for each in state.groups[group.job] if each is not group),
            },
            tally=state.tally - Counter([self._key(group)]),
            disruptions=state.disruptions - self._disruptions([group]),
        )

    def note_placed(self, tasks: Sequence[TaskInfo]) -> None:
        state = self.state
        self.state = state._replace(
            placed=(*state.placed, *tasks), footprint=state.footprint.plus(self.claim.footprint_of(tasks))
        )

    def _fits_elsewhere(self, task: TaskInfo) -> bool:
        fits = self.attempt.fits
        fits.table.sync()
        return bool(fits.demand(task.shape).fits(np.flatnonzero(fits.usable(task.shape)), future=True).any())

    def _yields(self, job: JobInfo) -> bool:
        if job.queue == self.claim.queue:
            return self.below_priority is not None and job.priority < self.below_priority
        return (
            self._reclaims and job.queue in self._candidates.numbers and self.claim.may_take_from(job.queue)
        )

    def _disruptions(self, groups: Iterable[VictimGroup]) -> Disruptions:
        return self._budgets.tally(task for group in groups if not group.nominated for task in group.tasks)

    def _merged(
        self, groups: Iterable[VictimGroup]
    ) -> tuple[dict[JobInfo, tuple[VictimGroup, ...]], Counter[tuple[str, Footprint]]]:
        """Return the changed jobs' groups and the new tally. A job that goes whole takes its earlier surplus along."""
        changed: dict[JobInfo, tuple[VictimGroup, ...]] = {}
        tally = self.state.tally.copy()
        for group in groups:
            earlier = changed.get(group.job) or self.state.groups.get(group.job, ())
            if group.whole and (surplus := [each for each in earlier if not each.nominated]):
                tally -= Counter(map(self._key, surplus))
                earlier = tuple(each for each in earlier if each.nominated)
                group = VictimGroup(
                    group.job, [task for each in (*surplus, group) for task in each.tasks], whole=True
                )
            changed[group.job] = (*earlier, group)
            tally[self._key(group)] += 1
        return changed, tally

    def _key(self, group: VictimGroup) -> tuple[str, Footprint]:
        stood = (task if task.node_name else self._before[task] for task in group.tasks)
        footprint = self.claim.footprint((each.resreq, each.node_name) for each in stood)
        return group.job.queue, footprint._replace(reach=self.claim.reach_of(group.tasks))
