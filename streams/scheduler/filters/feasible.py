"""The nodes that are worth waiting for."""

from collections.abc import Iterable

import numpy as np

from streams.model import TaskInfo
from streams.scheduler.cache.node_table import Mask
from streams.scheduler.framework.fit_cache import FitCache


def feasible_rows(fits: FitCache, tasks: Iterable[TaskInfo]) -> Mask:
    """The rows on which the filters would let at least one of these pods go, once releasing pods have gone."""
    present = fits.table.present
    passable = np.zeros(len(present), np.bool_)
    for task in tasks:
        rejected = [rows for each in fits.policy.filters for _, rows in each.rejections(task, future=True)]
        if not rejected:
            return present.copy()
        passable |= ~np.logical_or.reduce(rejected)
    return passable & present
