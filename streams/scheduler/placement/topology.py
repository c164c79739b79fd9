"""Keeps a job within one domain: the nodes that share the values of its topology labels."""

from collections.abc import Iterator

import numpy as np

from streams.model.task import ALLOCATED_STATUSES, PIPELINED
from streams.scheduler.cache.node_table import Ints, Mask
from streams.scheduler.framework.fit_cache import FitCache
from streams.scheduler.pending.request import PodSetRequest


def domains_with_room(fits: FitCache, request: PodSetRequest, room: Ints) -> Iterator[Mask | None]:
    """Yield the domains to try, the tightest first. None stands for the whole cluster."""
    job = request.job
    if job.topology:
        # A preference gives up its narrowest label first.
        labels = sorted(job.topology, key=lambda label: fits.table.domains(label).max())
        least = 1 if job.topology_preferred else len(labels)
        labels += job.closer_topology
        for kept in range(len(labels), least - 1, -1):
            domains = fits.table.domains(*labels[:kept])
            fitting, slots = _survey(fits, request, domains, room)
            # Of those that also hold the job's further pods the fullest; of the others the emptiest.
            wanted = request.groups[0][1] + len(request.tasks) - request.count
            for domain in sorted(fitting, key=lambda each: (slots[each] < wanted, abs(slots[each] - wanted))):
                yield domains == domain
    if not job.topology or job.topology_preferred:
        yield None


def domains_large_enough(
    fits: FitCache, request: PodSetRequest, room: Ints | None = None
) -> Iterator[Mask | None]:
    """Yield the domains that would hold the request if they were empty, or had that room; the emptiest first."""
    if not request.job.topology or request.job.topology_preferred:
        yield None
        return
    table = fits.table
    table.sync()
    domains = table.domains(*request.job.topology)
    fitting, _ = _survey(fits, request, domains, table.allocatable if room is None else room)
    _, slots = _survey(fits, request, domains, table.future_idle)
    for domain in sorted(fitting, key=lambda each: -slots[each]):
        yield domains == domain


def _survey(fits: FitCache, request: PodSetRequest, domains: Ints, room: Ints) -> tuple[list[int], list[int]]:
    """Return the domains that may hold the request, and for each domain its slots for the request's largest pods."""
    count = int(domains.max()) + 1
    possible = np.ones(count, np.bool_)
    for task in request.job.tasks_in(*ALLOCATED_STATUSES, PIPELINED):
        if task.node_name in fits.table.row_of:
            possible &= np.arange(count) == domains[fits.table.row_of[task.node_name]]
    by_group = []
    for shape, members in request.groups:
        rows = fits.usable(shape) & (domains >= 0)
        slots = np.bincount(domains[rows], fits.demand(shape).slots(room[rows]), count).astype(np.int64)
        by_group.append(slots)
        if request.is_rigid:
            possible &= slots >= members
    return np.flatnonzero(possible).tolist(), by_group[0].tolist()
