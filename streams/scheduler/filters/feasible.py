"""The nodes that are worth waiting for."""

from collections.abc import Iterable

import numpy as np

from streams.model import TaskInfo
from streams.scheduler.cache.node_table import Mask
from streams.scheduler.framework.session import Session


def feasible_rows(session: Session, tasks: Iterable[TaskInfo]) -> Mask:
    """The rows on which the filters would let at least one of these pods go, once releasing pods have gone."""
    present = session.columns.present
    passable = np.zeros(len(present), np.bool_)
    for task in tasks:
        rejected = [rows for each in session.policy.filters for _, rows in each.rejections(task, future=True)]
        if not rejected:
            return present.copy()
        passable |= ~np.logical_or.reduce(rejected)
    return passable & present
