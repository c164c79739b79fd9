"""Where a shape fits and how well, cached by shape and refreshed for the nodes that changed."""

from collections import OrderedDict
from collections.abc import Iterable
from typing import TypeVar

import numpy as np

from streams.kube.gpu import GpuCatalog
from streams.model import Shape
from streams.scheduler.cache.demand import Demand
from streams.scheduler.cache.node_table import Floats, Ints, Mask, NodeTable
from streams.scheduler.framework.policy import Policy

UNFIT = -np.inf
_SHAPES_KEPT = 512
_STATES_KEPT = 4096
# Up to this many changed rows are looked up one by one; NumPy pays off only beyond that.
_FEW_ROWS = 16

T = TypeVar("T")


class StaticFit:
    """What the Node objects alone say about pods with one set of selectors and tolerations."""

    def __init__(self, rows: int) -> None:
        self.causes = [""] * rows
        self.scores: Floats = np.full(rows, UNFIT)
        self.position = -1


class Fit:
    def __init__(self, demand: Demand, rules: StaticFit) -> None:
        self.demand = demand
        self.rules = rules
        self.scores: Floats = np.full(len(rules.causes), UNFIT)
        """For placing now. `UNFIT` where the pod does not fit."""
        self.position = -1
        self.usable: Mask = np.zeros(0, np.bool_)
        self.usable_at = -1
        self.by_state: dict[bytes, float] = {}


class FitCache:
    def __init__(self, columns: NodeTable, policy: Policy, gpus: GpuCatalog, *, binding: bool) -> None:
        self._columns = columns
        self._policy = policy
        self._gpus = gpus
        self._binding = binding
        self._layout = (0, 0)
        self._fits: OrderedDict[bytes, Fit] = OrderedDict()
        self._rules: OrderedDict[bytes, StaticFit] = OrderedDict()

    def forget_scores(self) -> None:
        """For a plugin whose load scores have changed although no node has."""
        for fit in self._fits.values():
            fit.position = -1
            fit.by_state.clear()

    def demand(self, shape: Shape) -> Demand:
        return self._cached(shape).demand

    def of(self, shape: Shape) -> Fit:
        """Up to date with every node, tentative placements included."""
        columns = self._columns
        columns.sync()
        fit = self._cached(shape)
        if fit.position != columns.load_log.position:
            self._refresh_rules(fit)
            self._refresh_scores(fit)
        return fit

    def usable(self, shape: Shape) -> Mask:
        """The rows that the pod could use if they were empty and large enough."""
        fit = self._cached(shape)
        if fit.usable_at != self._columns.node_log.position:
            self._refresh_rules(fit)
            fit.usable = (fit.rules.scores > UNFIT) & fit.demand.served[self._columns.inventory]
            fit.usable_at = self._columns.node_log.position
        return fit.usable.copy()

    def future_scores(self, fit: Fit) -> Floats:
        """For the rows that fit only once their releasing pods have gone."""
        scores = np.full(len(fit.scores), UNFIT)
        rows = np.array(sorted(self._columns.releasing_rows), np.int64)
        scores[rows] = fit.rules.scores[rows] + self._load_scores(fit.demand, rows, future=True)
        return scores

    def _cached(self, shape: Shape) -> Fit:
        columns = self._columns
        layout = (columns.layout, len(columns.inventories))
        if layout != self._layout:
            self._layout = layout
            self._fits.clear()
            self._rules.clear()
        fit = self._fits.get(shape.fit_key)
        if fit is None:
            rules = self._rules.get(shape.node_rules) or StaticFit(len(columns.nodes))
            fit = Fit(Demand(shape, columns, self._gpus, binding=self._binding), rules)
            _remember(self._rules, shape.node_rules, rules)
            _remember(self._fits, shape.fit_key, fit)
        else:
            self._fits.move_to_end(shape.fit_key)
        return fit

    def _refresh_rules(self, fit: Fit) -> None:
        columns, rules, shape = self._columns, fit.rules, fit.demand.shape
        if rules.position == columns.node_log.position:
            return
        changed = columns.node_log.since(rules.position)
        rows: Iterable[int] = range(len(columns.nodes)) if changed is None else set(changed)
        rules.position = columns.node_log.position
        node_rules, preferences = self._policy.hooks["node_rule"], self._policy.hooks["node_preference"]
        for row in rows:
            node = columns.nodes[row]
            cause = rules.causes[row] = (
                next(filter(None, (rule(shape, node) for rule in node_rules)), "") if node else ""
            )
            rules.scores[row] = (
                UNFIT if cause or not node else sum(prefer(shape, node) for prefer in preferences)
            )

    def _refresh_scores(self, fit: Fit) -> None:
        columns = self._columns
        changed = columns.load_log.since(fit.position)
        fit.position = columns.load_log.position
        if changed is None or len(changed) > _FEW_ROWS:
            rows = np.arange(len(columns.nodes)) if changed is None else np.unique(changed)
            fit.scores[rows] = UNFIT
            rows = rows[fit.rules.scores[rows] > UNFIT]
            fit.scores[rows] = fit.rules.scores[rows] + self._load_scores(fit.demand, rows, future=False)
            return
        by_state, signatures = fit.by_state, columns.signatures
        if len(by_state) > _STATES_KEPT:
            by_state.clear()
        unknown = []
        for row in changed:
            known = by_state.get(signatures[row])
            if known is None:
                unknown.append(row)
            else:
                fit.scores[row] = fit.rules.scores.item(row) + known
        if unknown:
            scores = self._load_scores(fit.demand, np.array(unknown), future=False)
            by_state.update(zip((signatures[row] for row in unknown), scores.tolist(), strict=True))
            fit.scores[unknown] = fit.rules.scores[unknown] + scores

    def _load_scores(self, demand: Demand, rows: Ints, *, future: bool) -> Floats:
        scores = np.full(len(rows), UNFIT)
        fitting = demand.fits(rows, future=future)
        rows = rows[fitting]
        if len(rows):
            scores[fitting] = sum(score(demand, rows, future) for score in self._policy.hooks["load_score"])
        return scores


def _remember(cache: OrderedDict[bytes, T], key: bytes, value: T) -> None:
    cache[key] = value
    cache.move_to_end(key)
    if len(cache) > _SHAPES_KEPT:
        cache.popitem(last=False)
