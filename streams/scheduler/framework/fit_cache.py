"""Whether a pod can go on a node, and how well. Placing, reserving, evicting and explaining all ask here."""

from collections import OrderedDict
from collections.abc import Hashable, Iterable
from dataclasses import replace
from typing import TypeVar

import numpy as np

from streams.kube.gpu import GpuCatalog
from streams.model import ClusterInfo, FitError, Resource, Shape, TaskInfo
from streams.model.resource import GPUS
from streams.model.task import CardShares
from streams.scheduler.cache.demand import Demand, NodeCharge
from streams.scheduler.cache.maintenance_windows import MaintenanceWindows
from streams.scheduler.cache.node_table import Floats, Ints, Mask, NodeTable
from streams.scheduler.devices.allocator import DeviceAllocator, DeviceChoice
from streams.scheduler.framework.policy import Policy

UNFIT = -np.inf
_SHAPES_KEPT = 512
_STATES_KEPT = 4096
# Up to this many changed rows are looked up by their state; scoring them all anew pays off only beyond that.
_FEW_ROWS = 256

T = TypeVar("T")


class StaticFit:
    """What the Node objects alone say about pods with one set of selectors and tolerations."""

    def __init__(self, rows: int) -> None:
        self.causes = [""] * rows
        self.scores: Floats = np.full(rows, UNFIT)
        self.position = -1


class Fit:
    def __init__(self, demand: Demand, static: StaticFit) -> None:
        self.demand = demand
        self.static = static
        self.scores: Floats = np.full(len(static.causes), UNFIT)
        """For placing now. `UNFIT` where the pod does not fit."""
        self.position = -1
        self.usable: Mask = np.zeros(0, np.bool_)
        self.usable_at = -1
        self.by_state: dict[bytes, float] = {}
        """Load scores by a row's signature."""
        self.steps: dict[Hashable, tuple[CardShares, float]] = {}
        """By a node's state: the cards that one such pod takes there, and the load score that it leaves."""


