"""What keeps a pod from being evicted, whoever would gain."""

from collections import Counter
from collections.abc import Iterable

from streams.kube.selectors import selects
from streams.kubetypes.policy import PodDisruptionBudget
from streams.model import ClusterInfo, JobInfo, TaskInfo
from streams.model.protection import has_opted_out
from streams.model.task import BOUND, RUNNING, TaskStatus
from streams.scheduler.binding.assumed import AssumeCache
from streams.scheduler.framework.wakeups import ClusterEvent, Wakeups
from streams.scheduler.pending.unavailable_kinds import forbids_eviction
from streams.timestamps import MINUTE

_GROUP_MAY_BE_LATE = MINUTE

Disruptions = Counter[tuple[str, str]]
"""Evictions by the namespace and name of the budget that they cost."""


class DisruptionBudgets:
    """The PodDisruptionBudgets as the Eviction API reads them, less the evictions under way."""

    def __init__(self, cluster: ClusterInfo, under_way: Iterable[tuple[TaskInfo, TaskStatus]]) -> None:
        self._budgets: dict[str, list[PodDisruptionBudget]] = {}
        self._left: Disruptions = Counter()
        self._covering: dict[TaskInfo, list[PodDisruptionBudget]] = {}
        for key, budget in cluster.objects["PodDisruptionBudget"].items():
            assert isinstance(budget, PodDisruptionBudget)
            self._budgets.setdefault(key[0], []).append(budget)
            self._left[key] = budget.status.disruptions_allowed
        # A budget's status does not show our evictions until they have been carried out.
        for task, status in under_way if self._budgets else ():
            if status is not BOUND:
                self._left.subtract(self.tally([task]))

    def tally(self, victims: Iterable[TaskInfo]) -> Disruptions:
        if not self._budgets:
            return Counter()
        return Counter(
            (task.namespace, budget.metadata.name)
            for task in victims
            for budget in self._budgets_of(task)
            if task.ready or not _lets_unready_go(budget)
        )

    def allow(self, disruptions: Disruptions) -> bool:
        return all(count <= self._left[key] for key, count in disruptions.items())

    def conflict_over(self, task: TaskInfo) -> bool:
        """Whether two budgets cover a running pod. The API server refuses to evict such a one."""
        return bool(self._budgets) and len(self._budgets_of(task)) > 1

    def _budgets_of(self, task: TaskInfo) -> list[PodDisruptionBudget]:
        """Return the budgets that cover a pod. None covers one whose containers have yet to start."""
        if task not in self._covering:
            budgets = self._budgets.get(task.namespace, ()) if task.status is not BOUND else ()
            self._covering[task] = [each for each in budgets if selects(each.spec.selector, task.labels)]
        return self._covering[task]


def _lets_unready_go(budget: PodDisruptionBudget) -> bool:
    status = budget.status
    return (
        budget.spec.unhealthy_pod_eviction_policy == "AlwaysAllow"
        or status.current_healthy >= status.desired_healthy > 0
    )


class EvictionEligibility:
    def __init__(
        self, cluster: ClusterInfo, assumed: AssumeCache, wakeups: Wakeups, min_run_time: int
    ) -> None:
        self._cluster = cluster
        self._assumed = assumed
        self._wakeups = wakeups
        self._min_run_time = min_run_time

    def budgets(self) -> DisruptionBudgets:
        return DisruptionBudgets(self._cluster, self._assumed.victims())

    def is_removable(self, task: TaskInfo, budgets: DisruptionBudgets) -> bool:
        """Whether a pod may be evicted for a reason that its owner can opt out of."""
        return (
            (task.status is RUNNING or task.status is BOUND)
            and not has_opted_out(task, self._cluster.jobs[task.job])
            and not self.obstacle(task, budgets)
        )

    def obstacle(self, task: TaskInfo, budgets: DisruptionBudgets) -> str:
        """Say what keeps a pod even from a time limit or maintenance, which its owner cannot opt out of."""
        job = self._cluster.jobs[task.job]
        if not task.managed:
            return "it belongs to another scheduler"
        if job.spared_because:
            return job.spared_because
        if forbids_eviction(self._cluster, job):
            return "objects that might protect it cannot be read"
        if budgets.conflict_over(task):
            return "two disruption budgets cover it"
        if not self._has_passed(self._assumed.back_off.spared.get(task.uid, 0)):
            return "the API server refused to evict it"
        return "" if self._has_passed(_undeclared_until(job)) else "its PodGroup has yet to appear"

    def is_preemptable(self, task: TaskInfo, budgets: DisruptionBudgets) -> bool:
        """Whether a pod may be evicted for another job's sake."""
        return self.is_removable(task, budgets) and (
            not self._min_run_time or self._has_passed(task.started + self._min_run_time)
        )

    def _has_passed(self, time: int) -> bool:
        if time > self._cluster.now:
            self._wakeups.post_at(ClusterEvent.PROTECTION_ENDED, time)
        return time <= self._cluster.now


def _undeclared_until(job: JobInfo) -> int:
    """Return until when a job's PodGroup may still arrive, and say how many pods it can spare."""
    undeclared = job.blocker and job.pod_group is None and not job.run.announced_admission
    return job.created + _GROUP_MAY_BE_LATE if undeclared else 0
