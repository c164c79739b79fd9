"""What a cycle has decided. It is published at the cycle's end, because later turns can change it."""

from dataclasses import dataclass

import numpy as np

from streams.model import JobInfo, TaskInfo, TaskStatus
from streams.model.task import PIPELINED, RELEASING
from streams.scheduler.actions import preempt, reclaim
from streams.scheduler.binding.assumed import AssumeCache
from streams.scheduler.framework.session import Session
from streams.scheduler.framework.statement import Statement, assignment
from streams.scheduler.pending.request import pipelined_request
from streams.scheduler.placement.attempt import Attempt

_SURPLUS_PER_DECISION = 500


@dataclass(slots=True)
class PreemptionPlan:
    victims: dict[TaskInfo, TaskStatus]
    """Already marked as releasing, and given with their observed status."""
    beneficiary: JobInfo
    pipelined: list[TaskInfo]
    reason: str

    @property
    def stands(self) -> bool:
        return all(task.status is PIPELINED for task in self.pipelined)


class CycleDecisions:
    def __init__(self, session: Session, holds: AssumeCache) -> None:
        self._session = session
        self._holds = holds
        self._gangs: dict[JobInfo, list[TaskInfo]] = {}
        self._evictions: list[PreemptionPlan] = []

    def place(self, job: JobInfo, tasks: list[TaskInfo]) -> None:
        """A gang's minimum and the surplus that it wins in the same cycle are one decision."""
        if job.min_available > 1:
            self._gangs.setdefault(job, []).extend(tasks)
        else:
            self._holds.bind(job, tasks)

    def evict(self, eviction: PreemptionPlan) -> None:
        self._holds.assume_eviction(eviction.victims, eviction.beneficiary)
        self._evictions.append(eviction)

    def publish(self) -> None:
        evictions, self._evictions = self._evictions, []
        upheld = [each for each in evictions if each.stands]
        # Later ones first: a job's surplus can stay only if its remainder does.
        for each in reversed(evictions):
            if not each.stands:
                self._reconsider(each.victims, [other.beneficiary for other in upheld])
        cleared = {task.node_name for each in upheld for task in each.victims}
        for each in upheld:
            if len(upheld) > 1 and self._fits_without(each, cleared):
                self._holds.call_off(list(each.victims))
                self._session.look_again(each.beneficiary)
            else:
                self._holds.announce_eviction(list(each.victims), each.beneficiary, each.reason)
        gangs, self._gangs = self._gangs, {}
        for job, tasks in gangs.items():
            first = max(job.min_available, _SURPLUS_PER_DECISION)
            self._holds.bind(job, tasks[:first])
            for start in range(first, len(tasks), _SURPLUS_PER_DECISION):
                self._holds.bind(job, tasks[start : start + _SURPLUS_PER_DECISION])

    def _reconsider(self, victims: dict[TaskInfo, TaskStatus], entitled: list[JobInfo]) -> None:
        """Their beneficiary has started elsewhere or lost its turn, so they stay if no entitled job minds."""
        cluster = self._session.cluster
        for key in dict.fromkeys(task.job for task in victims):
            job, tasks = cluster.jobs[key], [task for task in victims if task.job == key]
            trial = Statement(cluster)
            for task in tasks:
                trial.move(task, assignment(task)._replace(status=victims[task]))
            heir = next((each for each in entitled if not self._keeps_its_nodes(each)), None)
            if heir is None and not job.ready() and job.count(RELEASING):
                heir = self._holds.beneficiary_of(job, besides=tasks)
            trial.roll_back()
            if heir:
                reason = preempt.REASON if heir.queue == job.queue else reclaim.REASON
                self._holds.announce_eviction(tasks, heir, reason)
            else:
                self._holds.call_off(tasks)

    def _fits_without(self, eviction: PreemptionPlan, cleared: set[str]) -> bool:
        """Move the beneficiary to room that the cycle's other evictions leave over, if that is enough."""
        session, job, victims = self._session, eviction.beneficiary, eviction.victims
        if job.topology or not victims:
            return False
        attempt = Attempt(session, pipelined_request(job, eviction.pipelined), ())
        names = cleared.union(attempt.withdraw_nominations().values())
        attempt.allowed = np.zeros(len(session.columns.nodes), np.bool_)
        attempt.allowed[[session.columns.row_of[name] for name in names & session.columns.row_of.keys()]] = (
            True
        )
        for task, status in victims.items():
            attempt.transaction.move(task, assignment(task)._replace(status=status))
        jobs, nodes = session.cluster.jobs, session.cluster.nodes
        neighbours = {
            each.job
            for task in victims
            for each in nodes[task.node_name].tasks.values()
            if each.status is PIPELINED
        }
        fits = (
            all(jobs[task.job].ready() for task in victims)
            and all(attempt.put(task, future=True) for task in attempt.ask.mandatory)
            and all(self._keeps_its_nodes(jobs[key]) for key in neighbours)
        )
        if not fits:
            attempt.transaction.roll_back()
        return fits

    def _keeps_its_nodes(self, job: JobInfo) -> bool:
        attempt = Attempt(self._session, pipelined_request(job, job.tasks_in(PIPELINED)), ())
        nominated = attempt.withdraw_nominations()
        keeps = all(attempt.put_on(task, node, future=True) for task, node in nominated.items())
        attempt.transaction.roll_back()
        return keeps