class FitCache:
    """What depends on a pod's shape alone is cached, and refreshed for the nodes that changed."""

    def __init__(
        self, cluster: ClusterInfo, table: NodeTable, policy: Policy, gpus: GpuCatalog, *, binding: bool
    ) -> None:
        self.cluster = cluster
        self.table = table
        self.policy = policy
        self.gpus = gpus
        self.binding = binding
        """In bind mode, nodes whose device plugin would refuse our pods are left out."""
        self.devices = DeviceAllocator(cluster, table, gpus)
        self.maintenance = MaintenanceWindows(table)
        self._layout = (0, 0)
        self._fits: OrderedDict[bytes, Fit] = OrderedDict()
        self._static: OrderedDict[bytes, StaticFit] = OrderedDict()

    def forget_scores(self) -> None:
        """Drop the cached scores, for a plugin whose load scores have changed although no node has."""
        for fit in self._fits.values():
            fit.position = -1
            fit.by_state.clear()
            fit.steps.clear()

    def demand(self, shape: Shape) -> Demand:
        return self._cached(shape).demand

    def with_devices(self, task: TaskInfo, row: int, *, future: bool) -> tuple[NodeCharge, DeviceChoice]:
        """Choose a pod's DRA devices on a row where it fits, and charge it for those in place of the estimate."""
        on_node, choice = (
            self.demand(task.shape).charge_at(row),
            self.devices.choose(task, row, future=future),
        )
        units = on_node.charge.get(GPUS) - on_node.claimed + choice.gpu_units
        return replace(on_node, charge=task.shape.charge(units, self.table.node_at(row).gpus.model)), choice

    def charge(self, task: TaskInfo, row: int, *, future: bool) -> Resource:
        """Return what a pod adds to its queue on a row where it fits."""
        if task.shape.devices:
            return self.with_devices(task, row, future=future)[0].charge
        return self.demand(task.shape).charge_at(row).charge

    def of(self, shape: Shape) -> Fit:
        """Return a shape's fit, up to date with every node and with tentative placements."""
        table = self.table
        table.sync()
        fit = self._cached(shape)
        if fit.position != table.load_log.position:
            self._refresh_static(fit)
            self._refresh_scores(fit)
        return fit

    def is_kept(self, shape: Shape, fit: Fit) -> bool:
        """Whether this is still the shape's fit, and its scores have not been forgotten."""
        return self._fits.get(shape.fit_key) is fit and fit.position >= 0

    def usable(self, shape: Shape) -> Mask:
        """Return the rows that the pod could use if they were empty and large enough."""
        fit = self._cached(shape)
        if fit.usable_at != self.table.node_log.position:
            self._refresh_static(fit)
            fit.usable = (fit.static.scores > UNFIT) & fit.demand.served[self.table.inventory]
            fit.usable_at = self.table.node_log.position
        return fit.usable.copy()

    def large_enough(self, shape: Shape) -> Mask:
        """Return the rows on which the pod would fit if they were empty."""
        rows: Mask = self.usable(shape) & (self.demand(shape).slots(self.table.allocatable) > 0)
        return rows

    def rejections(self, task: TaskInfo, *, future: bool) -> list[tuple[str, Mask]]:
        """Return what the filters on other pods and on volumes rule out: each cause with its rows."""
        return [
            rejection for each in self.policy.filters for rejection in each.rejections(task, future=future)
        ]

    def refusal(self, task: TaskInfo, row: int) -> FitError | None:
        """Ask the `predicate` hooks about one row. They are slow, so placement asks about its best row first."""
        try:
            for predicate in self.policy.predicate_hooks:
                predicate(task, self.table.node_at(row))
        except FitError as error:
            return error
        return None

    def feasible(self, task: TaskInfo, *, future: bool, filters: bool = True) -> Mask:
        """Return the rows on which nothing but a lack of room keeps the pod."""
        rows = self.usable(task.shape)
        for _, rejected in self.rejections(task, future=future) if filters else ():
            rows &= ~rejected
        for row in np.flatnonzero(rows).tolist() if self.policy.predicate_hooks else ():
            rows[row] = self.refusal(task, row) is None
        return rows

    def future_scores(self, fit: Fit) -> Floats:
        """Score the rows with releasing pods as they will be once those have gone."""
        scores = np.full(len(fit.scores), UNFIT)
        rows = np.array(sorted(self.table.releasing_rows), np.int64)
        scores[rows] = fit.static.scores[rows] + self._load_scores(fit.demand, rows, future=True)
        return scores

    def _cached(self, shape: Shape) -> Fit:
        table = self.table
        layout = (table.layout, len(table.inventories))
        if layout != self._layout:
            self._layout = layout
            self._fits.clear()
            self._static.clear()
        fit = self._fits.get(shape.fit_key)
        if fit is None:
            static = self._static.get(shape.node_rules) or StaticFit(len(table.nodes))
            fit = Fit(Demand(shape, table, self.gpus, binding=self.binding), static)
            _remember(self._static, shape.node_rules, static)
            _remember(self._fits, shape.fit_key, fit)
        else:
            self._fits.move_to_end(shape.fit_key)
        return fit

    def _refresh_static(self, fit: Fit) -> None:
        table, static, shape = self.table, fit.static, fit.demand.shape
        if static.position == table.node_log.position:
            return
        changed = table.node_log.since(static.position)
        rows: Iterable[int] = range(len(table.nodes)) if changed is None else set(changed)
        static.position = table.node_log.position
        node_rules, preferences = self.policy.node_rule_hooks, self.policy.node_preference_hooks
        for row in rows:
            node = table.nodes[row]
            cause = static.causes[row] = (
                next(filter(None, (rule(shape, node) for rule in node_rules)), "") if node else ""
            )
            static.scores[row] = (
                UNFIT if cause or not node else sum(prefer(shape, node) for prefer in preferences)
            )

    def _refresh_scores(self, fit: Fit) -> None:
        table = self.table
        changed = table.load_log.since(fit.position)
        fit.position = table.load_log.position
        distinct = range(len(table.nodes)) if changed is None else set(changed)
        if len(distinct) > _FEW_ROWS:
            rows = np.fromiter(distinct, np.int64)
            fit.scores[rows] = UNFIT
            rows = rows[fit.static.scores[rows] > UNFIT]
            fit.scores[rows] = fit.static.scores[rows] + self._load_scores(fit.demand, rows, future=False)
            return
        by_state, signatures = fit.by_state, table.signatures
        if len(by_state) > _STATES_KEPT:
            by_state.clear()
        unknown = []
        for row in distinct:
            known = by_state.get(signatures[row])
            if known is None:
                unknown.append(row)
            else:
                fit.scores[row] = fit.static.scores.item(row) + known
        if unknown:
            scores = self._load_scores(fit.demand, np.array(unknown), future=False)
            by_state.update(zip((signatures[row] for row in unknown), scores.tolist(), strict=True))
            fit.scores[unknown] = fit.static.scores[unknown] + scores

    def _load_scores(self, demand: Demand, rows: Ints, *, future: bool) -> Floats:
        scores = np.full(len(rows), UNFIT)
        fitting = demand.fits(rows, future=future)
        rows = rows[fitting]
        if len(rows):
            scores[fitting] = sum(score(demand, rows, future) for score in self.policy.load_score_hooks)
        return scores


def _remember(cache: OrderedDict[bytes, T], key: bytes, value: T) -> None:
    cache[key] = value
    cache.move_to_end(key)
    if len(cache) > _SHAPES_KEPT:
        cache.popitem(last=False)
