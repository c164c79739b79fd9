"""Where and when a blocked request will have room, as far as time limits tell."""

from dataclasses import dataclass

import numpy as np

from streams.kube.selectors import selects
from streams.model import ClusterInfo, JobInfo, Resource, Shape, TaskInfo
from streams.model.task import PIPELINED, RELEASING
from streams.scheduler.cache.node_table import Floats, Ints, Mask
from streams.scheduler.filters.feasible import feasible_rows
from streams.scheduler.filters.ports import host_ports
from streams.scheduler.framework.fit_cache import FitCache
from streams.scheduler.pending.request import PodSetRequest
from streams.scheduler.reservation.drain_cost import DrainCosts
from streams.timestamps import SECOND

_SHORTLIST_PER_POD = 4
_SHORTLIST_LEAST = 32


@dataclass(slots=True)
class ReservationPlan:
    rows: Ints
    claims: Ints
    """For each of `rows`, what the request would take there."""
    start: int | None
    passed_over: Ints
    """The other rows that its first pods could use."""


def went_ahead(cluster: ClusterInfo, task: TaskInfo, job: JobInfo) -> bool:
    """Whether a pod was placed while the job waited, without a higher priority."""
    return task.started >= job.created and cluster.jobs[task.job].priority <= job.priority


class ReservationPlanner:
    def __init__(self, fits: FitCache) -> None:
        self._fits = fits
        self._limited: dict[str, TaskInfo] = {}
        self._lasting: Ints = np.zeros((0, 0), np.int64)
        self._drain_costs = DrainCosts(fits.table)
        self._measured_at = -1
        self._unmeasured: set[str] = set()
        fits.cluster.watchers.append(self)

    def added(self, task: TaskInfo, job: JobInfo) -> None:
        if task.shape.time_limit and task.node_name and task.status is not RELEASING:
            self._limited[task.uid] = task
        if not task.managed and task.node_name in self._fits.table.row_of:
            self._unmeasured.add(task.node_name)

    def removed(self, task: TaskInfo, job: JobInfo) -> None:
        self._limited.pop(task.uid, None)
        if not task.managed and task.node_name in self._fits.table.row_of:
            self._unmeasured.add(task.node_name)

    @property
    def has_limits(self) -> bool:
        return bool(self._limited)

    def plan(self, request: PodSetRequest, allowed: Mask) -> ReservationPlan | None:
        """Choose the rows that will hold the request soonest. Return None if they never can."""
        fits = self._fits
        table = fits.table
        table.sync()
        allowed = allowed & feasible_rows(fits, request.tasks)
        usable = [fits.usable(shape) & allowed for shape, _ in request.groups]
        room, start = table.future_idle, None
        if self._limited:
            room = room.copy()
            start = self._run_clock(request, usable, room)
        everywhere = [np.flatnonzero(rows) for rows in usable]
        # Time limits can free a node that is far from empty now.
        shortlists = (
            [] if self._limited else [[self._shortlist(request, *each) for each in enumerate(everywhere)]]
        )
        for candidates in (*shortlists, everywhere):
            claims = self._assign(request, candidates, room, drain=start is None)
            if claims is not None:
                rows = np.array(list(claims), np.int64)
                usable[0][rows] = False
                return ReservationPlan(
                    rows, np.array(list(claims.values())), start, np.flatnonzero(usable[0])
                )
        return None

    def is_still_best(self, request: PodSetRequest, plan: ReservationPlan) -> bool:
        """Whether no other node has since come closer to holding the request. Far cheaper than choosing again."""
        if self._limited or plan.start is not None or request.job.topology:
            return False
        self._fits.table.sync()
        costs = self._costs_for(request, request.groups[0][0])
        return bool(costs[plan.passed_over].min(initial=np.inf) >= costs[plan.rows].max())

    def _costs_for(self, request: PodSetRequest, shape: Shape) -> Floats:
        return self._drain_costs.of(self._fits.demand(shape), alone=request.count == 1)

    def _shortlist(self, request: PodSetRequest, group: int, rows: Ints) -> Ints:
        """A few of the rows for each pod, so that a large cluster costs little more than a small one."""
        most = _SHORTLIST_LEAST + _SHORTLIST_PER_POD * request.count
        if len(rows) <= most:
            return rows
        costs = self._costs_for(request, request.groups[group][0])[rows]
        # Ties go to the lower row, so that the choice is the same from one cycle to the next.
        soonest: Ints = rows[np.sort(np.argpartition(rows * 1e-12 + costs, most)[:most])]
        return soonest

    def _run_clock(self, request: PodSetRequest, usable: list[Mask], room: Ints) -> int | None:
        """Add the room of limited pods in the order of their deadlines, until the request fits."""
        table, now = self._fits.table, self._fits.cluster.now
        lead = self._fits.demand(request.groups[0][0])
        slots = np.where(usable[0], lead.slots(room), 0)
        total, start = int(slots.sum()), now
        anywhere, candidates = np.logical_or.reduce(usable), [np.flatnonzero(rows) for rows in usable]
        leaving = (task for task in self._limited.values() if self._will_leave(task, request.job))
        for task in (*sorted(leaving, key=lambda each: each.deadline or 0), None):
            if (
                total >= request.groups[0][1]
                and self._assign(request, candidates, room, drain=False) is not None
            ):
                return start
            row = table.row_of.get(task.node_name) if task else None
            if task and row is not None and anywhere[row] and task.status is not PIPELINED:
                start = max(start, task.deadline or 0)
                room[row] += table.vector(task.resreq.amounts())
                if usable[0][row]:
                    gained = int(lead.slots(room[row : row + 1])[0] - slots[row])
                    slots[row], total = slots[row] + gained, total + gained
        return None

    def _will_leave(self, task: TaskInfo, job: JobInfo) -> bool:
        """A pod that is long past its limit stays, unless it went ahead of the job and so is evicted."""
        cluster = self._fits.cluster
        grace = task.shape.spec.termination_grace_period_seconds * SECOND
        return (task.deadline or 0) + grace >= cluster.now or went_ahead(cluster, task, job)

    def _assign(
        self, request: PodSetRequest, candidates: list[Ints], room: Ints, *, drain: bool
    ) -> dict[int, Ints] | None:
        """Spread the request over that room; with `drain`, the rest over the nodes that are closest to holding it."""
        claims: dict[int, Ints] = {}
        for (shape, members), rows in zip(request.groups, candidates, strict=True):
            demand = self._fits.demand(shape)
            claimed = np.zeros((len(rows), room.shape[1]), np.int64)
            for row, claim in claims.items():
                claimed[rows == row] = claim
            left = room[rows] - claimed
            most = 1 if members > 1 and _one_per_node(request, shape) else members
            free = np.minimum(demand.slots(left), most)
            taken = _take_in_order(free, np.argsort(-free, kind="stable"), members)
            missing = members - int(taken.sum())
            if missing and drain:
                size = self._lasting_size()[rows]
                more = np.maximum(np.minimum(demand.slots(size - claimed), most) - free, 0)
                taken += _take_in_order(
                    more, np.argsort(self._costs_for(request, shape)[rows], kind="stable"), missing
                )
            if taken.sum() < members:
                return None
            for index in np.flatnonzero(taken).tolist():
                claims[rows.item(index)] = claimed[index] + taken[index] * demand.vector
        return claims

    def _lasting_size(self) -> Ints:
        """Allocatable, less what other schedulers' pods hold without a time limit."""
        table = self._fits.table
        changed = table.node_log.since(self._measured_at)
        if changed is None or self._lasting.shape != table.allocatable.shape:
            self._lasting, changed = np.zeros_like(table.allocatable), list(table.row_of.values())
        for row in {*changed, *(table.row_of[name] for name in self._unmeasured if name in table.row_of)}:
            node, held = table.nodes[row], Resource()
            for task in node.tasks.values() if node else ():
                if not task.managed and not task.shape.time_limit:
                    held.add(task.resreq)
            self._lasting[row] = table.allocatable[row] - table.vector(held.amounts(), pods=0)
        self._measured_at = table.node_log.position
        self._unmeasured.clear()
        return self._lasting


def _one_per_node(request: PodSetRequest, shape: Shape) -> bool:
    """Whether no two of the request's pods of this shape can share a node."""
    affinity = shape.spec.affinity
    terms = affinity.pod_anti_affinity.required if affinity and affinity.pod_anti_affinity else []
    alike = (task for task in request.tasks if task.shape.fit_key == shape.fit_key)
    return bool(host_ports(shape.spec)) or (
        bool(terms)
        and all(any(selects(term.label_selector, task.labels) for term in terms) for task in alike)
    )


def _take_in_order(available: Ints, order: Ints, wanted: int) -> Ints:
    taken = np.zeros_like(available)
    before = np.cumsum(available[order]) - available[order]
    taken[order] = np.minimum(np.maximum(wanted - before, 0), available[order])
    return taken
