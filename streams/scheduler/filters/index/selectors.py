"""The pods that a term or a spread constraint is about, and an index from a pod to the sets that hold it."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Generic, TypeVar

import msgspec

from streams.kube.selectors import meets, requirements_of, selects
from streams.kubetypes.meta import LabelSelector, Requirement
from streams.kubetypes.pod import PodTerm, SpreadConstraint
from streams.model import ClusterInfo, TaskInfo

NAMESPACE = "(namespace)"
"""Stands where a label's key does, for a pod's namespace."""
_EVERY_POD = ("(every pod)", "")

Scope = tuple[list[str], LabelSelector | None]
T = TypeVar("T")

_encode = msgspec.json.Encoder().encode


class PodSelector:
    """The pods that meet all the requirements and are within all the scopes."""

    __slots__ = ("key", "requirements", "scopes")

    def __init__(self, requirements: list[Requirement], scopes: list[Scope]) -> None:
        self.requirements = requirements
        self.scopes = scopes
        self.key = _encode((requirements, scopes))

    def matches(self, task: TaskInfo, cluster: ClusterInfo) -> bool:
        for requirement in self.requirements:
            if not meets(requirement, task.labels):
                return False
        for names, selector in self.scopes:
            if task.namespace not in names and not selects(selector, _namespace_labels(task, cluster)):
                return False
        return True

    def anchors(self) -> list[tuple[str, list[str]]]:
        """Labels of which each of its pods has one of the values."""
        found = [(each.key, each.values) for each in self.requirements if each.operator == "In"]
        return found + [(NAMESPACE, names) for names, selector in self.scopes if selector is None]


def term_pods(owner: TaskInfo, *terms: PodTerm) -> PodSelector:
    """The pods that match all these terms of one pod."""
    requirements, scopes = [], []
    for term in terms:
        requirements += _narrowed(term.label_selector, owner, term.match_label_keys, term.mismatch_label_keys)
        own = not term.namespaces and term.namespace_selector is None
        scopes.append(([owner.namespace] if own else term.namespaces, term.namespace_selector))
    return PodSelector(requirements, scopes)


def spread_pods(owner: TaskInfo, constraint: SpreadConstraint) -> PodSelector:
    requirements = _narrowed(constraint.label_selector, owner, constraint.match_label_keys, ())
    # Here, unlike in a term, kube-scheduler counts no pod for an empty selector.
    return PodSelector(requirements or requirements_of(None), [([owner.namespace], None)])


def _narrowed(
    selector: LabelSelector | None, owner: TaskInfo, same: Sequence[str], different: Sequence[str]
) -> list[Requirement]:
    requirements = requirements_of(selector)
    for operator, keys in (("In", same), ("NotIn", different)):
        for key in keys:
            # Newer API servers write these in at creation, and the pod's label may have changed since.
            written = any(
                (each.key, each.operator, len(each.values)) == (key, operator, 1) for each in requirements
            )
            if key in owner.labels and not written:
                requirements.append(Requirement(key, operator, [owner.labels[key]]))
    return requirements


def _namespace_labels(task: TaskInfo, cluster: ClusterInfo) -> Mapping[str, str]:
    found = cluster.objects["Namespace"].get(("", task.namespace))
    return {"kubernetes.io/metadata.name": task.namespace, **(found.metadata.labels if found else {})}


class SelectorIndex(Generic[T]):
    """A value for each set. A set is filed under one anchor, so that a pod is tested against few."""

    def __init__(self, cluster: ClusterInfo) -> None:
        self._cluster = cluster
        self.values: dict[bytes, T] = {}
        """By the set's key, the oldest first."""
        self._places: dict[bytes, set[tuple[str, str]]] = {}
        self._filed: dict[tuple[str, str], dict[bytes, PodSelector]] = {}

    def add(self, pods: PodSelector, value: T) -> T:
        choices = [{(key, each) for each in values} for key, values in pods.anchors()]
        places = min(
            choices,
            key=lambda places: sum(len(self._filed.get(place, ())) for place in places),
            default={_EVERY_POD},
        )
        for place in places:
            self._filed.setdefault(place, {})[pods.key] = pods
        self._places[pods.key], self.values[pods.key] = places, value
        return value

    def remove(self, key: bytes) -> None:
        del self.values[key]
        for place in self._places.pop(key):
            del self._filed[place][key]
            if not self._filed[place]:
                del self._filed[place]

    def holding(self, task: TaskInfo) -> Iterator[T]:
        filed = self._filed
        for place in (*task.labels.items(), (NAMESPACE, task.namespace), _EVERY_POD):
            if place in filed:
                for key, pods in filed[place].items():
                    if pods.matches(task, self._cluster):
                        yield self.values[key]
