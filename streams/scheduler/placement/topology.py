"""Keeps a job within one domain: the nodes that share the values of its topology labels."""

from collections.abc import Iterator

import numpy as np

from streams.model.task import ALLOCATED_STATUSES, PIPELINED
from streams.scheduler.cache.node_table import Ints, Mask
from streams.scheduler.framework.session import Session
from streams.scheduler.pending.request import PodSetRequest


def domains_with_room(session: Session, ask: PodSetRequest, room: Ints) -> Iterator[Mask | None]:
    """The domains to try, the tightest first. None stands for the whole cluster."""
    job = ask.job
    if job.topology:
        # A preference gives up its narrowest label first.
        labels = sorted(job.topology, key=lambda label: session.columns.domains(label).max())
        for kept in range(len(labels), 0 if job.topology_preferred else len(labels) - 1, -1):
            domains = session.columns.domains(*labels[:kept])
            fitting, slots = _survey(session, ask, domains, room)
            # Of those that also hold the job's further pods the fullest; of the others the emptiest.
            wanted = ask.groups[0][1] + len(ask.tasks) - ask.count
            for domain in sorted(fitting, key=lambda each: (slots[each] < wanted, abs(slots[each] - wanted))):
                yield domains == domain
    if not job.topology or job.topology_preferred:
        yield None


def domains_large_enough(session: Session, ask: PodSetRequest) -> list[Mask | None]:
    """For a job that must stay in one, the domains that would hold it if they were empty, the emptiest first."""
    if not ask.job.topology or ask.job.topology_preferred:
        return [None]
    columns = session.columns
    columns.sync()
    domains = columns.domains(*ask.job.topology)
    fitting, _ = _survey(session, ask, domains, columns.allocatable)
    _, slots = _survey(session, ask, domains, columns.future_room)
    return [domains == domain for domain in sorted(fitting, key=lambda each: -slots[each])]


def _survey(session: Session, ask: PodSetRequest, domains: Ints, room: Ints) -> tuple[list[int], list[int]]:
    """The domains that may hold the ask, and for each domain its slots for the ask's largest pods."""
    count = int(domains.max()) + 1
    possible = np.ones(count, np.bool_)
    for task in ask.job.tasks_in(*ALLOCATED_STATUSES, PIPELINED):
        if task.node_name in session.columns.row_of:
            possible &= np.arange(count) == domains[session.columns.row_of[task.node_name]]
    by_group = []
    for shape, members in ask.groups:
        rows = session.fits.usable(shape) & (domains >= 0)
        slots = np.bincount(domains[rows], session.fits.demand(shape).slots(room[rows]), count).astype(
            np.int64
        )
        by_group.append(slots)
        if ask.is_rigid:
            possible &= slots >= members
    return np.flatnonzero(possible).tolist(), by_group[0].tolist()
