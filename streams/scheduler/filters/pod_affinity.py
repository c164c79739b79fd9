"""Required pod affinity, and anti-affinity in both directions."""

from collections.abc import Sequence

import numpy as np

from streams.kubetypes.pod import Affinity, PodTerm
from streams.model import ClusterInfo, JobInfo, NodeInfo, TaskInfo
from streams.model.task import PENDING, RELEASING
from streams.scheduler.cache.node_table import Ints, Mask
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

    def is_indifferent(self, task: TaskInfo) -> bool:
        return task.job not in self._followers and self._existing.is_indifferent(task)

    def rejections(self, task: TaskInfo, *, future: bool) -> Sequence[tuple[str, Mask]]:
        affinity = task.shape.spec.affinity
        if not (affinity or self._existing.holders or task.job in self._followers):
            return ()
        found: Rejections = []
        if terms := _affinity_terms(task):
            found.append((_NOT_NEAR, self._far_from(task, terms, future)))
        if task.job in self._followers:
            found += self._too_small_to_lead(task, future)
        for cause, groups in ((_TOO_NEAR, self._shunned(task)), (_UNWELCOME, self._existing.about(task))):
            if groups:
                found.append((cause, self._near(groups, future)))
        return effective(self._fits.table, found)

    def conflicts(self, task: TaskInfo, node: NodeInfo) -> list[TaskInfo]:
        """Return the pods whose anti-affinity with this one, in either direction, keeps it off a node."""
        cluster, found = self._fits.cluster, dict[TaskInfo, None]()
        for groups in (self._shunned(task), self._existing.about(task)):
            for key, counts in groups.items():
                names = {name for each, _ in counts for name in each.node_names}
                for other in (cluster.nodes[name] for name in sorted(names) if key in node.labels):
                    if other.labels.get(key) == node.labels[key]:
                        found.update(
                            {each: None for each in other.tasks.values() if _repel(task, each, key, cluster)}
                        )
        return [each for each in found if each.status is not RELEASING]

    def most_admitted(self, tasks: Sequence[TaskInfo], slots: Ints, others: int) -> int:
        """Pods that must be near one another, and have no other pod to be near, all share one domain."""
        terms = _affinity_terms(tasks[0])
        if others or not terms or any(_affinity_terms(task) != terms for task in tasks):
            return len(tasks)
        pods = term_pods(tasks[0], *terms)
        counts = self._pod_index.of(pods)
        if any(term_pods(task, *terms).key != pods.key for task in tasks) or any(
            counts.at(moment).any() for moment in (False, True)
        ):
            return len(tasks)
        domains = self._labels.joint_domains(term.topology_key for term in terms)
        return int(np.bincount(domains, slots)[1:].max(initial=0))

    def _shunned(self, task: TaskInfo) -> ByTopologyKey:
        affinity = task.shape.spec.affinity
        shunned: ByTopologyKey = {}
        for term, weight in _anti_affinity_terms(affinity) if affinity else ():
            shunned.setdefault(term.topology_key, []).append(
                (self._pod_index.of(term_pods(task, term)), weight)
            )
        return shunned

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


def keeps_apart_by(tasks: Sequence[TaskInfo], cluster: ClusterInfo) -> tuple[str, ...]:
    """Return the topology keys of which the anti-affinity of these pods lets no two of them share a value."""
    first, keys = tasks[0], []
    affinity = first.shape.spec.affinity
    if affinity and all(task.shape.spec.affinity == affinity for task in tasks):
        for term, _ in _anti_affinity_terms(affinity):
            # With label keys, each pod's term is about other pods.
            owners = tasks if term.match_label_keys or term.mismatch_label_keys else [first]
            selectors = {(pods := term_pods(owner, term)).key: pods for owner in owners}
            if all(pods.matches(task, cluster) for pods in selectors.values() for task in tasks):
                keys.append(term.topology_key)
    return tuple(dict.fromkeys(keys))


def _repel(one: TaskInfo, other: TaskInfo, key: str, cluster: ClusterInfo) -> bool:
    return any(
        term.topology_key == key and term_pods(owner, term).matches(subject, cluster)
        for owner, subject in ((one, other), (other, one))
        if owner.shape.spec.affinity
        for term, _ in _anti_affinity_terms(owner.shape.spec.affinity)
    )


def _affinity_terms(task: TaskInfo) -> list[PodTerm]:
    affinity = task.shape.spec.affinity
    return affinity.pod_affinity.required if affinity and affinity.pod_affinity else []


def _anti_affinity_terms(affinity: Affinity) -> WeightedTerms:
    return [(term, 1) for term in affinity.pod_anti_affinity.required] if affinity.pod_anti_affinity else ()
