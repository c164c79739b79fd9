"""The one answer to what a queue holds and is owed. Order, reclaim, reservations and reports all read it."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence

from streams.model import ClusterInfo, JobInfo, Resource, Shape, TaskInfo
from streams.model.gpu_models import matching_models
from streams.model.queue import QueueUse
from streams.model.resource import GPUS
from streams.scheduler.cache.demand import Demand
from streams.scheduler.cache.node_table import Mask, NodeTable
from streams.scheduler.cache.queue_tree import QueueTree
from streams.scheduler.entitlement.allowance import TOLERANCE, Allowance
from streams.scheduler.entitlement.holdings import BranchHoldings, BranchUse, GpuHoldings
from streams.scheduler.entitlement.pools import Pools, Reach
from streams.scheduler.entitlement.shares import Shares, Terms
from streams.scheduler.entitlement.user_limits import UserLimits, UserShortfall

_KINDS_TOLD_APART = 128
_NO_GUARANTEE = Allowance()


class Entitlement:
    """Holdings are always current. Shares are worked out on first use, and kept until `refresh`."""

    def __init__(
        self,
        cluster: ClusterInfo,
        table: NodeTable,
        rows_for: Callable[[Shape], Mask],
        demand_of: Callable[[Shape], Demand],
        *,
        reclaims: bool,
    ) -> None:
        """`rows_for` gives the rows on which a pod would fit if they were empty."""
        self._cluster = cluster
        self._table = table
        self._rows_for = rows_for
        self._demand_of = demand_of
        self.reclaims = reclaims
        self.cannot_run: Callable[[], Iterable[TaskInfo]] = tuple
        """Lists the pending pods that could not start even on an empty cluster. They take no share."""
        self.holdings = GpuHoldings()
        self._user_limits = UserLimits(cluster)
        self._tree: QueueTree | None = None
        self._branches: BranchHoldings | None = None
        self._terms: Terms | None = None
        self._terms_are_current = False
        self._shares: Shares | None = None
        self._nodes_at = -1
        self._rows: dict[bytes, Mask] = {}
        """By fit key, for the kinds of pod that tell the pools apart."""
        self._charges: dict[bytes, int] = {}
        """For the same kinds, the most GPUs that one pod takes on any of its rows."""
        self._split_by: set[bytes] = set()
        self._pools_of: dict[bytes, Reach] = {}

    def queues_changed(self) -> None:
        if self._branches in self._cluster.sums:
            self._cluster.sums.remove(self._branches)
        self._tree = self._branches = None
        self.refresh()

    def refresh(self) -> None:
        """Have the shares worked out again, from the demand at the time when they are next read."""
        self._shares, self._terms_are_current = None, False
        if self._tree and self._tree.is_outdated:
            self.queues_changed()

    @property
    def tree(self) -> QueueTree:
        if self._tree is None:
            self._tree = QueueTree(self._cluster)
        return self._tree

    @property
    def terms(self) -> Terms:
        if self._terms is None or not self._terms_are_current:
            if self.holdings not in self._cluster.sums:
                self._cluster.start_watching(self.holdings, only_sums=True)
            pools = self._current_pools()
            if self._terms is None or self._terms.tree is not self.tree or self._terms.pools is not pools:
                self._terms = Terms(self._cluster, self.tree, pools)
                self.holdings.arrange(self.tree, pools)
            self._terms_are_current = True
        return self._terms

    @property
    def shares(self) -> Shares:
        if self._shares is None:
            self._shares = Shares(
                self._cluster,
                self.terms,
                self.holdings,
                self._known_pools,
                self._most_gpus,
                self.cannot_run(),
            )
        return self._shares

    def use(self, name: str) -> QueueUse | BranchUse:
        """Return the sums over a queue and those below it."""
        if name not in self.tree.children:
            return self._cluster.queue_use[name]
        self._branches = self._branches or BranchHoldings(self._cluster, self.tree)
        return self._branches.use[name]

    def held(self, name: str) -> Resource:
        """Return what a queue and those below it will hold once releasing pods have gone."""
        use = self.use(name)
        return use.allocated.clone().add(use.pipelined)

    def held_gpus(self, name: str) -> Sequence[float]:
        """The same for GPUs, by pool."""
        count = self.terms.pools.count
        return self.holdings.by_pool.get(name) or [0] * count

    def guarantee(self, name: str) -> Allowance:
        return self.terms.guarantees.get(name, _NO_GUARANTEE)

    def deserved(self, name: str) -> dict[str, float]:
        """Return a queue's share of each resource."""
        shares = self.shares
        deserved = {resource: by_queue.get(name, 0) for resource, by_queue in shares.others.items()}
        if any(shares.capacity):
            deserved[GPUS] = shares.of(shares.reach_of(name)).get(name, 0)
        return deserved

    def reach(self, shapes: Iterable[Shape]) -> Reach:
        """Return the pools that some of these pods could use."""
        pools: set[int] = set()
        for shape in shapes:
            if shape.gpu.dialect:
                within, known = self.terms.pools.within, self._known_pools(shape.fit_key)
                pools.update(within(self._rows_for(shape)) if known is None else known)
        return tuple(sorted(pools))

    def amount(self, held: Resource, resource: str) -> int:
        """Return how much of a resource that a queue's setting names is in `held`. A model may be named in part."""
        if not resource.startswith(f"{GPUS}/"):
            return held.get(resource)
        models = matching_models(resource.partition("/")[2], self._table.models())
        return sum(held.get(f"{GPUS}/{model}") for model in models)

    def over_user_limit(
        self, job: JobInfo, charge: Resource, future: bool, beside: Collection[str] = ()
    ) -> UserShortfall | None:
        """Return the `perUser` limit that a charge would exceed, if those other jobs of its user ran too."""
        tree = self.tree
        return (
            self._user_limits.check(tree, job, charge.get(GPUS), future, beside)
            if tree.limits_users
            else None
        )

    def is_below_guarantee(self, name: str) -> bool:
        guarantee = self.guarantee(name)
        if guarantee.gpus:
            held = self.held_gpus(name)
            return guarantee.spare(held, range(len(held))) > TOLERANCE
        return bool(guarantee) and all(
            self.held(name).get(each) < most for each, most in guarantee.others.items()
        )

    def is_above_share(self, name: str, reach: Reach) -> bool:
        held = self.held_gpus(name)
        return sum([held[pool] for pool in reach]) > self.shares.of(reach).get(name, 0) + TOLERANCE

    def is_reclaimable(self, name: str) -> bool:
        path = self.tree.path(name)
        return self.reclaims and bool(path) and path[-1].reclaimable

    def would_borrow(self, name: str, shapes: Iterable[Shape], gpus: int) -> bool:
        """Whether that many more GPUs would be beyond a queue's guarantee and share, and so open to reclaim at once."""
        if not gpus or not self.is_reclaimable(name):
            return False
        reach, held = self.reach(shapes), self.held_gpus(name)
        below_share = self.shares.of(reach).get(name, 0) - sum([held[pool] for pool in reach])
        spare = max(below_share, self.guarantee(name).spare(held, reach))
        return gpus > spare + TOLERANCE

    def _known_pools(self, fit_key: bytes) -> Reach | None:
        if fit_key not in self._pools_of and fit_key in self._rows:
            self._pools_of[fit_key] = self.terms.pools.within(self._rows[fit_key])
        return self._pools_of.get(fit_key)

    def _most_gpus(self, shape: Shape) -> int:
        """Return what a waiting pod asks of a share. A slice or an amount of GPU memory is worth more on some nodes."""
        key, nominal = shape.fit_key, shape.gpu.nominal_units
        if key not in self._charges and key in self._rows:
            units = self._demand_of(shape).gpu_units[self._table.inventory[self._rows[key]]]
            self._charges[key] = int(units.max()) if len(units) else nominal
        return self._charges.get(key, nominal)

    def _current_pools(self) -> Pools:
        """Return the pools for the present nodes and kinds of pod. They are the same object if nothing splits anew."""
        gpus: Counter[bytes] = Counter()
        shapes = {}
        for (_, key), kind in self.holdings.kinds.items():
            gpus[key] += kind.placed + kind.pending * kind.shape.gpu.nominal_units
            shapes[key] = kind.shape
        same_nodes, self._nodes_at = (
            self._nodes_at == self._table.node_log.position,
            self._table.node_log.position,
        )
        known = self._rows if same_nodes else {}
        self._rows = {
            key: known[key] if key in known else self._rows_for(shapes[key])
            for key, _ in gpus.most_common(_KINDS_TOLD_APART)
        }
        self._charges = {key: gpus for key, gpus in self._charges.items() if key in known}
        masks = {rows.tobytes(): rows for rows in self._rows.values()}
        if self._terms and same_nodes and masks.keys() == self._split_by:
            self._pools_of = {key: pools for key, pools in self._pools_of.items() if key in self._rows}
            return self._terms.pools
        self._split_by, self._pools_of = set(masks), {}
        return Pools(self._cluster, self._table, masks.values())
