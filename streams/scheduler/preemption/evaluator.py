"""Makes room for a whole request by evicting: the fewest pods, and only if all of the request will then start."""

from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice

import numpy as np

from streams.model import JobInfo, TaskInfo
from streams.model.task import PIPELINED, RELEASING
from streams.scheduler.cache.node_table import Ints, Mask
from streams.scheduler.framework.queues import Queues
from streams.scheduler.framework.reasons import EvictionReason
from streams.scheduler.framework.statement import Assignment, assignment, unplaced
from streams.scheduler.framework.wakeups import ClusterEvent, Wakeups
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
    """What entitles a request to other jobs' room."""

    name: str
    reason: EvictionReason
    evictable: Callable[[TaskInfo, list[TaskInfo]], list[TaskInfo]]
    """The candidates that no plugin vetoes."""
    yields: Callable[[JobInfo], bool]
    token: Hashable
    """Equal for as long as the same jobs yield."""
    permit: Permit = lambda groups, short: True


@dataclass(slots=True)
class FailedSearches:
    """What earlier searches for one equivalence class found, by the name of the victim policy."""

    paused_until: dict[str, int] = field(default_factory=dict)
    hopeless_rows: dict[tuple[str, bytes], tuple[Hashable, Ints]] = field(default_factory=dict)


