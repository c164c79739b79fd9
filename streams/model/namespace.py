"""A namespace's ResourceQuotas, and the fair-share weight that they give it."""

from collections.abc import Mapping
from dataclasses import dataclass

WEIGHT_KEY = "volcano.sh/namespace.weight"


@dataclass(frozen=True, slots=True)
class NamespaceInfo:
    name: str
    weight: int = 1


@dataclass(frozen=True, slots=True)
class Quota:
    """A ResourceQuota. Keys are as Kubernetes spells them; amounts are in `Resource` units."""

    name: str
    hard: Mapping[str, int]
    used: Mapping[str, int]
    priority_classes: frozenset[str] | None = None
    """The only classes that it applies to; None for all pods."""
    exempt_classes: frozenset[str] = frozenset()

    def covers(self, priority_class: str) -> bool:
        """Whether it applies to pods of that class. The empty name stands for no class."""
        only = self.priority_classes
        return priority_class not in self.exempt_classes and (only is None or priority_class in only)

    def forbids(self, priority_class: str) -> bool:
        """Whether it allows no pod of that class."""
        scoped = self.priority_classes is not None or bool(self.exempt_classes)
        return scoped and self.covers(priority_class) and 0 in map(self.hard.get, ("pods", "count/pods"))


class NamespaceCollection:
    """The quotas of one namespace."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.quotas: dict[str, Quota] = {}

    def update(self, quota: Quota) -> None:
        self.quotas[quota.name] = quota

    def delete(self, quota: Quota) -> None:
        self.quotas.pop(quota.name, None)

    def snapshot(self) -> NamespaceInfo:
        """Return the namespace with its weight: the largest in any quota, rounded up, and at least 1."""
        weights = (-(-quota.hard.get(WEIGHT_KEY, 0) // 1000) for quota in self.quotas.values())
        return NamespaceInfo(self.name, max(1, max(weights, default=1)))
