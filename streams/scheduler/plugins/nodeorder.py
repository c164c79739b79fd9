"""Preferences: preferred affinities to nodes and pods, `ScheduleAnyway` spread, and taints that only discourage."""

from collections.abc import Mapping
from typing import Any

from streams.kube.selectors import matches_term, tolerates
from streams.model import NodeInfo, Shape, TaskInfo
from streams.scheduler.cache.node_table import Floats
from streams.scheduler.filters.index.pods import PodIndex
from streams.scheduler.filters.preferences import PodPreferences
from streams.scheduler.framework.hooks import Hooks
from streams.scheduler.framework.session import Session, read_arguments
from streams.settings.section import Section, Weight


class Arguments(Section, frozen=True):
    node_affinity: Weight = 2
    taint_toleration: Weight = 3
    pod_affinity: Weight = 2
    topology_spread: Weight = 2


def plugin(session: Session, arguments: Mapping[str, Any]) -> Hooks:
    weights = read_arguments(arguments, Arguments)

    def preference(shape: Shape, node: NodeInfo) -> float:
        spec, score = shape.spec, 0.0
        terms = spec.affinity.node_affinity.preferred if spec.affinity and spec.affinity.node_affinity else []
        if terms:
            met = sum(term.weight for term in terms if matches_term(term.preference, node.name, node.labels))
            score += weights.node_affinity * met / max(1, sum(term.weight for term in terms))
        for taint in node.node.spec.taints if node.node else ():
            if taint.effect == "PreferNoSchedule" and not tolerates(spec.tolerations, taint):
                score -= weights.taint_toleration
        return 100 * score

    pod_index = PodIndex(session.cluster, session.table)
    pods = PodPreferences(session.fits, pod_index, session.settings.node_selector)

    def placement_score(task: TaskInfo) -> Floats | None:
        near, spread = pods.affinity(task), pods.spread(task)
        if spread is None:
            return None if near is None else weights.pod_affinity * near
        return weights.topology_spread * spread + (0 if near is None else weights.pod_affinity * near)

    return Hooks(
        node_preference=preference,
        placement_score=placement_score,
        indifferent=pods.is_indifferent,
        object_changed=pod_index.object_changed,
    )