class Evaluator:
    def __init__(
        self,
        attempt: Attempt,
        policy: VictimPolicy,
        failed: FailedSearches,
        eligibility: EvictionEligibility,
        queues: Queues,
        wakeups: Wakeups,
    ) -> None:
        self._attempt = attempt
        self._fits = attempt.fits
        self._policy = policy
        self._failed = failed
        self._eligibility = eligibility
        self._budgets = eligibility.budgets()
        self._queues = queues
        self._wakeups = wakeups
        self._taken: list[tuple[VictimGroup, list[Assignment]]] = []
        self._plans: dict[tuple[bytes, int], tuple[int, list[VictimGroup] | None, int]] = {}
        self._unplaced: Counter[bytes] = Counter()
        self._examined = 0

    def run(self) -> bool:
        """On success the attempt's statement holds the victims as releasing and the request as pipelined."""
        attempt, fits = self._attempt, self._fits
        paused_until = self._failed.paused_until.get(self._policy.name, 0)
        if fits.cluster.now < paused_until:
            self._wakeups.post_at(ClusterEvent.RETRY_ALL, paused_until)
            return False
        domains = domains_large_enough(fits, attempt.request)
        if len(domains) > 1:
            possible = (
                (found, index) for index, each in enumerate(domains) if (found := self._cost_in(each))
            )
            cheapest = min(islice(possible, _DOMAINS_COMPARED), default=None)
            domains = [domains[cheapest[1]]] if cheapest else []
        if domains and self._clear(domains[0]):
            return True
        if self._examined > _NODES_COMPARED:
            until = self._failed.paused_until[self._policy.name] = fits.cluster.now + _PAUSE_AFTER_LONG_SEARCH
            self._wakeups.post_at(ClusterEvent.RETRY_ALL, until)
        return False

    def _cost_in(self, domain: Mask | None) -> Cost | None:
        mark = self._attempt.statement.mark()
        found = cost([group for group, _ in self._taken]) if self._clear(domain) else None
        self._attempt.statement.roll_back(mark)
        return found

    def _clear(self, domain: Mask | None) -> bool:
        attempt = self._attempt
        mark, limit = attempt.statement.mark(), attempt.limit
        attempt.allowed, self._taken = domain, []
        self._unplaced = Counter({shape.fit_key: count for shape, count in attempt.request.groups})
        if attempt.request.fill(self._put, self._fits.policy.job_pipelined):
            self._give_back_the_needless([task for task in attempt.request.tasks if task.status is PIPELINED])
            return True
        attempt.statement.roll_back(mark)
        attempt.allowed, attempt.limit = None, limit
        return False

    def _put(self, task: TaskInfo) -> bool:
        mark, taken = self._attempt.statement.mark(), len(self._taken)
        for plan in chain([[]], self._plans_for(task)):
            for group in plan:
                self._take(group)
            if self._put_within_limits(task):
                self._unplaced[task.shape.fit_key] -= 1
                return True
            self._attempt.statement.roll_back(mark)
            del self._taken[taken:]
        return False

    def _put_within_limits(self, task: TaskInfo) -> bool:
        """A queue at its capability gives up the jobs below it that yield, wherever they run."""
        attempt, cluster = self._attempt, self._fits.cluster
        while not attempt.put(task, future=True):
            if attempt.limit is None:
                return False
            resource, tree = attempt.limit.resource, self._queues.tree
            below = tree.subtree(tree.tightest(attempt.request.job.queue, resource))
            running = chain(*(cluster.queue_use[name].running_jobs for name in below))
            lacking = attempt.limit.needed - attempt.limit.available
            jobs = [job for key in running if self._policy.yields(job := cluster.jobs[key])]
            options = [
                ((group.breaks_gang, len(group.tasks) / min(freed, lacking), cost([group])), group)
                for job in jobs
                for group in self._groups(task, job, list(job.tasks.values()))
                if (freed := sum(each.resreq.in_wholes().get(resource, 0) for each in group.tasks))
                and keeps_gangs_whole([group])
                and self._permit([group], {resource})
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
                groups, members = self._plan(task, row, fresh=False)
                if groups:
                    batch.append((cost(groups, min(members, wanted)), len(batch), row))
                    if len(batch) == _NODES_COMPARED:
                        break
            if not batch:
                return
            for _, _, row in sorted(batch):
                # Victims taken elsewhere may have used up a job's surplus or a budget.
                if groups := self._plan(task, row, fresh=True)[0]:
                    yield groups

    def _promising_rows(self, task: TaskInfo) -> Ints:
        """Rows where eviction may help, by a guess at how many pods it would take."""
        attempt, fits, table = self._attempt, self._fits, self._fits.table
        table.sync()
        demand = fits.demand(task.shape)
        possible = fits.usable(task.shape) & (self._hopeless_at(task) != table.version)
        if attempt.allowed is not None:
            possible &= attempt.allowed
        for reservation in attempt.reservations:
            possible[reservation.rows] = False
        rows = np.flatnonzero(possible)
        rows = rows[demand.slots(table.allocatable[rows]) > 0]
        used = table.allocatable[rows] - table.future_idle[rows]
        share_lacking = ((demand.vector - table.future_idle[rows]) / np.maximum(used, 1)).max(axis=1)
        promising: Ints = rows[np.argsort(share_lacking * used[:, 0], kind="stable")]
        return promising

    def _hopeless_at(self, task: TaskInfo) -> Ints:
        """For each row, the version at which even all yielding pods were too few. It outlives the search."""
        table, key = self._fits.table, (self._policy.name, task.shape.fit_key)
        token = (self._policy.token, table.layout)
        noted = self._failed.hopeless_rows.get(key)
        if noted is None or noted[0] != token:
            noted = self._failed.hopeless_rows[key] = (token, np.full(len(table.nodes), -1, np.int64))
        versions: Ints = noted[1]
        return versions

    def _plan(self, task: TaskInfo, row: int, *, fresh: bool) -> tuple[list[VictimGroup] | None, int]:
        table, jobs = self._fits.table, self._fits.cluster.jobs
        table.sync()
        key, version = (task.shape.fit_key, row), table.version.item(row)
        if not fresh and key in self._plans and self._plans[key][0] == version:
            return self._plans[key][1:]
        node = table.node_at(row)
        by_job: dict[JobInfo, list[TaskInfo]] = {}
        for each in node.tasks.values():
            if each.managed and each.status is not RELEASING and self._policy.yields(jobs[each.job]):
                by_job.setdefault(jobs[each.job], []).append(each)
        dry_run = NodeDryRun(node, self._fits.demand(task.shape).charge_at(row)) if by_job else None
        if dry_run is None or not dry_run.fits_without(chain(*by_job.values())):
            self._hopeless_at(task)[row] = version
            return None, 0
        self._examined += 1
        groups = [group for job, here in by_job.items() for group in self._groups(task, job, here)]
        plan = None if dry_run.fits_without(()) else dry_run.cheapest(groups, self._permit)
        self._plans[key] = (version, plan, dry_run.members_without(plan) if plan else 0)
        return self._plans[key][1:]

    def _groups(self, task: TaskInfo, job: JobInfo, here: list[TaskInfo]) -> list[VictimGroup]:
        def evictable(candidates: list[TaskInfo]) -> list[TaskInfo]:
            candidates = [
                each for each in candidates if self._eligibility.is_preemptable(each, self._budgets)
            ]
            return self._policy.evictable(task, candidates)

        return victim_groups(job, here, evictable)

    def _permit(self, groups: Sequence[VictimGroup], short: Collection[str]) -> bool:
        victims = victims_of(chain(groups, (group for group, _ in self._taken)))
        return self._budgets.allow(victims) and self._policy.permit(groups, short)

    def _take(self, group: VictimGroup) -> None:
        self._taken.append((group, [assignment(task) for task in group.tasks]))
        for task in group.tasks:
            to = unplaced(task) if group.nominated else assignment(task)._replace(status=RELEASING)
            self._attempt.statement.move(task, to)

    def _give_back_the_needless(self, placed: list[TaskInfo]) -> None:
        """Victims chosen for later members may have made room for the earlier ones too."""
        if len(self._taken) < 2:
            return
        statement = self._attempt.statement
        for taken in sorted(self._taken, key=lambda each: cost([each[0]]), reverse=True):
            group, before = taken
            # A surplus pod cannot stay when the rest of its job goes.
            if not group.whole and any(other.whole and other.job is group.job for other, _ in self._taken):
                continue
            mark = statement.mark()
            for task, stood in zip(group.tasks, before, strict=True):
                statement.move(task, stood)
            if self._still_placed(placed, {stood.node_name for stood in before}):
                self._taken.remove(taken)
            else:
                statement.roll_back(mark)

    def _still_placed(self, placed: list[TaskInfo], crowded: set[str]) -> bool:
        """Place the members on those nodes afresh; then, as constraints span nodes, all the others."""
        attempt = self._attempt
        for moving in ([task for task in placed if task.node_name in crowded], placed):
            for task in moving:
                attempt.statement.move(task, unplaced(task))
            if not all(attempt.put(task, future=True) for task in moving):
                return False
        return True
