"""What keeps a pod from being evicted, whoever would gain."""

from collections import Counter
from collections.abc import Iterable

from streams.kube.selectors import selects
from streams.kubetypes.policy import PodDisruptionBudget
from streams.model import TaskInfo
from streams.model.task import BOUND, RUNNING
from streams.scheduler.binding.assumed import AssumeCache
from streams.scheduler.framework.session import EVERYTHING, Session
from streams.settings.section import parse_duration


class EvictionEligibility:
    """For one search: it holds the PodDisruptionBudgets as they were when it was made."""

    def __init__(self, session: Session, holds: AssumeCache) -> None:
        self._session = session
        self._holds = holds
        self._min_run_time = parse_duration(session.settings.min_run_time)
        self._budgets: dict[str, list[PodDisruptionBudget]] = {}
        for (namespace, _), budget in session.cluster.objects["PodDisruptionBudget"].items():
            assert isinstance(budget, PodDisruptionBudget)
            self._budgets.setdefault(namespace, []).append(budget)
        # A budget's status does not show our evictions until they have been carried out.
        self._spent = self._tally(holds.victims) if self._budgets else Counter()

    def is_removable(self, task: TaskInfo) -> bool:
        cluster = self._session.cluster
        job, spared_until = cluster.jobs[task.job], self._holds.spared.get(task.uid, 0)
        if spared_until > cluster.now:
            self._session.timers.set(EVERYTHING, spared_until)
            return False
        return (
            task.managed
            and (task.status is RUNNING or task.status is BOUND)
            and task.shape.preemptable
            # Without its definition, nothing says how many pods a job can spare, or how important it is.
            and not (job.obstacle and job.pod_group is None)
            and (job.pod_group is None or job.pod_group.preemptable)
            # The API server refuses to evict a pod that two budgets cover.
            and (task.status is BOUND or len(self._covering(task)) <= 1)
        )

    def is_preemptable(self, task: TaskInfo) -> bool:
        if not self.is_removable(task):
            return False
        ripe_at = task.started + self._min_run_time
        if self._min_run_time and ripe_at > self._session.cluster.now:
            self._session.timers.set(EVERYTHING, ripe_at)
            return False
        return True

    def budgets_allow(self, victims: Iterable[TaskInfo]) -> bool:
        if not self._budgets:
            return True
        return all(count + self._spent[key] <= key[2] for key, count in self._tally(victims).items())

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
