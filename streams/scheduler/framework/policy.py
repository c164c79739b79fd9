"""Combines the hooks of all plugins, by the rule of each extension point."""

from collections.abc import Callable, Mapping, Sequence
from functools import cmp_to_key, lru_cache
from typing import Any

from streams.messages.records import Shortfall
from streams.model import ClusterInfo, JobInfo, NamespaceInfo, NodeInfo, QueueInfo, Resource, TaskInfo
from streams.scheduler.framework.hooks import (
    ByKey,
    CompareFn,
    Filter,
    Hooks,
    LessFn,
    NodeOrderMapFn,
    NodeOrderReduceFn,
    ValidateResult,
    Vote,
)


class Policy:
    def __init__(self, tiers: Sequence[Mapping[str, Hooks]], cluster: ClusterInfo) -> None:
        self._tiers = tiers
        self._cluster = cluster
        self._plugins = {name: hooks for tier in tiers for name, hooks in tier.items()}
        self.hooks: dict[str, list[Any]] = {
            point: [hook for hooks in self._plugins.values() if (hook := getattr(hooks, point))]
            for point in Hooks.__dataclass_fields__
        }
        """By extension point, in tier order."""
        self.filters: list[Filter] = [each for filters in self.hooks["filters"] for each in filters]
        self.scores_each_node = any(
            self.hooks[point] for point in ("node_order", "batch_node_order", "node_map")
        )
        self.keeps_arrival_order = all(
            isinstance(order, ByKey) and order.keeps_arrival_order for order in self.hooks["job_order"]
        )
        starving = ([each.job_starving for each in tier.values() if each.job_starving] for tier in tiers)
        self._starving = next(filter(None, starving), [])
        self._queue_keys = [_key(order) for order in self.hooks["queue_order"]]
        self._task_keys = [_key(order) for order in self.hooks["task_order"]]
        self._job_keys: list[Callable[[JobInfo], Any]] = list(self.hooks["goes_last"])
        for hooks in self._plugins.values():
            if hooks.namespace_order:
                self._job_keys.append(self._by_namespace(_key(hooks.namespace_order)))
            if hooks.job_order:
                self._job_keys.append(_key(hooks.job_order))
        self.job_less: LessFn[JobInfo] = lambda first, second: self.job_key(first) < self.job_key(second)
        self.node_order_map: NodeOrderMapFn = self._map
        self.node_order_reduce: NodeOrderReduceFn = self._reduce

    def queue_key(self, queue: QueueInfo) -> list[Any]:
        return [key(queue) for key in self._queue_keys]

    def job_key(self, job: JobInfo) -> list[Any]:
        parts = [key(job) for key in self._job_keys]
        parts.append(job.created)
        return parts

    def task_key(self, task: TaskInfo) -> list[Any]:
        # Shorter names first, so that `worker-2` precedes `worker-10`.
        return [*[key(task) for key in self._task_keys], task.created, len(task.name), task.name]

    def goes_last(self, job: JobInfo) -> bool:
        hooks = self.hooks["goes_last"]
        return bool(hooks) and any(goes_last(job) for goes_last in hooks)

    def job_fault(self, job: JobInfo) -> ValidateResult | None:
        for valid in self.hooks["job_valid"]:
            result: ValidateResult | None = valid(job)
            if result and not result.passed:
                return result
        return None

    def job_ready(self, job: JobInfo) -> bool:
        return False not in [ready(job) for ready in self.hooks["job_ready"]]

    def job_pipelined(self, job: JobInfo) -> bool:
        return self._vote("job_pipelined", job)

    def job_enqueueable(self, job: JobInfo) -> bool:
        return self._vote("job_enqueueable", job)

    def job_starving(self, job: JobInfo) -> bool:
        answers = [starving(job) for starving in self._starving]
        return bool(answers) and all(answers)

    def overused(self, queue: QueueInfo) -> bool:
        return any(overused(queue) for overused in self.hooks["overused"])

    def limit(self, job: JobInfo, charge: Resource, *, future: bool) -> Shortfall | None:
        for allocatable in self.hooks["allocatable"]:
            shortfall: Shortfall | None = allocatable(job, charge, future)
            if shortfall:
                return shortfall
        return None

    def preemptive(self, job: JobInfo, charge: Resource) -> bool:
        hooks = self.hooks["preemptive"]
        return bool(hooks) and all(preemptive(job, charge) for preemptive in hooks)

    def evictable(self, point: str, task: TaskInfo, candidates: list[TaskInfo]) -> list[TaskInfo]:
        """`point` is `preemptable` or `reclaimable`. No tier overrides another's veto."""
        for evictable in self.hooks[point]:
            allowed = {victim.uid for victim in evictable(task, candidates)}
            candidates = [candidate for candidate in candidates if candidate.uid in allowed]
        return candidates

    def node_scores(self, task: TaskInfo, nodes: Sequence[NodeInfo]) -> list[float]:
        """The sum of the hooks that score one node at a time."""
        mapped = {node.name: self.node_order_map(task, node) for node in nodes}
        raw: dict[str, dict[str, float]] = {}
        for name, (by_plugin, _) in mapped.items():
            for plugin, score in by_plugin.items():
                raw.setdefault(plugin, {})[name] = score
        parts = [
            self.node_order_reduce(task, raw),
            *(batch(task, nodes) for batch in self.hooks["batch_node_order"]),
        ]
        return [plain + sum(part.get(name, 0) for part in parts) for name, (_, plain) in mapped.items()]

    def _map(self, task: TaskInfo, node: NodeInfo) -> tuple[dict[str, float], float]:
        raw = {name: hooks.node_map(task, node) for name, hooks in self._plugins.items() if hooks.node_map}
        return raw, sum(order(task, node) for order in self.hooks["node_order"])

    def _reduce(self, task: TaskInfo, raw: Mapping[str, Mapping[str, float]]) -> dict[str, float]:
        totals: dict[str, float] = {}
        for plugin, scores in raw.items():
            reduce = self._plugins[plugin].node_reduce
            for name, score in (reduce(task, scores) if reduce else scores).items():
                totals[name] = totals.get(name, 0) + score
        return totals

    def _vote(self, point: str, job: JobInfo) -> bool:
        for tier in self._tiers if self.hooks[point] else ():
            votes = [vote(job) for hooks in tier.values() if (vote := getattr(hooks, point))]
            if Vote.REJECT in votes or Vote.PERMIT in votes:
                return Vote.REJECT not in votes
        return True

    def _by_namespace(self, key: Callable[[NamespaceInfo], Any]) -> Callable[[JobInfo], Any]:
        weighted = self._cluster.namespace_info
        unweighted = lru_cache(maxsize=4096)(NamespaceInfo)
        return lambda job: key(weighted.get(job.namespace) or unweighted(job.namespace))


def _key(order: CompareFn[Any]) -> Callable[[Any], Any]:
    return order.key if isinstance(order, ByKey) else cmp_to_key(order)
