"""Combines the hooks of all plugins, by the rule of each extension point."""

from collections.abc import Callable, Mapping, Sequence
from functools import cmp_to_key, lru_cache
from typing import Any, TypeVar

from streams.messages.records import Shortfall
from streams.model import ClusterInfo, JobInfo, NamespaceInfo, NodeInfo, QueueInfo, Resource, TaskInfo
from streams.scheduler.framework.hooks import (
    ByKey,
    CompareFn,
    EvictableFn,
    Hooks,
    LessFn,
    NodeOrderMapFn,
    NodeOrderReduceFn,
    ValidateResult,
    Vote,
    VoteFn,
)

T = TypeVar("T")


class Policy:
    """Each `*_hooks` attribute lists one extension point's hooks, in tier order."""

    def __init__(self, cluster: ClusterInfo) -> None:
        self._cluster = cluster
        self.register(())
        self.job_less: LessFn[JobInfo] = lambda first, second: self.job_key(first) < self.job_key(second)
        self.node_order_map: NodeOrderMapFn = self._map
        self.node_order_reduce: NodeOrderReduceFn = self._reduce

    def register(self, tiers: Sequence[Mapping[str, Hooks]]) -> None:
        """Take the hooks of each tier's plugins, given by name."""
        self._plugins = {name: hooks for tier in tiers for name, hooks in tier.items()}
        plugins = list(self._plugins.values())
        self.goes_last_hooks = [each.goes_last for each in plugins if each.goes_last]
        self.job_valid_hooks = [each.job_valid for each in plugins if each.job_valid]
        self.job_ready_hooks = [each.job_ready for each in plugins if each.job_ready]
        self.overused_hooks = [each.overused for each in plugins if each.overused]
        self.allocatable_hooks = [each.allocatable for each in plugins if each.allocatable]
        self.preemptive_hooks = [each.preemptive for each in plugins if each.preemptive]
        self.preemptable_hooks = [each.preemptable for each in plugins if each.preemptable]
        self.reclaimable_hooks = [each.reclaimable for each in plugins if each.reclaimable]
        self.predicate_hooks = [each.predicate for each in plugins if each.predicate]
        self.node_order_hooks = [each.node_order for each in plugins if each.node_order]
        self.batch_node_order_hooks = [each.batch_node_order for each in plugins if each.batch_node_order]
        self.node_rule_hooks = [each.node_rule for each in plugins if each.node_rule]
        self.node_preference_hooks = [each.node_preference for each in plugins if each.node_preference]
        self.load_score_hooks = [each.load_score for each in plugins if each.load_score]
        self.placement_score_hooks = [each.placement_score for each in plugins if each.placement_score]
        self.card_choice_hooks = [each.card_choice for each in plugins if each.card_choice]
        self.volumes_to_provision_hooks = [
            each.volumes_to_provision for each in plugins if each.volumes_to_provision
        ]
        self.object_changed_hooks = [each.object_changed for each in plugins if each.object_changed]
        self.cycle_begins_hooks = [each.cycle_begins for each in plugins if each.cycle_begins]
        self.usage_hooks = [each.usage for each in plugins if each.usage]
        self.allocation_hooks = [each.allocation for each in plugins if each.allocation]
        self.history_hooks = [each.history for each in plugins if each.history]
        self.most_admitted_hooks = [each.most_admitted for each in plugins if each.most_admitted]
        self.conflicts_hooks = [each.conflicts for each in plugins if each.conflicts]
        self.filters = [one for each in plugins for one in each.filters]
        self.scores_each_node = any(
            each.node_order or each.batch_node_order or each.node_map for each in plugins
        )
        self._indifferent_hooks = [
            each.indifferent or _never for each in plugins if each.filters or each.placement_score
        ]
        orders = [each.job_order for each in plugins if each.job_order]
        self.keeps_arrival_order = all(
            isinstance(each, ByKey) and each.keeps_arrival_order for each in orders
        )
        self._pipelined_votes = _by_tier(tiers, lambda each: each.job_pipelined)
        self._enqueueable_votes = _by_tier(tiers, lambda each: each.job_enqueueable)
        self._starving = next(iter(_by_tier(tiers, lambda each: each.job_starving)), [])
        self._queue_keys = [_key(each.queue_order) for each in plugins if each.queue_order]
        self._task_keys = [_key(each.task_order) for each in plugins if each.task_order]
        self._job_keys: list[Callable[[JobInfo], Any]] = [lambda job: -job.bumped, *self.goes_last_hooks]
        for hooks in plugins:
            if hooks.namespace_order:
                self._job_keys.append(self._by_namespace(_key(hooks.namespace_order)))
            if hooks.job_order:
                self._job_keys.append(_key(hooks.job_order))

    def queue_key(self, queue: QueueInfo) -> list[Any]:
        return [key(queue) for key in self._queue_keys]

    def path_key(self, path: Sequence[QueueInfo]) -> list[Any]:
        """Return the key of a queue, given from the top down. The lower one is served first."""
        return [self.queue_key(each) for each in path]

    def job_key(self, job: JobInfo) -> list[Any]:
        parts = [key(job) for key in self._job_keys]
        parts.append(job.run.submitted)
        return parts

    def task_key(self, task: TaskInfo) -> list[Any]:
        # Shorter names first, so that `worker-2` precedes `worker-10`.
        return [*[key(task) for key in self._task_keys], task.index, task.created, len(task.name), task.name]

    def goes_last(self, job: JobInfo) -> bool:
        hooks = self.goes_last_hooks
        return bool(hooks) and any(goes_last(job) for goes_last in hooks)

    def is_indifferent(self, task: TaskInfo) -> bool:
        """Whether the cached scores are all that the plugins have to say of a task's node."""
        if self.predicate_hooks or self.scores_each_node:
            return False
        return False not in [indifferent(task) for indifferent in self._indifferent_hooks]

    def validate(self, job: JobInfo) -> ValidateResult | None:
        """Return the first failure of a `job_valid` hook, or None."""
        for valid in self.job_valid_hooks:
            result = valid(job)
            if result and not result.passed:
                return result
        return None

    def job_ready(self, job: JobInfo) -> bool:
        return False not in [ready(job) for ready in self.job_ready_hooks]

    def job_pipelined(self, job: JobInfo) -> bool:
        return _vote(self._pipelined_votes, job)

    def job_enqueueable(self, job: JobInfo) -> bool:
        return _vote(self._enqueueable_votes, job)

    def job_starving(self, job: JobInfo) -> bool:
        answers = [starving(job) for starving in self._starving]
        return bool(answers) and all(answers)

    def overused(self, queue: QueueInfo) -> bool:
        return any(overused(queue) for overused in self.overused_hooks)

    def limit(self, job: JobInfo, charge: Resource, *, future: bool) -> Shortfall | None:
        if job.externally_managed:
            return None
        for allocatable in self.allocatable_hooks:
            shortfall = allocatable(job, charge, future)
            if shortfall:
                return shortfall
        return None

    def preemptive(self, job: JobInfo, charge: Resource) -> bool:
        hooks = self.preemptive_hooks
        return bool(hooks) and all(preemptive(job, charge) for preemptive in hooks)

    def preemptable(self, task: TaskInfo, candidates: list[TaskInfo]) -> list[TaskInfo]:
        return _intersect(self.preemptable_hooks, task, candidates)

    def reclaimable(self, task: TaskInfo, candidates: list[TaskInfo]) -> list[TaskInfo]:
        return _intersect(self.reclaimable_hooks, task, candidates)

    def node_scores(self, task: TaskInfo, nodes: Sequence[NodeInfo]) -> list[float]:
        """The sum of the hooks that score one node at a time."""
        mapped = {node.name: self.node_order_map(task, node) for node in nodes}
        raw: dict[str, dict[str, float]] = {}
        for name, (by_plugin, _) in mapped.items():
            for plugin, score in by_plugin.items():
                raw.setdefault(plugin, {})[name] = score
        parts = [
            self.node_order_reduce(task, raw),
            *(batch(task, nodes) for batch in self.batch_node_order_hooks),
        ]
        return [plain + sum(part.get(name, 0) for part in parts) for name, (_, plain) in mapped.items()]

    def _map(self, task: TaskInfo, node: NodeInfo) -> tuple[dict[str, float], float]:
        raw = {name: hooks.node_map(task, node) for name, hooks in self._plugins.items() if hooks.node_map}
        return raw, sum(order(task, node) for order in self.node_order_hooks)

    def _reduce(self, task: TaskInfo, raw: Mapping[str, Mapping[str, float]]) -> dict[str, float]:
        totals: dict[str, float] = {}
        for plugin, scores in raw.items():
            reduce = self._plugins[plugin].node_reduce
            for name, score in (reduce(task, scores) if reduce else scores).items():
                totals[name] = totals.get(name, 0) + score
        return totals

    def _by_namespace(self, key: Callable[[NamespaceInfo], Any]) -> Callable[[JobInfo], Any]:
        weighted = self._cluster.namespace_info
        unweighted = lru_cache(maxsize=4096)(NamespaceInfo)
        return lambda job: key(weighted.get(job.run.namespace) or unweighted(job.run.namespace))


def _never(task: TaskInfo) -> bool:
    return False


def _by_tier(tiers: Sequence[Mapping[str, Hooks]], point: Callable[[Hooks], T | None]) -> list[list[T]]:
    """Return one extension point's hooks for each tier that has any."""
    return [found for tier in tiers if (found := [hook for hook in map(point, tier.values()) if hook])]


def _vote(tiers: list[list[VoteFn]], job: JobInfo) -> bool:
    for tier in tiers:
        votes = [vote(job) for vote in tier]
        if Vote.REJECT in votes or Vote.PERMIT in votes:
            return Vote.REJECT not in votes
    return True


def _intersect(hooks: list[EvictableFn], task: TaskInfo, candidates: list[TaskInfo]) -> list[TaskInfo]:
    """Return the candidates that every hook lets go. No tier overrides another's veto."""
    for hook in hooks:
        allowed = {victim.uid for victim in hook(task, candidates)}
        candidates = [candidate for candidate in candidates if candidate.uid in allowed]
    return candidates


def _key(order: CompareFn[Any]) -> Callable[[Any], Any]:
    return order.key if isinstance(order, ByKey) else cmp_to_key(order)
