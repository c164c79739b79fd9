"""One try at placing a request: picks a node and cards for each of its pods, inside a statement."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache, partial
from itertools import repeat

import numpy as np

from streams.messages.records import Shortfall
from streams.model import FitError, TaskInfo
from streams.model.devices import AllocatedClaim
from streams.model.resource import CARD
from streams.model.task import ALLOCATED, PIPELINED, CardShares
from streams.scheduler.cache.demand import Demand, NodeCharge
from streams.scheduler.cache.node_table import Floats, Mask
from streams.scheduler.framework.fit_cache import UNFIT, FitCache
from streams.scheduler.framework.statement import Assignment, Statement, unplaced
from streams.scheduler.pending.request import PodSetRequest, size_of
from streams.scheduler.placement.confinement import ANYWHERE, keeps_to_one_model, models_in_use
from streams.scheduler.placement.like_pods import LikePods
from streams.scheduler.placement.search import MemberSearch, Steps
from streams.scheduler.reservation.replacements import ReplacementReservation
from streams.scheduler.reservation.reservations import Reservation

_STEPS, _STEPS_PER_POD = 200, 2
_REORDERINGS = 3


class Attempt:
    def __init__(
        self,
        fits: FitCache,
        request: PodSetRequest,
        reservations: Sequence[Reservation | ReplacementReservation],
        like_pods: LikePods | None = None,
    ) -> None:
        self.fits = fits
        self.request = request
        self.statement = Statement(fits.cluster)
        self.reservations = reservations
        """Those that it must keep clear of."""
        self.confinement = ANYWHERE
        self.closed_rows = request.closed_rows(fits, fits.cluster.now)
        """Those on which it would not end before their maintenance."""
        self.limit: Shortfall | None = None
        """The queue limit that stopped it, if one did."""
        self.pod_specific_failure = False
        """Something particular to these pods was in the way, and not only a lack of room."""
        self.refused_by_plugin = False
        """Its pods were placed, and a plugin still did not let the job start."""
        self.unplaced: TaskInfo | None = None
        """The last task for which there was no node."""
        self.refusals: dict[str, FitError] = {}
        self._like_pods = like_pods
        self._steps: Steps | None = None
        self._models_in_use = models_in_use(fits, request) if request.job.min_available > 1 else {}
        self._first_of_role: dict[str, TaskInfo] = {}
        self._ruled_out: dict[TaskInfo, Mask] = {}
        """The rows on which a task, or an earlier one like it, has been tried in vain."""
        self._trying: list[TaskInfo] = []

    def place_all(self, *, future: bool) -> bool:
        """Place all of the request or none of it: on free room, or in `future` as pipelined tasks."""
        request, mark = self.request, self.statement.mark()
        self.unplaced = None
        for task in request.first_choice:
            if not self.put(task, future=future):
                break
        else:
            if self._is_ready(future):
                return True
        self.statement.roll_back(mark)
        return request.is_gang and self._search(future)

    def put(self, task: TaskInfo, *, future: bool) -> bool:
        """Place a task on its best node."""
        if self._like_pods and not future and self._put_in_run(task, self._like_pods):
            return True
        row = self.best_row(task, future)
        if row is not None:
            self.occupy(task, row, future)
        return row is not None

    def _put_in_run(self, task: TaskInfo, like_pods: LikePods) -> bool:
        """Place a task after others like it, if nothing stands against the row with the best score."""
        fit = like_pods.fit_for(task)
        if fit is None:
            return False
        allowed = self.allowed_rows(task)
        scores = fit.scores if allowed is None else np.where(allowed, fit.scores, UNFIT)
        row = int(scores.argmax())
        on_node = fit.demand.charge_at(row)
        if (
            scores.item(row) == UNFIT
            or (self.reservations and any(row in each.row_set for each in self.reservations))
            or self.fits.policy.limit(self.request.job, on_node.charge, future=False)
        ):
            return False
        self.limit = None
        if assignment := like_pods.take(fit, task, row, on_node):
            self._assign(task, assignment)
        else:
            self.fits.table.sync()
            self.occupy(task, row, False)
        return True

    def put_on(self, nodes: Mapping[TaskInfo, str], *, future: bool) -> bool:
        """Place each task on its node, if every constraint allows it. After a failure the caller must roll back."""
        waiting = list(nodes)
        while waiting:
            # Spread and affinity may admit a task only once others of its gang stand.
            refused = []
            for task in waiting:
                row = self.fits.table.row_of.get(nodes[task])
                if row is not None and self.admits(task, row, future):
                    self.occupy(task, row, future)
                else:
                    refused.append(task)
            if len(refused) == len(waiting):
                return False
            waiting = refused
        return True

    def best_row(
        self, task: TaskInfo, future: bool, besides: Mask | None = None, *, limits: bool = True
    ) -> int | None:
        """Return the best row on which a task may go. Room that is free now is preferred to room being released."""
        fits, allowed = self.fits, self.allowed_rows(task)
        fit, self.limit = fits.of(task.shape), None
        if besides is not None:
            allowed = ~besides if allowed is None else allowed & ~besides
        row = self._best_of(task, fit.demand, fit.scores, allowed, future, limits)
        if row is None and future and fits.table.releasing_rows:
            row = self._best_of(task, fit.demand, fits.future_scores(fit), allowed, future, limits)
        if row is None:
            self.unplaced = task
        else:
            self.limit = None
        return row

    def admits(self, task: TaskInfo, row: int, future: bool, *, limits: bool = True) -> bool:
        """Whether a task may go on one row. It makes the checks of `best_row`."""
        fits, allowed = self.fits, self.allowed_rows(task)
        fit = fits.of(task.shape)
        return (
            (allowed is None or bool(allowed[row]))
            and fit.static.scores.item(row) > UNFIT
            and bool(fit.demand.fits(np.array([row]), future=future)[0])
            and not any(rows[row] for _, rows in fits.rejections(task, future=future))
            and (not task.shape.devices or fits.devices.fits(task, row, future=future))
            and self._refused_with(task, fit.demand, row, future, limits) is None
        )

    def allowed_rows(self, task: TaskInfo) -> Mask | None:
        """Return the rows that its confinement and maintenance leave a task, or None if it may go anywhere."""
        rows, closed = self.confined_rows(task), self.closed_rows
        return rows if closed is None else ~closed if rows is None else rows & ~closed

    def confined_rows(self, task: TaskInfo) -> Mask | None:
        """Return the rows of the task's domain and of its role's GPU model, or None if it may go anywhere."""
        domain, table = self.confinement.domain, self.fits.table
        if not keeps_to_one_model(task, self.request.job) or len(models := table.models()) < 2:
            return domain
        model = self._models_in_use.get(task.role)
        self.pod_specific_failure |= model is not None
        if model is None:
            first = self._first_of_role.get(task.role)
            placed = first and first.node_name and self.fits.cluster.nodes[first.node_name]
            model = models[placed.gpus.model] if placed else self.confinement.models.get(task.role)
        return domain if model is None else model if domain is None else model & domain

    def occupy(self, task: TaskInfo, row: int, future: bool) -> None:
        fits = self.fits
        demand = fits.demand(task.shape)
        on_node = demand.charge_at(row)
        cards = self._choose_cards(demand, row, on_node, future) if on_node.cards else ()
        allocated_claims: tuple[AllocatedClaim, ...] = ()
        if task.shape.devices:
            on_node, choice = fits.with_devices(task, row, future=future)
            allocated_claims, cards = choice.allocated_claims, cards or choice.cards
        status, node = PIPELINED if future else ALLOCATED, fits.table.node_at(row)
        self._assign(
            task, Assignment(status, node.name, on_node.charge, cards, fits.cluster.now, allocated_claims)
        )

    def _assign(self, task: TaskInfo, to: Assignment) -> None:
        if task.shape.gpu.dialect and not self._first_of_role.setdefault(task.role, task).node_name:
            self._first_of_role[task.role] = task
        self.statement.move(task, to)

    def withdraw(self, tasks: Sequence[TaskInfo]) -> dict[TaskInfo, str]:
        """Take pipelined tasks off their nodes, and return where each was."""
        nominated = {task: task.node_name for task in tasks}
        for task in nominated:
            self.statement.move(task, unplaced(task))
        return nominated

    def are_alike(self, one: TaskInfo, other: TaskInfo) -> bool:
        """Whether two members can stand in for each other. Labels matter only once a filter is in play."""
        same = one.shape is other.shape and one.role == other.role
        return same and (
            not self.pod_specific_failure or (one.labels == other.labels and not one.shape.spec.volumes)
        )

    def reserved_rows(self, task: TaskInfo, *, future: bool) -> Mask:
        """Return the rows on which a task would eat into a reservation."""
        table, vector = self.fits.table, self.fits.demand(task.shape).vector
        room = table.future_idle if future else table.idle
        reserved = np.zeros(len(room), np.bool_)
        usable = np.flatnonzero(self.fits.usable(task.shape))
        for each in self.reservations:
            left = room[each.rows] - each.claims
            if isinstance(each, Reservation) and len(usable) == 1 and usable.item() in each.row_set:
                left[each.rows == usable.item()] = each.left_over(self.fits, usable.item())
            reserved[each.rows] |= ((left < vector) & (vector > 0)).any(axis=1)
        return reserved

    def _is_ready(self, future: bool) -> bool:
        policy = self.fits.policy
        ready = (policy.job_pipelined if future else policy.job_ready)(self.request.job)
        if not ready:
            self.refused_by_plugin = self.pod_specific_failure = True
        return ready

    def _search(self, future: bool) -> bool:
        """Try other orders and other members greedily, and then other nodes too."""
        request, mark = self.request, self.statement.mark()
        uniform = len(request.kinds) == 1 and len({task.role for task in request.optional}) < 2
        if uniform and not self.pod_specific_failure:
            return False
        self._steps = self._steps or Steps(_STEPS, _STEPS_PER_POD)

        def run(order: Sequence[TaskInfo], ways: Callable[[TaskInfo], Iterator[int]], steps: Steps) -> bool:
            self._ruled_out, self._trying = {}, []
            found = MemberSearch(request, ways, partial(self._is_ready, future), self.are_alike, steps).run(
                order
            )
            if not found:
                self.statement.roll_back(mark)
            return found

        order, tried = request.tasks, [] if request.optional else [request.tasks]
        for _ in range(_REORDERINGS + 1):
            if order not in tried:
                tried.append(order)
                if run(order, partial(self._best_way, future=future), Steps(_STEPS_PER_POD * len(order) + 1)):
                    return True
            if self.unplaced is None:
                return False
            order = self._reordered(order, self.unplaced)
        return run(order, partial(self._every_way, future=future), self._steps)

    def _reordered(self, order: list[TaskInfo], failed: TaskInfo) -> list[TaskInfo]:
        """Put a kind that found no node first, since others may have taken its only ones; and small optional pods."""
        mandatory, optional = order[: len(self.request.mandatory)], order[len(self.request.mandatory) :]
        return sorted(mandatory, key=lambda task: task.shape is not failed.shape) + sorted(
            optional, key=size_of
        )

    def _best_way(self, task: TaskInfo, *, future: bool) -> Iterator[int]:
        mark = self.statement.mark()
        if self.put(task, future=future):
            yield mark
            self.statement.roll_back(mark)

    def _every_way(self, task: TaskInfo, *, future: bool) -> Iterator[int]:
        assert self._steps
        mark, previous = self.statement.mark(), self._trying[-1] if self._trying else None
        # Two tasks that are alike gain nothing by changing places.
        inherited = previous is not None and self.are_alike(previous, task)
        tried = self._ruled_out[previous].copy() if previous and inherited else ~self.fits.table.present
        self._ruled_out[task] = tried
        while (row := self.best_row(task, future, tried)) is not None:
            self.occupy(task, row, future)
            self._trying.append(task)
            yield row
            self._trying.pop()
            self.statement.roll_back(mark)
            tried[row] = True

    def _best_of(
        self, task: TaskInfo, demand: Demand, scores: Floats, allowed: Mask | None, future: bool, limits: bool
    ) -> int | None:
        if allowed is not None:
            scores = np.where(allowed, scores, UNFIT)
        row = int(scores.argmax())
        if scores.item(row) == UNFIT:
            return None
        adjusted = self._with_other_pods(task, scores, future)
        if adjusted is not scores:
            scores, row = adjusted, int(adjusted.argmax())
        # The remaining checks seldom refuse, so they are made on the winner alone.
        while scores.item(row) > UNFIT:
            refused = self._refused_with(task, demand, row, future, limits)
            if refused is None:
                return row
            scores = np.where(refused, UNFIT, scores)
            row = int(scores.argmax())
        return None

    def _with_other_pods(self, task: TaskInfo, scores: Floats, future: bool) -> Floats:
        policy = self.fits.policy
        for _, rejected in self.fits.rejections(task, future=future):
            self.pod_specific_failure = True
            scores = np.where(rejected, UNFIT, scores)
        if pod_claims := task.shape.devices:
            # The first pod to get a shared claim decides where the others can go.
            self.pod_specific_failure |= any(uid for _, uid in pod_claims.claims)
            scores = scores + self.fits.devices.scores(task, scores > UNFIT, future=future)
        for score in policy.placement_score_hooks:
            extra = score(task)
            if extra is not None:
                scores = scores + extra
        if policy.scores_each_node:
            rows, scores = np.flatnonzero(scores > UNFIT), scores.copy()
            scores[rows] += policy.node_scores(task, [self.fits.table.node_at(row) for row in rows.tolist()])
        return scores

    def _refused_with(
        self, task: TaskInfo, demand: Demand, row: int, future: bool, limits: bool
    ) -> Mask | None:
        """Check a row. If it is refused, return all rows that are refused for the same cause."""
        table, policy = self.fits.table, self.fits.policy
        if self.reservations and any(row in each.row_set for each in self.reservations):
            reserved = self.reserved_rows(task, future=future)
            if reserved[row]:
                return reserved
        usual = demand.charge_at(row).charge
        charge = self.fits.charge(task, row, future=future) if limits and task.shape.devices else usual
        if limits and (limit := policy.limit(self.request.job, charge, future=future)):
            self.limit = limit
            alike: Mask = (
                table.inventory == table.inventory[row]
                if charge is usual
                else np.arange(len(table.nodes)) == row
            )
            return alike
        if policy.predicate_hooks and (error := self.fits.refusal(task, row)):
            self.pod_specific_failure = True
            self.refusals[table.node_at(row).name] = error
            itself: Mask = np.arange(len(table.nodes)) == row
            return itself
        return None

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
