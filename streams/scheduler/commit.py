"""What a cycle has decided. It is published at the cycle's end, because later requests can change it."""

from dataclasses import dataclass, field

import numpy as np

from streams.model import JobInfo, TaskInfo, TaskStatus
from streams.model.task import PIPELINED, RELEASING
from streams.scheduler.binding.assumed import AssumeCache
from streams.scheduler.framework.fit_cache import FitCache
from streams.scheduler.framework.reasons import EvictionReason
from streams.scheduler.framework.statement import Statement, assignment
from streams.scheduler.framework.wakeups import Wakeups
from streams.scheduler.pending.request import pipelined_request
from streams.scheduler.placement.attempt import Attempt
from streams.scheduler.placement.confinement import Confinement

_SURPLUS_PER_DECISION = 500


@dataclass(slots=True)
class PreemptionPlan:
    victims: dict[TaskInfo, TaskStatus]
    """Already marked as releasing, and given with their observed status."""
    beneficiary: JobInfo
    pipelined: list[TaskInfo]
    reason: EvictionReason | None = None
    """None if each victim's queue decides it."""
    destinations: dict[TaskInfo, str] = field(default_factory=dict)

    @property
    def is_needed(self) -> bool:
        return all(task.status is PIPELINED for task in self.pipelined)


class CycleDecisions:
    def __init__(self, fits: FitCache, assumed: AssumeCache, wakeups: Wakeups) -> None:
        self._fits = fits
        self._assumed = assumed
        self._wakeups = wakeups
        self._gangs: dict[JobInfo, list[TaskInfo]] = {}
        self._evictions: list[PreemptionPlan] = []

    def place(self, job: JobInfo, tasks: list[TaskInfo]) -> None:
        """Note a placement. A gang's minimum and the surplus that it wins in the same cycle are one decision."""
        if job.min_available > 1:
            self._gangs.setdefault(job, []).extend(tasks)
        else:
            self._assumed.assume(job, tasks)

    def evict(self, eviction: PreemptionPlan) -> None:
        self._assumed.assume_eviction(eviction.victims, eviction.beneficiary)
        self._evictions.append(eviction)

    def publish(self) -> None:
        if self._evictions:
            self._publish_evictions()
        gangs, self._gangs = self._gangs, {}
        for job, tasks in gangs.items():
            first = max(job.min_available, _SURPLUS_PER_DECISION)
            self._assumed.assume(job, tasks[:first])
            for start in range(first, len(tasks), _SURPLUS_PER_DECISION):
                self._assumed.assume(job, tasks[start : start + _SURPLUS_PER_DECISION])

    def _publish_evictions(self) -> None:
        evictions, self._evictions = self._evictions, []
        needed = [each for each in evictions if each.is_needed]
        # Later ones first: a job's surplus can stay only if its remainder does.
        for each in reversed(evictions):
            if not each.is_needed:
                self._cancel_or_hand_over(each, [other.beneficiary for other in needed])
        cleared = {task.node_name for each in needed for task in each.victims}
        for each in needed:
            if len(needed) > 1 and not each.destinations and self._fits_without(each, cleared):
                self._assumed.cancel_eviction(list(each.victims))
                self._wakeups.requeue(each.beneficiary)
            else:
                self._publish(each, list(each.victims), each.beneficiary)

    def _publish(self, plan: PreemptionPlan, victims: list[TaskInfo], preemptor: JobInfo) -> None:
        if plan.reason:
            self._assumed.publish_eviction(victims, preemptor, plan.reason, plan.destinations)
            return
        jobs = self._fits.cluster.jobs
        for reason, own in ((EvictionReason.PREEMPTED, True), (EvictionReason.RECLAIMED, False)):
            tasks = [task for task in victims if (jobs[task.job].queue == preemptor.queue) == own]
            self._assumed.publish_eviction(tasks, preemptor, reason)

    def _cancel_or_hand_over(self, plan: PreemptionPlan, entitled: list[JobInfo]) -> None:
        """Cancel an eviction that its preemptor no longer needs, unless another does."""
        cluster, victims = self._fits.cluster, plan.victims
        for key in dict.fromkeys(task.job for task in victims):
            job, tasks = cluster.jobs[key], [task for task in victims if task.job == key]
            trial = Statement(cluster)
            for task in tasks:
                trial.move(task, assignment(task)._replace(status=victims[task]))
            preemptor = next((each for each in entitled if not self._keeps_its_nodes(each)), None)
            if preemptor is None and not job.ready() and job.count(RELEASING):
                preemptor = self._assumed.preemptor_of(job, besides=tasks)
            trial.roll_back()
            if preemptor:
                self._publish(plan, tasks, preemptor)
            else:
                self._assumed.cancel_eviction(tasks)

    def _fits_without(self, eviction: PreemptionPlan, cleared: set[str]) -> bool:
        """Move the beneficiary to room that the cycle's other evictions leave over, if that is enough."""
        fits, job, victims = self._fits, eviction.beneficiary, eviction.victims
        if job.topology or not victims:
            return False
        attempt = Attempt(fits, pipelined_request(fits.cluster, job, eviction.pipelined), ())
        names = cleared.union(attempt.withdraw(attempt.request.mandatory).values())
        rows = np.zeros(len(fits.table.nodes), np.bool_)
        rows[[fits.table.row_of[name] for name in names & fits.table.row_of.keys()]] = True
        attempt.confinement = Confinement(rows)
        for task, status in victims.items():
            attempt.statement.move(task, assignment(task)._replace(status=status))
        jobs, nodes = fits.cluster.jobs, fits.cluster.nodes
        neighbours = {
            each.job
            for task in victims
            for each in nodes[task.node_name].tasks.values()
            if each.status is PIPELINED
        }
        enough = (
            all(jobs[task.job].ready() for task in victims)
            and all(attempt.put(task, future=True) for task in attempt.request.mandatory)
            and all(self._keeps_its_nodes(jobs[key]) for key in neighbours)
        )
        if not enough:
            attempt.statement.roll_back()
        return enough

    def _keeps_its_nodes(self, job: JobInfo) -> bool:
        attempt = Attempt(self._fits, pipelined_request(self._fits.cluster, job, job.tasks_in(PIPELINED)), ())
        nominated = attempt.withdraw(attempt.request.mandatory)
        keeps = attempt.put_on(nominated, future=True)
        attempt.statement.roll_back()
        return keeps
