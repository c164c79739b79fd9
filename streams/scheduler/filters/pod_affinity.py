"""Required pod affinity, and anti-affinity in both directions."""

from collections.abc import Sequence

import numpy as np

from streams.kube.objects.pod import Affinity, PodTerm
from streams.model import TaskInfo
from streams.scheduler.columns import Mask
from streams.scheduler.filters.census import Census
from streams.scheduler.filters.counts import Rejections, add_up, effective
from streams.scheduler.filters.gang_room import cramped
from streams.scheduler.filters.held_terms import ByTopologyKey, HeldTerms, WeightedTerms
from streams.scheduler.filters.node_labels import NodeLabels
from streams.scheduler.filters.pod_sets import term_pods
from streams.scheduler.session import Session

_NOT_NEAR = "node(s) didn't match pod affinity rules"
_TOO_NEAR = "node(s) didn't match pod anti-affinity rules"
_UNWELCOME = "node(s) didn't satisfy existing pods anti-affinity rules"


class PodAffinity:
    def __init__(self, session: Session, labels: NodeLabels, census: Census) -> None:
        self._session = session
        self._labels = labels
        self._census = census
        self._held = HeldTerms(session, _repelling)

    def obstacle(self, task: TaskInfo) -> None:
        return None

    def rejections(self, task: TaskInfo, *, future: bool) -> Sequence[tuple[str, Mask]]:
        affinity = task.shape.spec.affinity
        if not (affinity or self._held.holders):
            return ()
        found: Rejections = []
        if terms := _attracting(affinity):
            found += self._far_from(task, terms, future)
        shunned: ByTopologyKey = {}
        for term, weight in _repelling(affinity) if affinity else ():
            shunned.setdefault(term.topology_key, []).append((self._census.of(term_pods(task, term)), weight))
        for cause, groups in ((_TOO_NEAR, shunned), (_UNWELCOME, self._held.about(task))):
            if groups:
                found.append((cause, self._near(groups, future)))
        return effective(self._session.columns, found)

    def _near(self, groups: ByTopologyKey, future: bool) -> Mask:
        columns = self._session.columns
        near = np.zeros(len(columns.nodes), np.bool_)
        for key, counts in groups.items():
            near |= (
                self._labels.domain_totals(key, add_up(columns, counts, leaving=not future, coming=True)) > 0
            )
        return near

    def _far_from(self, task: TaskInfo, terms: list[PodTerm], future: bool) -> Rejections:
        cluster, labels = self._session.cluster, self._labels
        pods, keys = term_pods(task, *terms), sorted({term.topology_key for term in terms})
        counts = self._census.of(pods)
        far = np.logical_or.reduce([labels.domains(key) == 0 for key in keys])
        is_first = True
        for moment in counts.moments(future):
            here = counts.at(moment)
            near = np.array([labels.domain_totals(key, here) > 0 for key in keys])
            # The first of a group that wants to be near itself may go anywhere.
            if near.any() or not pods.holds(task, cluster):
                far |= ~near.all(axis=0)
                is_first = False
        if not is_first:
            return [(_NOT_NEAR, far)]

        def follows(other: TaskInfo) -> bool:
            return _attracting(other.shape.spec.affinity) == terms and pods.holds(other, cluster)

        small = cramped(self._session, task, follows, lambda: labels.joint_domains(keys), future=future)
        return [(_NOT_NEAR, far), *small]


def _attracting(affinity: Affinity | None) -> list[PodTerm]:
    return affinity.pod_affinity.required if affinity and affinity.pod_affinity else []


def _repelling(affinity: Affinity) -> WeightedTerms:
    return [(term, 1) for term in affinity.pod_anti_affinity.required] if affinity.pod_anti_affinity else ()
