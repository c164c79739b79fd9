"""Searches, at one level and in one confinement, for victims that let a whole request start."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice

import numpy as np

from streams.model import TaskInfo
from streams.model.resource import GPUS
from streams.scheduler.entitlement.entitlement import Entitlement
from streams.scheduler.entitlement.limits import limiting_queue
from streams.scheduler.entitlement.user_limits import UserShortfall
from streams.scheduler.placement.search import MemberSearch, Steps
from streams.scheduler.preemption.candidates import Candidates, Selection
from streams.scheduler.preemption.node_options import NodeOptions, SearchMemory
from streams.scheduler.preemption.trial import Trial
from streams.scheduler.preemption.victims import VictimGroup

_HOLDERS_COMPARED = 32


class VictimSearch:
    """Each member takes free room, or evicts on a node; then evicts elsewhere while a limit stands in its way."""

    def __init__(
        self,
        trial: Trial,
        queues: Entitlement,
        candidates: Candidates,
        selection: Selection,
        steps: Steps,
        memory: SearchMemory,
    ) -> None:
        self._trial = trial
        self._attempt = trial.attempt
        self._fits = trial.attempt.fits
        self._queues = queues
        self._candidates = candidates
        self._selection = selection
        self._steps = steps
        self._options = NodeOptions(trial, selection, steps, memory)
        self._by_queue: dict[str, list[TaskInfo]] = {}

    def run(self) -> bool:
        """On success the trial holds the plan. On failure the caller must roll it back."""
        attempt, request = self._attempt, self._attempt.request
        order = request.tasks if request.is_gang else [request.first_task]
        is_ready = partial(self._fits.policy.job_pipelined, request.job)
        return MemberSearch(
            request, self._ways, is_ready, attempt.are_alike, self._steps, self._gain_grounds
        ).run(order)

    def _ways(self, task: TaskInfo) -> Iterator[None]:
        trial, attempt, table = self._trial, self._attempt, self._fits.table
        tried = np.zeros(len(table.nodes), np.bool_)
        while self._steps.left > 0 and (row := attempt.best_row(task, True, tried, limits=False)) is not None:
            over_limit = True
            for _ in self._within_limits(task, row):
                over_limit = False
                yield
            tried |= table.inventory == table.inventory[row] if over_limit else np.arange(len(tried)) == row
        for row, groups in self._options.for_task(task):
            mark = trial.mark()
            trial.take(groups)
            if attempt.admits(task, row, True, limits=False):
                yield from self._within_limits(task, row)
            trial.roll_back(mark)

    def _within_limits(
        self, task: TaskInfo, row: int, passed_over: Sequence[TaskInfo] = ()
    ) -> Iterator[None]:
        """Place a task on a row. A queue at a limit first gives up jobs that yield, wherever they run."""
        trial, job, mark = self._trial, self._attempt.request.job, self._trial.mark()
        charge = self._fits.charge(task, row, future=True)
        limit = self._fits.policy.limit(job, charge, future=True)
        if limit is None:
            self._attempt.occupy(task, row, True)
            trial.note_placed([task])
            yield
            trial.roll_back(mark)
            return
        if isinstance(limit, UserShortfall):
            return
        passed_over = list(passed_over)
        trial.next_pod = trial.claim.footprint([(charge, self._fits.table.node_at(row).name)])
        for holder, groups in self._holders(
            limiting_queue(self._queues, job, limit), limit.resource, passed_over
        ):
            trial.take(groups)
            if self._attempt.admits(task, row, True, limits=False):
                yield from self._within_limits(task, row, passed_over)
            trial.roll_back(mark)
            passed_over.append(holder)

    def _gain_grounds(self, passed_over: Sequence[TaskInfo] = ()) -> bool:
        """Evict more of the claimant's own queue, until what it would hold is within what it is owed."""
        trial, claim, mark = self._trial, self._trial.claim, self._trial.mark()
        if trial.has_grounds():
            return True
        trial.next_pod = claim.nothing
        if not trial.may_gain_grounds():
            return False
        passed_over = list(passed_over)
        for holder, groups in self._holders(
            claim.queue, GPUS if trial.state.footprint.total_gpus else "", passed_over
        ):
            trial.take(groups)
            if self._gain_grounds(passed_over):
                return True
            trial.roll_back(mark)
            passed_over.append(holder)
        return False

    def _holders(
        self, queue: str, resource: str, passed_over: Sequence[TaskInfo]
    ) -> Iterator[tuple[TaskInfo, list[VictimGroup]]]:
        """Yield the pods in and below a queue that may go and hold a resource (or any), the least harmful first."""
        trial, numbers = self._trial, self._candidates.numbers
        if queue not in self._by_queue:
            below = [numbers[name] for name in self._queues.tree.subtree(queue)]
            self._by_queue[queue] = self._selection.of_queues(below, trial.level)
        possible = (
            (task, groups)
            for task in self._by_queue[queue]
            if task.node_name
            and task not in passed_over
            and (not resource or self._queues.amount(task.resreq, resource))
            if trial.evictable([task]) and self._steps.spend(0.1) and (groups := trial.groups([task]))
            if trial.allows(groups)
        )
        for option in sorted(islice(possible, _HOLDERS_COMPARED), key=lambda option: trial.harm(option[1])):
            if not self._steps.spend():
                return
            yield option
