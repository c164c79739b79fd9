"""Works out each queue's share of a set of GPUs, and of each other resource, from demand."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property

from streams.model import ClusterInfo, Shape, TaskInfo
from streams.model.resource import is_physical
from streams.scheduler.cache.queue_tree import QueueTree
from streams.scheduler.entitlement.allowance import Allowance, gpu_amounts, read_allowance
from streams.scheduler.entitlement.division import divide
from streams.scheduler.entitlement.holdings import GpuHoldings
from streams.scheduler.entitlement.pools import Pools, Reach


class Terms:
    """Every queue's amounts, read against one set of pools. Queues that state none are left out."""

    def __init__(self, cluster: ClusterInfo, tree: QueueTree, pools: Pools) -> None:
        self.tree, self.pools, rates = tree, pools, cluster.gpu_resources
        self.guarantees: dict[str, Allowance] = {}
        self.deserved: dict[str, Allowance] = {}
        self.gpu_limits: dict[str, dict[str, tuple[frozenset[int], int]]] = {}
        for queue in tree.bottom_up:
            below = [
                self.guarantees[each.name]
                for each in tree.children.get(queue.name, ())
                if each.name in self.guarantees
            ]
            if (queue.guarantee or below) and (
                guarantee := read_allowance(queue.guarantee, pools, rates, below)
            ):
                self.guarantees[queue.name] = guarantee
            if queue.deserved:
                self.deserved[queue.name] = read_allowance(queue.deserved, pools, rates)
            if queue.capability:
                self.gpu_limits[queue.name] = gpu_amounts(queue.capability, pools, rates)


class Shares:
    """The shares under the demand of one moment."""

    def __init__(
        self,
        cluster: ClusterInfo,
        terms: Terms,
        holdings: GpuHoldings,
        pools_of: Callable[[bytes], Reach | None],
        gpus_of: Callable[[Shape], int],
        cannot_run: Iterable[TaskInfo],
    ) -> None:
        """`pools_of` gives the pools that pods with a fit key could use, or None if that was not worked out.

        `gpus_of` gives the GPUs that a waiting pod counts for.
        """
        self._cluster = cluster
        self._terms = terms
        self._tree = terms.tree
        hopeless = [(cluster.jobs[task.job].queue, task) for task in cannot_run]
        hopeless_pods = Counter((name, task.shape.fit_key) for name, task in hopeless)
        self.capacity = list(terms.pools.sizes)
        """By pool."""
        for node, gpus in holdings.foreign.items():
            pool = terms.pools.of_node.get(node, 0)
            self.capacity[pool] = max(0, self.capacity[pool] - gpus)
        self._held = {name: list(held) for name, held in holdings.by_pool.items()}
        self._pending: list[tuple[str, frozenset[int], int]] = []
        self._reach: dict[str, set[int]] = {
            name: {pool for pool, gpus in enumerate(held) if gpus} for name, held in self._held.items()
        }
        for key, kind in holdings.kinds.items():
            known = pools_of(key[1])
            reach = frozenset(range(len(self.capacity)) if known is None else known)
            pending = kind.pending and (kind.pending - hopeless_pods[key]) * gpus_of(kind.shape)
            if pending > 0:
                self._pending.append((key[0], reach, pending))
            for queue in self._tree.path(key[0]) if pending > 0 or (kind.placed and known) else ():
                self._reach.setdefault(queue.name, set()).update(reach)
        self._wanted = {
            name: use.allocated.clone().add(use.pipelined).add(use.pending)
            for name, use in cluster.queue_use.items()
            if use.has_jobs and name not in self._tree.missing
        }
        for name, task in hopeless:
            if name in self._wanted:
                self._wanted[name].sub(task.resreq)
        self._by_reach: dict[Reach, dict[str, float]] = {}

    def of(self, reach: Reach) -> Mapping[str, float]:
        """Return each queue's share of the GPUs in some pools. A queue without demand is left out."""
        if reach not in self._by_reach:
            demands = self._demands(reach)
            floors = [
                {
                    name: min(demands[name], self._promised(name, each, reach))
                    for name, each in allowances.items()
                    if name in demands
                }
                for allowances in (self._terms.guarantees, self._terms.deserved)
            ]
            self._by_reach[reach] = divide(self._tree, self._size(reach), demands, floors)
        return self._by_reach[reach]

    def reach_of(self, name: str) -> Reach:
        """Return the pools that a queue's pods could use."""
        return tuple(sorted(pool for pool in self._reach.get(name, ()) if self._terms.pools.sizes[pool]))

    @cached_property
    def others(self) -> dict[str, dict[str, float]]:
        """The shares of the resources that do not count GPUs: by resource, then by queue."""
        cluster, terms = self._cluster, self._terms
        shares = {}
        for resource, capacity in cluster.capacity.clone().sub(cluster.foreign).amounts().items():
            if capacity <= 0 or is_physical(resource) or resource in cluster.gpu_resources:
                continue
            wanted = Counter({name: demand.get(resource) for name, demand in self._wanted.items()})
            for queue in self._tree.bottom_up if any(wanted.values()) else ():
                wanted[queue.name] = min(
                    wanted[queue.name], queue.capability.get(resource, wanted[queue.name])
                )
                wanted[queue.parent] += wanted[queue.name]
            floors = [
                {name: min(each.others.get(resource, 0), wanted[name]) for name, each in allowances.items()}
                for allowances in (terms.guarantees, terms.deserved)
            ]
            shares[resource] = divide(self._tree, capacity, wanted, floors)
        return shares

    def _size(self, pools: Iterable[int]) -> float:
        return sum([self.capacity[pool] for pool in pools])

    def _demands(self, reach: Reach) -> dict[str, float]:
        demands: dict[str, float] = {}
        held_below = Counter[str]()
        for name, pools, gpus in self._pending:
            if not pools.isdisjoint(reach):
                demands[name] = demands.get(name, 0) + gpus
        for queue in self._tree.bottom_up:
            name = queue.name
            if name not in self._reach:
                continue
            held, usable = (
                self._held.get(name) or [0] * len(self.capacity),
                self._reach[name].intersection(reach),
            )
            # A queue that was given children may still have running jobs of its own.
            there = sum([held[pool] for pool in reach])
            own, held_below[queue.parent] = there - held_below[name], held_below[queue.parent] + there
            most = [demands.get(name, 0) + own, self._size(usable)]
            for pools, limit in self._terms.gpu_limits.get(name, {}).values():
                most.append(
                    max(0, limit - sum(held[pool] for pool in pools.difference(reach)))
                    + self._size(usable - pools)
                )
            demands[name] = 0 if name in self._tree.missing else min(most)
            demands[queue.parent] = demands.get(queue.parent, 0) + demands[name]
        return demands

    def _promised(self, name: str, allowance: Allowance, reach: Reach) -> float:
        """Return what an allowance has left for a reach, after what the queue holds elsewhere."""
        held = self._held.get(name) or [0] * len(self.capacity)
        elsewhere = [0 if pool in reach else gpus for pool, gpus in enumerate(held)]
        usable = self._reach.get(name, set()).intersection(reach)
        return sum(min(left, self._size(pools & usable)) for pools, left in allowance.unused(elsewhere))
