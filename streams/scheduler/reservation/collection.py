"""Keeps scattered GPUs for a reserving job as they come free, so that the pods in its way have somewhere to go."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from streams.model.resource import GPUS
from streams.scheduler.cache.node_table import Ints
from streams.scheduler.framework.fit_cache import FitCache
from streams.scheduler.reservation.reservations import Reservation, Reservations


class Collections:
    """With the free GPUs on its reserved nodes, a job never keeps more than it asks for."""

    def __init__(self, fits: FitCache, reservations: Reservations) -> None:
        self._fits = fits
        self._reservations = reservations
        self.collectors: set[str] = set()
        """The keys of the jobs that collect, while they have a reservation."""

    def of(self, ahead: Sequence[Reservation]) -> list[Reservation]:
        """Return what these reservations have collected. It yields to whatever they yield to."""
        if not self.collectors or not any(each.job.key in self.collectors for each in ahead):
            return []
        table, held = self._fits.table, self._reservations.held
        table.sync()
        column, collected = table.column(GPUS), []
        free = np.maximum(table.idle[:, column], 0)
        unclaimed = free.copy()
        for each in held:
            unclaimed[each.rows] = 0
        for each in held:
            missing = each.gpus - int(free[each.rows].sum()) if each.job.key in self.collectors else 0
            if missing <= 0:
                continue
            rows = _emptiest(unclaimed * self._fits.usable(each.request.groups[0][0]), missing)
            claims = np.zeros((len(rows), len(table.names)), np.int64)
            before = np.cumsum(unclaimed[rows]) - unclaimed[rows]
            claims[:, column] = np.minimum(unclaimed[rows], missing - before)
            unclaimed[rows] = 0
            if len(rows) and each in ahead:
                plan = replace(each.plan, rows=rows, claims=claims)
                collected.append(replace(each, plan=plan, row_set=frozenset(rows.tolist())))
        return collected


def _emptiest(free: Ints, wanted: int) -> Ints:
    """Return the rows with the most free, until they add up. Few large gaps take more pods than many small ones."""
    rows = np.flatnonzero(free)
    rows = rows[np.argsort(-free[rows], kind="stable")]
    return rows[: np.searchsorted(np.cumsum(free[rows]), wanted) + 1]
