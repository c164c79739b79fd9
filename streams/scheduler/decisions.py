"""What a cycle has decided. It is published at the cycle's end, because later turns can change it."""

from streams.model import JobInfo, TaskInfo, TaskStatus
from streams.model.task import PIPELINED, RELEASING
from streams.scheduler.actions import preempt, reclaim
from streams.scheduler.asks import pipelined_ask
from streams.scheduler.attempt import Attempt
from streams.scheduler.holds import Holds
from streams.scheduler.session import Session
from streams.scheduler.transaction import Transaction, standing

_SURPLUS_PER_DECISION = 500


class Decisions:
    def __init__(self, session: Session, holds: Holds) -> None:
        self._session = session
        self._holds = holds
        self._gangs: dict[JobInfo, list[TaskInfo]] = {}
        self._evictions: list[tuple[dict[TaskInfo, TaskStatus], JobInfo, str]] = []

    def place(self, job: JobInfo, tasks: list[TaskInfo]) -> None:
        """A gang's minimum and the surplus that it wins in the same cycle are one decision."""
        if job.min_available > 1:
            self._gangs.setdefault(job, []).extend(tasks)
        else:
            self._holds.bind(job, tasks)

    def evict(self, victims: dict[TaskInfo, TaskStatus], beneficiary: JobInfo, reason: str) -> None:
        """The victims are already marked as releasing, and are given with their observed status."""
        self._holds.assume_eviction(victims, beneficiary)
        self._evictions.append((victims, beneficiary, reason))

    def publish(self) -> None:
        evictions, self._evictions = self._evictions, []
        entitled = [job for _, job, _ in evictions if job.count(PIPELINED)]
        # Later ones first: a job's surplus can stay only if its remainder does.
        for victims, beneficiary, _ in reversed(evictions):
            if not beneficiary.count(PIPELINED):
                self._reconsider(victims, entitled)
        for victims, beneficiary, reason in evictions:
            if beneficiary.count(PIPELINED):
                self._holds.announce_eviction(list(victims), beneficiary, reason)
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
            trial = Transaction(cluster)
            for task in tasks:
                trial.move(task, standing(task)._replace(status=victims[task]))
            heir = next((each for each in entitled if not self._keeps_its_nodes(each)), None)
            if heir is None and not job.ready() and job.count(RELEASING):
                heir = self._holds.beneficiary_of(job, besides=tasks)
            trial.roll_back()
            if heir:
                reason = preempt.REASON if heir.queue == job.queue else reclaim.REASON
                self._holds.announce_eviction(tasks, heir, reason)
            else:
                self._holds.call_off(tasks)

    def _keeps_its_nodes(self, job: JobInfo) -> bool:
        attempt = Attempt(self._session, pipelined_ask(job, job.tasks_in(PIPELINED)), ())
        nominated = attempt.withdraw_nominations()
        keeps = all(attempt.put_on(task, node, future=True) for task, node in nominated.items())
        attempt.transaction.roll_back()
        return keeps
