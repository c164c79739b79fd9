"""Preferences about other pods. Each gives 0 to 100, scaled over the nodes on which the pod fits."""

import math
from collections.abc import Iterator, Mapping

import numpy as np

from streams.kubetypes.pod import Affinity, PodTerm
from streams.model import TaskInfo
from streams.scheduler.cache.node_table import Floats, Mask
from streams.scheduler.filters.index.counts import add_up
from streams.scheduler.filters.index.labels import NodeLabels
from streams.scheduler.filters.index.pods import PodIndex
from streams.scheduler.filters.index.selectors import spread_pods, term_pods
from streams.scheduler.filters.index.terms import ExistingPodTerms
from streams.scheduler.filters.spread import Layouts
from streams.scheduler.framework.fit_cache import UNFIT, FitCache

_REQUIRED_TERM_WEIGHT = 1


class PodPreferences:
    def __init__(self, fits: FitCache, pod_index: PodIndex, pool: Mapping[str, str]) -> None:
        self._fits = fits
        self._pod_index = pod_index
        self._labels = NodeLabels(fits.table)
        self._layouts = Layouts(fits.table, self._labels, pool, hard=False)
        self._existing = ExistingPodTerms(fits.cluster, fits.table, _terms_that_score_others)

    def is_indifferent(self, task: TaskInfo) -> bool:
        return not task.shape.spec.topology_spread_constraints and self._existing.is_indifferent(task)

    def affinity(self, task: TaskInfo) -> Floats | None:
        """The weights of its own preferred terms and of placed pods' terms, once for each matching pod."""
        affinity = task.shape.spec.affinity
        if not (affinity or self._existing.holders):
            return None
        groups = self._existing.about(task)
        for term, weight in _preferred(affinity) if affinity else ():
            groups.setdefault(term.topology_key, []).append(
                (self._pod_index.of(term_pods(task, term)), weight)
            )
        if not groups:
            return None
        table, fitting = self._fits.table, self._fitting(task)
        raw = np.zeros(len(table.nodes))
        for key, counts in groups.items():
            raw += self._labels.domain_totals(key, add_up(table, counts, leaving=False, coming=True))
        if not fitting.any():
            return None
        low, high = raw[fitting].min(), raw[fitting].max()
        scores: Floats = 100 * (raw - low) / max(1, high - low)
        return scores

    def spread(self, task: TaskInfo) -> Floats | None:
        """The fewer matching pods a domain has, the better. A node that lacks a key comes last."""
        layouts = self._layouts.of(task.shape) if task.shape.spec.topology_spread_constraints else None
        if not layouts:
            return None
        labelled = layouts[0].labelled
        fitting = self._fitting(task) & labelled
        if not fitting.any():
            return None
        crowding = np.zeros(len(fitting))
        for layout in layouts:
            totals = layout.totals(self._pod_index.of(spread_pods(task, layout.constraint)), True)
            # A pod says more about one of many small domains than about one of a few large ones.
            weight = math.log(np.count_nonzero(np.bincount(layout.domains[fitting])) + 2)
            crowding += totals[layout.domains] * weight + layout.constraint.max_skew - 1
        low, high = crowding[fitting].min(), crowding[fitting].max()
        scores: Floats = np.maximum(0, 100 - 100 * (crowding - low) / max(1, high)) * labelled
        return scores

    def _fitting(self, task: TaskInfo) -> Mask:
        fits = self._fits
        fitting: Mask = fits.of(task.shape).scores > UNFIT
        return fitting if fitting.any() else fits.usable(task.shape)


def _preferred(affinity: Affinity) -> Iterator[tuple[PodTerm, int]]:
    for rules, sign in ((affinity.pod_affinity, 1), (affinity.pod_anti_affinity, -1)):
        for each in rules.preferred if rules else ():
            yield each.pod_affinity_term, sign * each.weight


def _terms_that_score_others(affinity: Affinity) -> Iterator[tuple[PodTerm, int]]:
    yield from _preferred(affinity)
    for term in affinity.pod_affinity.required if affinity.pod_affinity else ():
        yield term, _REQUIRED_TERM_WEIGHT
