"""Places a run of like pods from one look at the node table, on the very nodes that they would get one by one."""

from collections.abc import Hashable

from streams.model import TaskInfo
from streams.model.resource import CARD
from streams.model.task import ALLOCATED
from streams.scheduler.cache.demand import NodeCharge
from streams.scheduler.framework.fit_cache import Fit, FitCache
from streams.scheduler.framework.statement import Assignment

_STEPS_KEPT = 4096


class LikePods:
    """While only such pods are placed, each changes no score but that of its own node.

    Nodes of one kind fill up through the same few states. So the cards that a pod takes in a state, and the score
    that it leaves, are learnt from the first pod to meet it. A run may span jobs, and any other change ends it.
    """

    def __init__(self, fits: FitCache) -> None:
        self._fits = fits
        self._table = fits.table
        self._fit_key = b""
        self._changes = -1
        """What the table's count of changes is if the run goes on."""
        self._ahead: Fit | None = None
        """The run's fit, if its scores count the last pod although the table does not yet."""
        self._lesson: tuple[Fit, Hashable, int, TaskInfo] | None = None
        """The last pod, if it met a new state."""

    def fit_for(self, task: TaskInfo) -> Fit | None:
        """Return the fit whose scores alone decide the task's node, or None if the task continues no run."""
        fits, shape, changes = self._fits, task.shape, self._table.changes
        goes_on = shape.fit_key == self._fit_key and changes == self._changes
        ahead, lesson = self._ahead, self._lesson
        self._fit_key, self._changes, self._ahead, self._lesson = shape.fit_key, changes + 1, None, None
        # Most pods come alone, so a run is taken up only at its second.
        if not goes_on or shape.devices or not fits.policy.is_indifferent(task):
            return None
        if ahead and fits.is_kept(shape, ahead):
            return ahead
        fit = fits.of(shape)
        if lesson and lesson[0] is fit:
            self._learn(*lesson)
        return fit

    def take(self, fit: Fit, task: TaskInfo, row: int, on_node: NodeCharge) -> Assignment | None:
        """Count a pod on a row, and return its assignment. The caller works that out if it is None, and makes it."""
        # Plugins choose the cards of a fraction, and need not choose the same ones twice.
        state = self._table.state_of(row) if on_node.share == CARD else None
        step = fit.steps.get(state)
        if step is None:
            self._lesson = (fit, state, row, task) if state else None
            return None
        cards, load_score = step
        fit.scores[row], self._ahead = fit.static.scores.item(row) + load_score, fit
        return Assignment(
            ALLOCATED, self._table.node_at(row).name, on_node.charge, cards, self._fits.cluster.now
        )

    def _learn(self, fit: Fit, state: Hashable, row: int, task: TaskInfo) -> None:
        load_score = fit.by_state.get(self._table.signatures[row])
        if load_score is not None:
            if len(fit.steps) >= _STEPS_KEPT:
                fit.steps.clear()
            fit.steps[state] = (task.cards, load_score)
