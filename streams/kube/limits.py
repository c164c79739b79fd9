"""Limits on a pod's placement rules, so that no pod can keep the scheduler busy."""

from functools import lru_cache

from msgspec.structs import replace

from streams.kubetypes.pod import PodSpec

MAX_TOPOLOGY_KEYS = 8
MAX_AFFINITY_TERMS = 32
MAX_SPREAD_CONSTRAINTS = 16
MAX_REQUIREMENTS = 64
MAX_VALUES = 2000
MAX_TOLERATIONS = 128
OVER_LIMIT = "slotstream/over-limit"
"""Set by pruning on a pod whose rules were too large to keep. It says which limit they passed."""


@lru_cache(maxsize=64)
def topology_keys(text: str) -> tuple[str, ...]:
    """Read the keys of a topology annotation, up to one more than the limit."""
    return tuple(dict.fromkeys(filter(None, map(str.strip, text.split(",")))))[: MAX_TOPOLOGY_KEYS + 1]


def exceeded_limit(spec: PodSpec) -> str:
    """Say which limit a pod's rules pass, or return ""."""
    affinity, spread = spec.affinity, spec.topology_spread_constraints
    nodes = affinity.node_affinity if affinity else None
    node_terms = [each.preference for each in nodes.preferred] if nodes else []
    if nodes and nodes.required:
        node_terms += nodes.required.node_selector_terms
    pod_terms = [
        term
        for rules in ((affinity.pod_affinity, affinity.pod_anti_affinity) if affinity else ())
        if rules
        for term in (*rules.required, *(each.pod_affinity_term for each in rules.preferred))
    ]
    selectors = [
        each for term in pod_terms for each in (term.label_selector, term.namespace_selector) if each
    ]
    selectors += [each.label_selector for each in spread if each.label_selector]
    expressions = [each for selector in selectors for each in selector.match_expressions]
    expressions += [each for term in node_terms for each in (*term.match_expressions, *term.match_fields)]
    requirements = (
        len(expressions)
        + len(spec.node_selector)
        + sum(len(selector.match_labels) for selector in selectors)
        + sum(len(term.match_label_keys) + len(term.mismatch_label_keys) for term in pod_terms)
        + sum(len(each.match_label_keys) for each in spread)
    )
    values = sum(len(each.values) for each in expressions) + sum(len(term.namespaces) for term in pod_terms)
    for count, limit, what in (
        (len(node_terms) + len(pod_terms), MAX_AFFINITY_TERMS, "affinity terms"),
        (len(spread), MAX_SPREAD_CONSTRAINTS, "topology spread constraints"),
        (requirements, MAX_REQUIREMENTS, "selector requirements"),
        (values, MAX_VALUES, "values in its selectors"),
        (len(spec.tolerations), MAX_TOLERATIONS, "tolerations"),
    ):
        if count > limit:
            return f"it has {count:,} {what}, and the limit is {limit:,}"
    return ""


def without_rules(spec: PodSpec) -> PodSpec:
    return replace(spec, affinity=None, node_selector={}, tolerations=[], topology_spread_constraints=[])
