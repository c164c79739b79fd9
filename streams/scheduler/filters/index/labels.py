"""Node labels as columns, so that a selector or a topology key is applied to all nodes at once."""

from collections.abc import Iterable
from functools import lru_cache

import numpy as np

from streams.kube.selectors import meets, names_one_node, requirements_of
from streams.kubetypes.meta import LabelSelector, NodeSelector, NodeSelectorTerm, Requirement
from streams.scheduler.cache.node_table import Floats, Ints, Mask, NodeTable

HOSTNAME = "kubernetes.io/hostname"
_LABELS_KEPT = 64


class NodeLabels:
    def __init__(self, table: NodeTable) -> None:
        self._table = table
        self._cached = lru_cache(_LABELS_KEPT)(self._read)

    def domains(self, key: str) -> Ints:
        """For each row a number for its value of this label, and 0 if it has none."""
        return self._cached(key, self._table.node_log.position)[0]

    def joint_domains(self, keys: Iterable[str]) -> Ints:
        """The same for each combination of several labels' values."""
        joint = self._table.present.astype(np.int64)
        for key in keys:
            domains = self.domains(key)
            pairs = np.where((joint > 0) & (domains > 0), joint * (len(joint) + 1) + domains, 0)
            joint = np.unique(np.append(pairs, 0), return_inverse=True)[1][:-1]
        return joint

    def domain_totals(self, key: str, amounts: Ints) -> Floats:
        """For each row, the sum over its domain; 0 for a row that is in none."""
        domains = self.domains(key)
        totals = np.bincount(domains, amounts).astype(np.float64, copy=False)
        totals[0] = 0
        return totals[domains]

    def named(self, name: str) -> Mask:
        rows = np.zeros(len(self._table.nodes), np.bool_)
        if name in self._table.row_of:
            rows[self._table.row_of[name]] = True
        return rows

    def meeting(self, requirements: Iterable[Requirement]) -> Mask:
        rows = self._table.present.copy()
        for each in requirements:
            domains, numbers = self._cached(each.key, self._table.node_log.position)
            verdicts = np.full(len(numbers) + 1, meets(each, {}))
            # These two treat every value that they do not list like an absent label.
            for value in numbers.keys() & each.values if each.operator in ("In", "NotIn") else numbers:
                verdicts[numbers[value]] = meets(each, {each.key: value})
            rows &= verdicts[domains]
        return rows

    def selected(self, selector: LabelSelector | None) -> Mask:
        return self.meeting(requirements_of(selector))

    def matching(self, selector: NodeSelector) -> Mask:
        rows = np.zeros(len(self._table.nodes), np.bool_)
        for term in selector.node_selector_terms:
            if (term.match_expressions or term.match_fields) and all(map(names_one_node, term.match_fields)):
                rows |= self._matching_term(term)
        return rows

    def _matching_term(self, term: NodeSelectorTerm) -> Mask:
        rows = self.meeting(term.match_expressions)
        for field in term.match_fields:
            rows &= self.named(field.values[0]) == (field.operator == "In")
        return rows

    def _read(self, key: str, _position: int) -> tuple[Ints, dict[str, int]]:
        numbers: dict[str, int] = {}
        values = (node.labels.get(key) if node else None for node in self._table.nodes)
        domains = [0 if value is None else numbers.setdefault(value, len(numbers) + 1) for value in values]
        return np.array(domains, np.int64), numbers
