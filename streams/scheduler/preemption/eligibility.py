"""What keeps a pod from being evicted, whoever would gain."""

from collections import Counter
from collections.abc import Iterable

from streams.kube.selectors import selects
from streams.kubetypes.policy import PodDisruptionBudget
from streams.model import ClusterInfo, TaskInfo
from streams.model.task import BOUND, RUNNING
from streams.scheduler.binding.assumed import AssumeCache
from streams.scheduler.framework.wakeups import ClusterEvent, Wakeups


class DisruptionBudgets:
    """The PodDisruptionBudgets as they were when this was made, less the evictions under way."""

    def __init__(self, cluster: ClusterInfo, under_way: Iterable[TaskInfo]) -> None:
        self._budgets: dict[str, list[PodDisruptionBudget]] = {}
        for (namespace, _), budget in cluster.objects["PodDisruptionBudget"].items():
            assert isinstance(budget, PodDisruptionBudget)
            self._budgets.setdefault(namespace, []).append(budget)
        # A budget's status does not show our evictions until they have been carried out.
        self._spent = self._tally(under_way) if self._budgets else Counter()

    def allow(self, victims: Iterable[TaskInfo]) -> bool:
        if not self._budgets:
            return True
        return all(count + self._spent[key] <= key[2] for key, count in self._tally(victims).items())

    def conflict_over(self, task: TaskInfo) -> bool:
        """Whether two budgets cover a pod. The API server refuses to evict such a one."""
        return task.status is not BOUND and len(self._covering(task)) > 1

    def _tally(self, victims: Iterable[TaskInfo]) -> Counter[tuple[str, str, int]]:
        """Victims by namespace, name and allowance of their budget. Pods that have not started cost nothing."""
        return Counter(
            (task.namespace, budget.metadata.name, budget.status.disruptions_allowed)
            for task in victims
            if task.status is not BOUND
            for budget in self._covering(task)
        )

    def _covering(self, task: TaskInfo) -> list[PodDisruptionBudget]:
        return [
            each for each in self._budgets.get(task.namespace, ()) if selects(each.spec.selector, task.labels)
        ]


class EvictionEligibility:
    def __init__(
        self, cluster: ClusterInfo, assumed: AssumeCache, wakeups: Wakeups, min_run_time: int
    ) -> None:
        self._cluster = cluster
        self._assumed = assumed
        self._wakeups = wakeups
        self._min_run_time = min_run_time

    def budgets(self) -> DisruptionBudgets:
        return DisruptionBudgets(self._cluster, self._assumed.victims)

    def is_removable(self, task: TaskInfo, budgets: DisruptionBudgets) -> bool:
        cluster = self._cluster
        job, spared_until = cluster.jobs[task.job], self._assumed.back_off.spared.get(task.uid, 0)
        if spared_until > cluster.now:
            self._wakeups.post_at(ClusterEvent.RETRY_ALL, spared_until)
            return False
        return (
            task.managed
            and (task.status is RUNNING or task.status is BOUND)
            and task.shape.preemptable
            and job.evictable
            # Without its definition, nothing says how many pods a job can spare, or how important it is.
            and not (job.blocker and job.pod_group is None)
            and (job.pod_group is None or job.pod_group.preemptable)
            and not budgets.conflict_over(task)
        )

    def is_preemptable(self, task: TaskInfo, budgets: DisruptionBudgets) -> bool:
        if not self.is_removable(task, budgets):
            return False
        ripe_at = task.started + self._min_run_time
        if self._min_run_time and ripe_at > self._cluster.now:
            self._wakeups.post_at(ClusterEvent.RETRY_ALL, ripe_at)
            return False
        return True
