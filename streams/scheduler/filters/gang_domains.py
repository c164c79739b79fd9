"""Where members must follow the first, keeps the first out of domains that would not hold the rest."""

from collections.abc import Callable

import numpy as np

from streams.model import TaskInfo
from streams.model.task import PENDING, PIPELINED
from streams.scheduler.cache.node_table import Ints, Mask
from streams.scheduler.filters.index.counts import Rejections
from streams.scheduler.filters.index.labels import HOSTNAME
from streams.scheduler.filters.index.selectors import term_pods
from streams.scheduler.filters.ports import host_ports
from streams.scheduler.framework.fit_cache import FitCache

_CAUSE = "node(s) were in a domain too small for the pods that must follow"


def domains_too_small(
    fits: FitCache,
    first: TaskInfo,
    follows: Callable[[TaskInfo], bool],
    read_domains: Callable[[], Ints],
    *,
    future: bool,
) -> Rejections:
    """Domains are numbered as by `NodeLabels.domains`. If none has the room, eviction may yet make it."""
    groups = _followers(fits, first, follows)
    if sum(count for _, count in groups) < 2:
        return []
    table, domains = fits.table, read_domains()
    table.sync()
    for room in (table.future_idle if future else table.idle, table.allocatable):
        enough = _large_enough(fits, groups, domains, np.maximum(room, 0))
        if enough.any():
            return [(_CAUSE, ~enough[domains])]
    return []


def _followers(
    fits: FitCache, first: TaskInfo, follows: Callable[[TaskInfo], bool]
) -> list[tuple[TaskInfo, int]]:
    """A pod of each kind that must share the domain, and how many of that kind the gang cannot do without."""
    job = fits.cluster.jobs[first.job]
    missing = job.min_available - job.ready_task_num() - len(job.task_status_index.get(PIPELINED, ()))
    if missing < 2:
        return []
    pending = job.task_status_index.get(PENDING, {})
    groups: dict[bytes, list[TaskInfo]] = {}
    for task in filter(follows, pending.values()):
        groups.setdefault(task.shape.fit_key, []).append(task)
    spare = max(0, len(pending) - missing)
    return [(group[0], len(group) - spare) for group in groups.values() if len(group) > spare]


def _large_enough(fits: FitCache, groups: list[tuple[TaskInfo, int]], domains: Ints, room: Ints) -> Mask:
    enough = np.arange(domains.max() + 1) > 0
    total, anyone = np.zeros(room.shape[1]), np.zeros(len(room), np.bool_)
    for task, count in groups:
        demand, usable = fits.demand(task.shape), fits.usable(task.shape)
        slots = demand.slots(room) * usable
        enough &= np.bincount(domains, slots > 0 if _one_per_node(fits, task) else slots) >= count
        total += demand.vector * float(count)
        anyone |= slots > 0
    for column in np.flatnonzero(total):
        enough &= np.bincount(domains, room[:, column] * anyone) >= total[column]
    return enough


def _one_per_node(fits: FitCache, task: TaskInfo) -> bool:
    spec = task.shape.spec
    apart = spec.affinity.pod_anti_affinity if spec.affinity else None
    return bool(host_ports(spec)) or any(
        term.topology_key == HOSTNAME and term_pods(task, term).matches(task, fits.cluster)
        for term in (apart.required if apart else ())
    )
