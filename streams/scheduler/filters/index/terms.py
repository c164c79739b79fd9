"""Affinity terms of placed pods, which bear on a newcomer even if it has none of its own."""

from collections.abc import Callable, Iterable

from streams.kubetypes.pod import Affinity, PodTerm
from streams.model import ClusterInfo, JobInfo, TaskInfo
from streams.scheduler.cache.node_table import NodeTable
from streams.scheduler.filters.index.counts import Counts
from streams.scheduler.filters.index.selectors import SelectorIndex, term_pods

WeightedTerms = Iterable[tuple[PodTerm, int]]
ByTopologyKey = dict[str, list[tuple[Counts, int]]]


class ExistingPodTerms:
    def __init__(
        self, cluster: ClusterInfo, table: NodeTable, terms_of: Callable[[Affinity], WeightedTerms]
    ) -> None:
        self._table = table
        self._terms_of = terms_of
        self._index = SelectorIndex[dict[tuple[str, int], Counts]](cluster)
        self.holders = self._index.values
        """Empty while no placed pod has such a term."""
        cluster.node_watchers.append(self)

    def about(self, task: TaskInfo) -> ByTopologyKey:
        """The pods whose terms match this one, each group with its term's weight."""
        found: ByTopologyKey = {}
        for holders in self._index.holding(task):
            for (key, weight), counts in holders.items():
                found.setdefault(key, []).append((counts, weight))
        return found

    def is_indifferent(self, task: TaskInfo) -> bool:
        """Whether a pod has no terms about other pods, and none of these is about it."""
        affinity = task.shape.spec.affinity
        has_terms = affinity and (affinity.pod_affinity or affinity.pod_anti_affinity)
        return not (has_terms or (self.holders and self.about(task)))

    def added(self, task: TaskInfo, job: JobInfo) -> None:
        affinity = task.shape.spec.affinity
        if affinity and task.node_name:
            for term, weight in self._terms_of(affinity):
                pods = term_pods(task, term)
                holders = self.holders.get(pods.key) or self._index.add(pods, {})
                holders.setdefault((term.topology_key, weight), Counts(self._table)).change(task, 1)

    def removed(self, task: TaskInfo, job: JobInfo) -> None:
        affinity = task.shape.spec.affinity
        if affinity and task.node_name:
            for term, weight in self._terms_of(affinity):
                key = term_pods(task, term).key
                holders = self.holders[key]
                holders[term.topology_key, weight].change(task, -1)
                if not holders[term.topology_key, weight]:
                    del holders[term.topology_key, weight]
                if not holders:
                    self._index.remove(key)
