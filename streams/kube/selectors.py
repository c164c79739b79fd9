"""Label selectors, node selectors and tolerations, by Kubernetes' rules."""

import re
from collections.abc import Iterable, Mapping

from streams.kubetypes.meta import LabelSelector, NodeSelector, NodeSelectorTerm, Requirement
from streams.kubetypes.node import Taint
from streams.kubetypes.pod import PodSpec, Toleration

Labels = Mapping[str, str]

_INTEGER = re.compile(r"[+-]?[0-9]{1,19}")
_PLAIN_INTEGER = re.compile(r"0|-?[1-9][0-9]*")


def meets(requirement: Requirement, labels: Labels) -> bool:
    """Whether the labels meet a requirement. A malformed one matches nothing."""
    value, values = labels.get(requirement.key), requirement.values
    match requirement.operator:
        case "In":
            return value in values
        case "NotIn":
            return bool(values) and value not in values
        case "Exists":
            return not values and value is not None
        case "DoesNotExist":
            return not values and value is None
        case "Gt" | "Lt" if value is not None and len(values) == 1:
            actual, bound = _int64(value), _int64(values[0])
            if actual is None or bound is None:
                return False
            return actual > bound if requirement.operator == "Gt" else actual < bound
    return False


def _int64(text: str) -> int | None:
    return int(text) if _INTEGER.fullmatch(text) and -(2**63) <= int(text) < 2**63 else None


def selects(selector: LabelSelector | None, labels: Labels) -> bool:
    """Whether a selector matches the labels. A null one matches nothing, and an empty one everything."""
    return (
        selector is not None
        and selector.match_labels.items() <= labels.items()
        and all(meets(requirement, labels) for requirement in selector.match_expressions)
    )


def requirements_of(selector: LabelSelector | None) -> list[Requirement]:
    """The selector as a new list of requirements, all of which must be met."""
    if selector is None:
        return [Requirement(operator="In")]
    pairs = [Requirement(key, "In", [value]) for key, value in selector.match_labels.items()]
    return pairs + selector.match_expressions


def names_one_node(field: Requirement) -> bool:
    """Whether an entry of `matchFields` is well formed."""
    return field.key == "metadata.name" and field.operator in ("In", "NotIn") and len(field.values) == 1


def matches_term(term: NodeSelectorTerm, node_name: str, labels: Labels) -> bool:
    return (
        bool(term.match_expressions or term.match_fields)
        and all(meets(requirement, labels) for requirement in term.match_expressions)
        and all(names_one_node(field) and meets(field, {field.key: node_name}) for field in term.match_fields)
    )


def matches_node_selector(selector: NodeSelector, node_name: str, labels: Labels) -> bool:
    return any(matches_term(term, node_name, labels) for term in selector.node_selector_terms)


def matches_node_affinity(spec: PodSpec, node_name: str, labels: Labels) -> bool:
    """Whether a node meets the pod's node selector and its required node affinity."""
    affinity = spec.affinity.node_affinity if spec.affinity else None
    return spec.node_selector.items() <= labels.items() and (
        affinity is None
        or affinity.required is None
        or matches_node_selector(affinity.required, node_name, labels)
    )


def tolerates(tolerations: Iterable[Toleration], taint: Taint) -> bool:
    return any(
        each.effect in ("", taint.effect) and each.key in ("", taint.key) and _covers(each, taint.value)
        for each in tolerations
    )


def _covers(toleration: Toleration, value: str) -> bool:
    operator = toleration.operator
    if operator in ("Gt", "Lt"):
        numbers = all(_PLAIN_INTEGER.fullmatch(each) for each in (value, toleration.value))
        return numbers and meets(Requirement("", operator, [toleration.value]), {"": value})
    return operator == "Exists" or (operator in ("", "Equal") and toleration.value == value)


def untolerated_taint(tolerations: Iterable[Toleration], taints: Iterable[Taint]) -> Taint | None:
    """Return the first taint that keeps a pod with these tolerations off a node."""
    for taint in taints:
        if taint.effect in ("NoSchedule", "NoExecute") and not tolerates(tolerations, taint):
            return taint
    return None
