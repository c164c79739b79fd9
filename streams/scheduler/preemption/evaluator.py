"""Makes room for a whole ask by evicting: the fewest pods, and only if all of the ask will then start."""

from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice

import numpy as np

from streams.model import JobInfo, TaskInfo
from streams.model.task import PIPELINED, RELEASING
from streams.scheduler.binding.assumed import AssumeCache
from streams.scheduler.cache.node_table import Ints, Mask
from streams.scheduler.framework.session import EVERYTHING
from streams.scheduler.framework.statement import Assignment, assignment, unplaced
from streams.scheduler.pending.scheduling_queue import EquivalenceClass
from streams.scheduler.placement.attempt import Attempt
from streams.scheduler.placement.topology import domains_large_enough
from streams.scheduler.preemption.eligibility import EvictionEligibility
from streams.scheduler.preemption.victims import (
    Cost,
    NodeDryRun,
    Permit,
    VictimGroup,
    cost,
    keeps_gangs_whole,
    victim_groups,
    victims_of,
)
from streams.timestamps import SECOND

_NODES_COMPARED = 128
_DOMAINS_COMPARED = 8
_PAUSE_AFTER_LONG_SEARCH = 5 * SECOND


@dataclass(frozen=True, slots=True)
class VictimPolicy:
    """What entitles an ask to other jobs' room."""

    name: str
    hook: str
    """`preemptable` or `reclaimable`: the hook that plugins veto through."""
    yields: Callable[[JobInfo], bool]
    token: Hashable
    """Equal for as long as the same jobs yield."""
    permit: Permit = lambda units, short: True


