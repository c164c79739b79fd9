"""One try at placing a request: picks a node and cards for each of its pods, inside a statement."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import repeat

import numpy as np

from streams.messages.records import Shortfall
from streams.model import FitError, TaskInfo
from streams.model.resource import CARD
from streams.model.task import ALLOCATED, PIPELINED, CardShares
from streams.scheduler.cache.demand import Demand, NodeCharge
from streams.scheduler.cache.node_table import Floats, Mask
from streams.scheduler.framework.fit_cache import UNFIT, Fit, FitCache
from streams.scheduler.framework.statement import Assignment, Statement, unplaced
from streams.scheduler.pending.request import PodSetRequest
from streams.scheduler.reservation.replacements import ReplacementReservation
from streams.scheduler.reservation.reservations import Reservation


class Attempt:
    def __init__(
        self,
        fits: FitCache,
        request: PodSetRequest,
        reservations: Sequence[Reservation | ReplacementReservation],
    ) -> None:
        self.fits = fits
        self.request = request
        self.statement = Statement(fits.cluster)
        self.reservations = reservations
        """Those that it must keep clear of."""
        self.allowed: Mask | None = None
        """The rows to which it is confined, such as one rack."""
        self.limit: Shortfall | None = None
        """The queue limit that stopped it, if one did."""
        self.pod_specific_failure = False
        """Something particular to these pods stopped them, not a lack of room."""
        self.unresolvable = False
        """Other pods or its volumes rule a pod out everywhere, so keeping room for it would not help."""
        self.unplaced: TaskInfo | None = None
        self.refusals: dict[str, FitError] = {}

    def place_all(self, *, future: bool) -> bool:
        """Place all of the request or none of it: on free room, or in `future` as pipelined tasks."""
        request = self.request
        if self._fill(request, future):
            return True
        if self.unplaced is None or len(request.groups) == 1:
            return False
        # Its other members may have taken the only nodes that this one can use.
        choosy = self.unplaced.shape.fit_key
        reordered = sorted(request.mandatory, key=lambda task: task.shape.fit_key != choosy)
        return reordered != request.mandatory and self._fill(replace(request, mandatory=reordered), future)

    def _fill(self, request: PodSetRequest, future: bool) -> bool:
        mark, policy = self.statement.mark(), self.fits.policy
        self.unplaced = None
        if request.fill(
            lambda task: self.put(task, future=future), policy.job_pipelined if future else policy.job_ready
        ):
            return True
        self.pod_specific_failure |= self.unplaced is None
        self.statement.roll_back(mark)
        return False

    def put(self, task: TaskInfo, *, future: bool) -> bool:
        fits = self.fits
        fit = fits.of(task.shape)
        self.limit = None
        row = self._best_row(task, fit, fit.scores, future)
        if row is None and future and fits.table.releasing_rows:
            row = self._best_row(task, fit, fits.future_scores(fit), future)
        if row is None:
            self.unplaced = task
            return False
        self.limit = None
        self._occupy(task, fit.demand, row, future)
        return True

    def put_on(self, task: TaskInfo, node_name: str, *, future: bool) -> bool:
        """Place a task on one node, if every constraint still allows it there."""
        table, allowed = self.fits.table, self.allowed
        if node_name not in table.row_of:
            return False
        self.allowed = np.arange(len(table.nodes)) == table.row_of[node_name]
        placed = self.put(task, future=future)
        self.allowed = allowed
        return placed

    def withdraw_nominations(self) -> dict[TaskInfo, str]:
        """Take a pipelined request off its nodes, and return where each task was."""
        nominated = {task: task.node_name for task in self.request.mandatory}
        for task in nominated:
            self.statement.move(task, unplaced(task))
        return nominated

    def reserved_rows(self, demand: Demand, *, future: bool) -> Mask:
        """Return the rows on which such a pod would eat into a reservation."""
        table = self.fits.table
        room = table.future_idle if future else table.idle
        reserved = np.zeros(len(room), np.bool_)
        for each in self.reservations:
            left = room[each.rows] - each.claims
            reserved[each.rows] |= ((left < demand.vector) & (demand.vector > 0)).any(axis=1)
        return reserved

    def _best_row(self, task: TaskInfo, fit: Fit, scores: Floats, future: bool) -> int | None:
        if self.allowed is not None:
            scores = np.where(self.allowed, scores, UNFIT)
        row = int(scores.argmax())
        if scores.item(row) == UNFIT:
            return None
        adjusted = self._with_other_pods(task, scores, future)
        if adjusted is not scores:
            scores, row = adjusted, int(adjusted.argmax())
            self.unresolvable |= bool(scores[row] == UNFIT) and self._would_fit_nowhere(task, future)
        # The remaining checks seldom refuse, so they are made on the winner alone.
        while scores.item(row) > UNFIT:
            refused = self._refused_with(task, fit.demand, row, future)
            if refused is None:
                return row
            scores = np.where(refused, UNFIT, scores)
            row = int(scores.argmax())
        return None

    def _would_fit_nowhere(self, task: TaskInfo, future: bool) -> bool:
        rows = self.fits.usable(task.shape)
        for each in self.fits.policy.filters:
            for _, rejected in each.rejections(task, future=future):
                rows &= ~rejected
        return not rows.any()

    def _with_other_pods(self, task: TaskInfo, scores: Floats, future: bool) -> Floats:
        policy = self.fits.policy
        for each in policy.filters:
            for _, rejected in each.rejections(task, future=future):
                self.pod_specific_failure = True
                scores = np.where(rejected, UNFIT, scores)
        for score in policy.placement_score_hooks:
            extra = score(task)
            if extra is not None:
                scores = scores + extra
        if policy.scores_each_node:
            rows, scores = np.flatnonzero(scores > UNFIT), scores.copy()
            scores[rows] += policy.node_scores(task, [self.fits.table.node_at(row) for row in rows.tolist()])
        return scores

    def _refused_with(self, task: TaskInfo, demand: Demand, row: int, future: bool) -> Mask | None:
        """Check a row. If it is refused, return all rows that are refused for the same cause."""
        table, policy = self.fits.table, self.fits.policy
        if self.reservations and any(row in each.row_set for each in self.reservations):
            reserved = self.reserved_rows(demand, future=future)
            if reserved[row]:
                return reserved
        limit = policy.limit(self.request.job, demand.charge_at(row).charge, future=future)
        if limit:
            self.limit = limit
            alike: Mask = table.inventory == table.inventory[row]
            return alike
        try:
            for predicate in policy.predicate_hooks:
                predicate(task, table.node_at(row))
        except FitError as error:
            self.pod_specific_failure = True
            self.refusals[table.node_at(row).name] = error
            itself: Mask = np.arange(len(table.nodes)) == row
            return itself
        return None

    def _occupy(self, task: TaskInfo, demand: Demand, row: int, future: bool) -> None:
        fits, on_node = self.fits, demand.charge_at(row)
        cards = self._choose_cards(demand, row, on_node, future) if on_node.cards else ()
        status, node = PIPELINED if future else ALLOCATED, fits.table.node_at(row)
        self.statement.move(task, Assignment(status, node.name, on_node.charge, cards, fits.cluster.now))

    def _choose_cards(self, demand: Demand, row: int, on_node: NodeCharge, future: bool) -> CardShares:
        table, share = self.fits.table, on_node.share
        room = (table.future_cards if future else table.cards)[row].tolist()
        if share == CARD:
            return _whole_cards(on_node.cards, *room)
        # The fullest card first, which keeps the untouched ones for whole GPUs.
        chosen: Sequence[int] = sorted(
            (i for i, free in enumerate(room) if free >= share), key=room.__getitem__
        )
        for choose in self.fits.policy.card_choice_hooks:
            chosen = choose(demand, row, chosen, future)
        return tuple(zip(sorted(chosen[: on_node.cards]), repeat(share)))


@lru_cache(maxsize=1024)
def _whole_cards(count: int, *room: int) -> CardShares:
    return tuple((index, CARD) for index, free in enumerate(room) if free >= CARD)[:count]
