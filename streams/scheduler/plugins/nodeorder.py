"""Soft wishes about nodes: preferred affinities, and taints that only discourage."""

from collections.abc import Mapping
from typing import Any

from streams.kube.selectors import matches_term, tolerates
from streams.model import NodeInfo, Shape
from streams.scheduler.hooks import Hooks
from streams.scheduler.registry import read_arguments
from streams.scheduler.session import Session
from streams.settings.section import Section, Weight


class Arguments(Section, frozen=True):
    node_affinity: Weight = 2
    taint_toleration: Weight = 3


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

    return Hooks(node_preference=preference)
