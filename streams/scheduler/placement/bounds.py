"""Counts slots, to rule a request out without placing any of it."""

import numpy as np

from streams.scheduler.cache.node_table import Ints
from streams.scheduler.framework.fit_cache import FitCache
from streams.scheduler.pending.request import PodKind, PodSetRequest
from streams.scheduler.placement.confinement import Confinement


def may_fit(fits: FitCache, request: PodSetRequest, confinement: Confinement, room: Ints) -> bool:
    """False means that no arrangement fits that room. True promises nothing."""
    total, anywhere = 0, np.zeros(len(room), np.bool_)
    for kind in request.kinds.values():
        slots = slots_by_row(fits, request, kind, confinement, room)
        count = count_slots(fits, kind, slots)
        if count < kind.least:
            return False
        total += min(count, kind.most)
        anywhere |= slots > 0
    if len(request.kinds) == 1 or total < request.count:
        return total >= request.count
    # Floats, because the sum of a large cluster's memory may not fit in 64 bits.
    together = np.maximum(room[anywhere], 0).sum(axis=0, dtype=np.float64) * (1 + 1e-9)
    return bool((fits.table.vector(request.charge(fits).amounts(), request.count) <= together).all())


def may_pass_filters(fits: FitCache, request: PodSetRequest, confinement: Confinement, room: Ints) -> bool:
    """Like `may_fit`, but by the filters' own bounds, which hold only until other pods come."""
    if not request.is_gang:
        return True
    total = 0
    for key, kind in request.kinds.items():
        tasks = [task for task in request.tasks if task.shape.fit_key == key]
        slots, others = slots_by_row(fits, request, kind, confinement, room), len(request.tasks) - len(tasks)
        count = min(
            (most(tasks, slots, others) for most in fits.policy.most_admitted_hooks), default=kind.most
        )
        if count < kind.least:
            return False
        total += count
    return total >= request.count


def slots_by_row(
    fits: FitCache, request: PodSetRequest, kind: PodKind, confinement: Confinement, room: Ints
) -> Ints:
    shape = kind.task.shape
    rows, confined = fits.usable(shape), confinement.rows_for(request, shape)
    slots: Ints = fits.demand(shape).slots(room) * (rows if confined is None else rows & confined)
    return np.minimum(slots, 1) if kind.has_host_ports else slots


def count_slots(fits: FitCache, kind: PodKind, slots: Ints) -> int:
    """Return at most how many such pods fit, given that they may have to keep apart from one another."""
    count = int(slots.sum())
    for key in kind.apart_by:
        domains = fits.table.domains(key)
        count = min(
            count, len(np.unique(domains[(slots > 0) & (domains >= 0)])) + int(slots[domains < 0].sum())
        )
    return count