class Evaluator:
    def __init__(
        self, attempt: Attempt, need: EquivalenceClass, holds: AssumeCache, grounds: VictimPolicy
    ) -> None:
        self._attempt = attempt
        self._session = attempt.session
        self._need = need
        self._grounds = grounds
        self._disruptions = EvictionEligibility(attempt.session, holds)
        self._taken: list[tuple[VictimGroup, list[Assignment]]] = []
        self._plans: dict[tuple[bytes, int], tuple[int, list[VictimGroup] | None, int]] = {}
        self._unplaced: Counter[bytes] = Counter()
        self._examined = 0

    def run(self) -> bool:
        """On success the attempt's transaction holds the victims as releasing and the ask as pipelined."""
        attempt, session = self._attempt, self._session
        pause = f"{self._grounds.name} paused until"
        if session.cluster.now < self._need.notes.get(pause, 0):
            session.timers.set(EVERYTHING, self._need.notes[pause])
            return False
        domains = domains_large_enough(session, attempt.ask)
        if len(domains) > 1:
            possible = (
                (found, index) for index, each in enumerate(domains) if (found := self._cost_in(each))
            )
            cheapest = min(islice(possible, _DOMAINS_COMPARED), default=None)
            domains = [domains[cheapest[1]]] if cheapest else []
        if domains and self._clear(domains[0]):
            return True
        if self._examined > _NODES_COMPARED:
            until = self._need.notes[pause] = session.cluster.now + _PAUSE_AFTER_LONG_SEARCH
            session.timers.set(EVERYTHING, until)
        return False

    def _cost_in(self, domain: Mask | None) -> Cost | None:
        mark = self._attempt.transaction.mark()
        found = cost([unit for unit, _ in self._taken]) if self._clear(domain) else None
        self._attempt.transaction.roll_back(mark)
        return found

    def _clear(self, domain: Mask | None) -> bool:
        attempt = self._attempt
        mark, limit = attempt.transaction.mark(), attempt.limit
        attempt.allowed, self._taken = domain, []
        self._unplaced = Counter({shape.fit_key: count for shape, count in attempt.ask.groups})
        if attempt.ask.fill(self._put, self._session.policy.job_pipelined):
            self._give_back_the_needless([task for task in attempt.ask.tasks if task.status is PIPELINED])
            return True
        attempt.transaction.roll_back(mark)
        attempt.allowed, attempt.limit = None, limit
        return False

    def _put(self, task: TaskInfo) -> bool:
        mark, taken = self._attempt.transaction.mark(), len(self._taken)
        for plan in chain([[]], self._plans_for(task)):
            for unit in plan:
                self._take(unit)
            if self._put_within_limits(task):
                self._unplaced[task.shape.fit_key] -= 1
                return True
            self._attempt.transaction.roll_back(mark)
            del self._taken[taken:]
        return False

    def _put_within_limits(self, task: TaskInfo) -> bool:
        """A queue at its capability gives up the jobs below it that yield, wherever they run."""
        attempt, cluster = self._attempt, self._session.cluster
        while not attempt.put(task, future=True):
            if attempt.limit is None:
                return False
            resource, tree = attempt.limit.resource, self._session.queues
            below = tree.subtree(tree.tightest(attempt.ask.job.queue, resource))
            running = chain(*(cluster.queue_use[name].running_jobs for name in below))
            lacking = attempt.limit.needed - attempt.limit.available
            jobs = [job for key in running if self._grounds.yields(job := cluster.jobs[key])]
            options = [
                ((unit.breaks_gang, len(unit.tasks) / min(freed, lacking), cost([unit])), unit)
                for job in jobs
                for unit in self._units(task, job, list(job.tasks.values()))
                if (freed := sum(each.resreq.in_wholes().get(resource, 0) for each in unit.tasks))
                and keeps_gangs_whole([unit])
                and self._permit([unit], {resource})
            ]
            if not options:
                return False
            self._take(min(options, key=lambda option: option[0])[1])
        return True

    def _plans_for(self, task: TaskInfo) -> Iterator[list[VictimGroup]]:
        """The victims on each node, the cheapest first. Large clusters are compared a batch at a time."""
        rows = iter(self._promising_rows(task).tolist())
        wanted = max(1, self._unplaced[task.shape.fit_key])
        while True:
            batch: list[tuple[Cost, int, int]] = []
            for row in rows:
                units, members = self._plan(task, row, fresh=False)
                if units:
                    batch.append((cost(units, min(members, wanted)), len(batch), row))
                    if len(batch) == _NODES_COMPARED:
                        break
            if not batch:
                return
            for _, _, row in sorted(batch):
                # Victims taken elsewhere may have used up a job's surplus or a budget.
                if units := self._plan(task, row, fresh=True)[0]:
                    yield units

    def _promising_rows(self, task: TaskInfo) -> Ints:
        """Rows where eviction may help, by a guess at how many pods it would take."""
        attempt, session, columns = self._attempt, self._session, self._session.columns
        columns.sync()
        demand = session.fits.demand(task.shape)
        possible = session.fits.usable(task.shape) & (self._hopeless_at(task) != columns.version)
        if attempt.allowed is not None:
            possible &= attempt.allowed
        for reservation in attempt.reservations:
            possible[reservation.rows] = False
        rows = np.flatnonzero(possible)
        rows = rows[demand.slots(columns.allocatable[rows]) > 0]
        used = columns.allocatable[rows] - columns.future_room[rows]
        share_lacking = ((demand.vector - columns.future_room[rows]) / np.maximum(used, 1)).max(axis=1)
        promising: Ints = rows[np.argsort(share_lacking * used[:, 0], kind="stable")]
        return promising

    def _hopeless_at(self, task: TaskInfo) -> Ints:
        """For each row, the version at which even all yielding pods were too few. It outlives the search."""
        columns, key = self._session.columns, f"{self._grounds.name} {task.shape.fit_key!r}"
        token = (self._grounds.token, columns.layout)
        noted = self._need.notes.get(key)
        if noted is None or noted[0] != token:
            noted = self._need.notes[key] = (token, np.full(len(columns.nodes), -1, np.int64))
        versions: Ints = noted[1]
        return versions

    def _plan(self, task: TaskInfo, row: int, *, fresh: bool) -> tuple[list[VictimGroup] | None, int]:
        columns, jobs = self._session.columns, self._session.cluster.jobs
        columns.sync()
        key, version = (task.shape.fit_key, row), columns.version.item(row)
        if not fresh and key in self._plans and self._plans[key][0] == version:
            return self._plans[key][1:]
        node = columns.node_at(row)
        by_job: dict[JobInfo, list[TaskInfo]] = {}
        for each in node.tasks.values():
            if each.managed and each.status is not RELEASING and self._grounds.yields(jobs[each.job]):
                by_job.setdefault(jobs[each.job], []).append(each)
        clearing = NodeDryRun(node, self._session.fits.demand(task.shape).take_at(row)) if by_job else None
        if clearing is None or not clearing.fits_without(chain(*by_job.values())):
            self._hopeless_at(task)[row] = version
            return None, 0
        self._examined += 1
        units = [unit for job, here in by_job.items() for unit in self._units(task, job, here)]
        plan = None if clearing.fits_without(()) else clearing.cheapest(units, self._permit)
        self._plans[key] = (version, plan, clearing.members_without(plan) if plan else 0)
        return self._plans[key][1:]

    def _units(self, task: TaskInfo, job: JobInfo, here: list[TaskInfo]) -> list[VictimGroup]:
        def evictable(candidates: list[TaskInfo]) -> list[TaskInfo]:
            candidates = list(filter(self._disruptions.is_preemptable, candidates))
            return self._session.policy.evictable(self._grounds.hook, task, candidates)

        return victim_groups(job, here, evictable)

    def _permit(self, units: Sequence[VictimGroup], short: Collection[str]) -> bool:
        victims = victims_of(chain(units, (unit for unit, _ in self._taken)))
        return self._disruptions.budgets_allow(victims) and self._grounds.permit(units, short)

    def _take(self, unit: VictimGroup) -> None:
        self._taken.append((unit, [assignment(task) for task in unit.tasks]))
        for task in unit.tasks:
            to = unplaced(task) if unit.nominated else assignment(task)._replace(status=RELEASING)
            self._attempt.transaction.move(task, to)

    def _give_back_the_needless(self, placed: list[TaskInfo]) -> None:
        """Victims chosen for later members may have made room for the earlier ones too."""
        if len(self._taken) < 2:
            return
        transaction = self._attempt.transaction
        for taken in sorted(self._taken, key=lambda each: cost([each[0]]), reverse=True):
            unit, before = taken
            # A surplus pod cannot stay when the rest of its job goes.
            if not unit.whole and any(other.whole and other.job is unit.job for other, _ in self._taken):
                continue
            mark = transaction.mark()
            for task, stood in zip(unit.tasks, before, strict=True):
                transaction.move(task, stood)
            if self._still_placed(placed, {stood.node_name for stood in before}):
                self._taken.remove(taken)
            else:
                transaction.roll_back(mark)

    def _still_placed(self, placed: list[TaskInfo], crowded: set[str]) -> bool:
        """Place the members on those nodes afresh; then, as constraints span nodes, all the others."""
        attempt = self._attempt
        for moving in ([task for task in placed if task.node_name in crowded], placed):
            for task in moving:
                attempt.transaction.move(task, unplaced(task))
            if not all(attempt.put(task, future=True) for task in moving):
                return False
        return True
