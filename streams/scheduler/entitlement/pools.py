"""Sorts the nodes into pools of interchangeable GPUs."""

from collections.abc import Iterable

import numpy as np

from streams.model import ClusterInfo
from streams.model.gpu_models import matching_models
from streams.model.resource import GPUS
from streams.scheduler.cache.node_table import Ints, Mask, NodeTable

_MOST_POOLS = 64

Reach = tuple[int, ...]
"""The pools that some pods could use, in order."""


class Pools:
    """Two nodes share a pool if they have the same type of card, and each of the masks has both or neither.

    Pool 0 stands for the nodes that have no GPUs or are unknown.
    """

    def __init__(self, cluster: ClusterInfo, table: NodeTable, masks: Iterable[Mask]) -> None:
        self._cluster = cluster
        self.shared: Mask = np.zeros(len(table.nodes), np.bool_)
        """The rows that the queues divide."""
        self.shared[[row for name, row in table.row_of.items() if cluster.counts_node(name)]] = True
        kinds = [(gpus.model, frozenset(rate.resource for rate in gpus.rates)) for gpus in table.inventories]
        numbers = [
            kinds.index(kind, 1) if gpus.total else 0
            for kind, gpus in zip(kinds, table.inventories, strict=True)
        ]
        types = np.array(numbers)[table.inventory]
        self.of_row: Ints = _numbered(types)
        for mask in (self.shared, *masks):
            finer = _numbered((2 * self.of_row + mask) * (types > 0))
            if finer.max() <= _MOST_POOLS:
                self.of_row = finer
        self.count = int(self.of_row.max()) + 1
        self.of_node = {name: self.of_row.item(row) for name, row in table.row_of.items()}
        self.sizes: list[float] = np.bincount(
            self.of_row, table.allocatable[:, table.column(GPUS)] * self.shared, self.count
        ).tolist()
        self._types = {
            pool: kinds[number]
            for pool, number in zip(self.of_row.tolist(), types.tolist(), strict=True)
            if pool
        }

    def within(self, rows: Mask) -> Reach:
        """Return the pools that have shared GPUs on some of these rows."""
        return tuple(pool for pool in np.unique(self.of_row[rows & self.shared]).tolist() if pool)

    def named(self, resource: str) -> frozenset[int] | None:
        """Return the pools whose GPUs a resource's name stands for, or None if it does not count GPUs."""
        everywhere = frozenset(range(self.count))
        if resource == GPUS:
            return everywhere
        if resource.startswith(f"{GPUS}/"):
            models = matching_models(resource.partition("/")[2], {model for model, _ in self._types.values()})
            return frozenset(pool for pool, (model, _) in self._types.items() if model in models)
        if resource not in self._cluster.gpu_resources:
            return None
        offering = frozenset(pool for pool, (_, resources) in self._types.items() if resource in resources)
        return everywhere if len(offering) == len(self._types) else offering


def _numbered(keys: Ints) -> Ints:
    """Number the distinct keys from 1, and keep 0 for 0."""
    numbers: Ints = np.unique(np.append(keys, 0), return_inverse=True)[1][:-1]
    return numbers
