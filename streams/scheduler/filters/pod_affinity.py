"""Required pod affinity, and anti-affinity in both directions."""

from collections.abc import Sequence

import numpy as np

from streams.kubetypes.pod import Affinity, PodTerm
from streams.model import ClusterInfo, JobInfo, TaskInfo
from streams.model.task import PENDING
from streams.scheduler.cache.node_table import Mask
from streams.scheduler.filters.gang_domains import domains_too_small
from streams.scheduler.filters.index.counts import Rejections, add_up, effective
from streams.scheduler.filters.index.labels import NodeLabels
from streams.scheduler.filters.index.pods import PodIndex
from streams.scheduler.filters.index.selectors import term_pods
from streams.scheduler.filters.index.terms import ByTopologyKey, ExistingPodTerms, WeightedTerms
from streams.scheduler.framework.fit_cache import FitCache

_NOT_NEAR = "node(s) didn't match pod affinity rules"
_TOO_NEAR = "node(s) didn't match pod anti-affinity rules"
_UNWELCOME = "node(s) didn't satisfy existing pods anti-affinity rules"


class PodAffinity:
    def __init__(self, fits: FitCache, labels: NodeLabels, pod_index: PodIndex) -> None:
        self._fits = fits
        self._labels = labels
        self._pod_index = pod_index
        self._existing = ExistingPodTerms(fits.cluster, fits.table, _anti_affinity_terms)
        self._followers: dict[str, dict[TaskInfo, None]] = {}
        """By job, the unplaced pods that have required affinity."""
        fits.cluster.watchers.append(self)

    def added(self, task: TaskInfo, job: JobInfo) -> None:
        if task.shape.spec.affinity and not task.node_name and _affinity_terms(task):
            self._followers.setdefault(task.job, {})[task] = None

    def removed(self, task: TaskInfo, job: JobInfo) -> None:
        if task.shape.spec.affinity and not task.node_name and _affinity_terms(task):
            del self._followers[task.job][task]
            if not self._followers[task.job]:
                del self._followers[task.job]

    def obstacle(self, task: TaskInfo) -> None:
        return None

    def rejections(self, task: TaskInfo, *, future: bool) -> Sequence[tuple[str, Mask]]:
        affinity = task.shape.spec.affinity
        if not (affinity or self._existing.holders or task.job in self._followers):
            return ()
        found: Rejections = []
        if terms := _affinity_terms(task):
            found.append((_NOT_NEAR, self._far_from(task, terms, future)))
        if task.job in self._followers:
            found += self._too_small_to_lead(task, future)
        shunned: ByTopologyKey = {}
        for term, weight in _anti_affinity_terms(affinity) if affinity else ():
            shunned.setdefault(term.topology_key, []).append(
                (self._pod_index.of(term_pods(task, term)), weight)
            )
        for cause, groups in ((_TOO_NEAR, shunned), (_UNWELCOME, self._existing.about(task))):
            if groups:
                found.append((cause, self._near(groups, future)))
        return effective(self._fits.table, found)

    def _near(self, groups: ByTopologyKey, future: bool) -> Mask:
        table = self._fits.table
        near = np.zeros(len(table.nodes), np.bool_)
        for key, counts in groups.items():
            near |= (
                self._labels.domain_totals(key, add_up(table, counts, leaving=not future, coming=True)) > 0
            )
        return near

    def _far_from(self, task: TaskInfo, terms: list[PodTerm], future: bool) -> Mask:
        labels = self._labels
        pods, keys = term_pods(task, *terms), sorted({term.topology_key for term in terms})
        counts = self._pod_index.of(pods)
        far: Mask = np.logical_or.reduce([labels.domains(key) == 0 for key in keys])
        for moment in counts.moments(future):
            here = counts.at(moment)
            near = np.array([labels.domain_totals(key, here) > 0 for key in keys])
            # The first of a group that wants to be near itself may go anywhere.
            if near.any() or not pods.matches(task, self._fits.cluster):
                far |= ~near.all(axis=0)
        return far

    def _too_small_to_lead(self, task: TaskInfo, future: bool) -> Rejections:
        """Rule out the domains that are too small, if this member's node decides where the rest of its gang must go."""
        cluster = self._fits.cluster
        if cluster.jobs[task.job].min_available < 2:
            return []
        follower = task if _affinity_terms(task) else next(iter(self._followers[task.job]))
        terms = _affinity_terms(follower)
        pods = term_pods(follower, *terms)
        if not pods.matches(task, cluster) or self._pod_index.of(pods).at(True).any():
            return []
        pending = cluster.jobs[task.job].tasks_in(PENDING)
        if any(
            each is not task and _affinity_terms(each) != terms and pods.matches(each, cluster)
            for each in pending
        ):
            return []
        return domains_too_small(
            self._fits,
            task,
            lambda other: (
                other is task
                or (_affinity_terms(other) == terms and term_pods(other, *terms).key == pods.key)
            ),
            lambda: self._labels.joint_domains(term.topology_key for term in terms),
            future=future,
        )


def must_follow_another_pod(task: TaskInfo, cluster: ClusterInfo) -> bool:
    """Whether it can be placed only after some other pod."""
    terms = _affinity_terms(task)
    return bool(terms) and not term_pods(task, *terms).matches(task, cluster)


def _affinity_terms(task: TaskInfo) -> list[PodTerm]:
    affinity = task.shape.spec.affinity
    return affinity.pod_affinity.required if affinity and affinity.pod_affinity else []


def _anti_affinity_terms(affinity: Affinity) -> WeightedTerms:
    return [(term, 1) for term in affinity.pod_anti_affinity.required] if affinity.pod_anti_affinity else ()
