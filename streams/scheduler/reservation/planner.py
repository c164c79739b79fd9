"""Where and when a blocked request will have room, as far as time limits tell."""

from collections.abc import Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from streams.kube.selectors import selects
from streams.model import ClusterInfo, JobInfo, Resource, Shape, TaskInfo
from streams.model.task import PIPELINED, RELEASING
from streams.scheduler.cache.node_table import Floats, Ints, Mask
from streams.scheduler.filters.pod_affinity import must_follow_another_pod
from streams.scheduler.filters.ports import host_ports
from streams.scheduler.framework.fit_cache import FitCache
from streams.scheduler.pending.request import PodSetRequest
from streams.scheduler.reservation.drain_cost import DrainCosts
from streams.timestamps import SECOND

_SHORTLIST_PER_POD = 4
_SHORTLIST_LEAST = 32
_SERVICES = frozenset(("DaemonSet", "ReplicaSet", "StatefulSet"))


@dataclass(slots=True)
class ReservationPlan:
    rows: Ints
    claims: Ints
    """For each of `rows`, what the request would take there."""
    start: int | None
    passed_over: Ints
    """The other rows that its first pods could use."""


class Booking(NamedTuple):
    """Room on one row that is taken until a time, or for good."""

    end: int | None
    row: int
    amounts: Ints


def never_ends(task: TaskInfo) -> bool:
    """Whether nothing suggests that a pod will leave: it is a service's, or another scheduler's, without a limit."""
    return (
        (not task.managed or task.owner_kind in _SERVICES)
        and not task.time_limit
        and task.status is not RELEASING
    )


def went_ahead(cluster: ClusterInfo, task: TaskInfo, job: JobInfo) -> bool:
    """Whether a pod was placed while the job waited, without a higher priority."""
    return task.started >= job.created and cluster.jobs[task.job].priority <= job.priority


class ReservationPlanner:
    def __init__(self, fits: FitCache, timeout: int) -> None:
        self._fits = fits
        self._timeout = timeout
        self._limited: dict[str, TaskInfo] = {}
        self._lasting: Ints = np.zeros((0, 0), np.int64)
        self._drain_costs = DrainCosts(fits.table)
        self._measured_at = -1
        self._unmeasured: set[str] = set()
        fits.cluster.node_watchers.append(self)

    def added(self, task: TaskInfo, job: JobInfo) -> None:
        if task.time_limit and task.node_name and task.status is not RELEASING:
            self._limited[task.uid] = task
        if never_ends(task) and task.node_name in self._fits.table.row_of:
            self._unmeasured.add(task.node_name)

    def removed(self, task: TaskInfo, job: JobInfo) -> None:
        self._limited.pop(task.uid, None)
        if never_ends(task) and task.node_name in self._fits.table.row_of:
            self._unmeasured.add(task.node_name)

    @property
    def has_limits(self) -> bool:
        return bool(self._limited)

    def plan(self, request: PodSetRequest, confined: Sequence[Mask | None]) -> ReservationPlan | None:
        """Choose the rows that will hold the request soonest, or return None if none will. `confined` is by group."""
        table, usable = self._fits.table, self._usable(request, confined)
        room, start = table.future_idle, None
        if self._limited:
            start, room = self._soonest(request, usable, room, ())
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

    def first_start(
        self, request: PodSetRequest, confined: Sequence[Mask | None], bookings: Sequence[Booking]
    ) -> ReservationPlan | None:
        """Return where time limits first make room for the request beside these bookings, if they do."""
        usable, room = self._usable(request, confined), self._fits.table.future_idle.copy()
        for booking in bookings:
            room[booking.row] -= booking.amounts
        start, room = self._soonest(request, usable, room, bookings)
        claims = start is not None and self._assign(
            request, [np.flatnonzero(rows) for rows in usable], room, drain=False
        )
        return (
            ReservationPlan(np.array([*claims]), np.array([*claims.values()]), start, np.zeros(0, np.int64))
            if claims
            else None
        )

    def expiry(self, job: JobInfo, plan: ReservationPlan) -> int | None:
        """Return when a pod on the plan's rows will next have been in the job's way for too long."""
        nodes, now = map(self._fits.table.node_at, plan.rows.tolist()), self._fits.cluster.now
        times = (
            self._too_long_at(task, job)
            for node in nodes
            for task in node.tasks.values()
            if not task.time_limit
        )
        return min((time for time in times if time > now), default=None)

    def is_still_best(self, request: PodSetRequest, plan: ReservationPlan) -> bool:
        """Whether no other node has since come closer to holding the request. Far cheaper than choosing again."""
        if self._limited or plan.start is not None or request.job.topology:
            return False
        closed = request.closed_rows(self._fits, self._fits.cluster.now)
        if closed is not None and closed[plan.rows].any():
            return False
        self._fits.table.sync()
        shape = request.groups[0][0]
        costs = self._costs_for(request, shape)
        closer = plan.passed_over[costs[plan.passed_over] < costs[plan.rows].max()]
        return not (
            len(closer) and self._fits.demand(shape).slots(self._lasting_size(request.job, closer)).any()
        )

    def _usable(self, request: PodSetRequest, confined: Sequence[Mask | None]) -> list[Mask]:
        """Return, for each group, the rows on which only a lack of room keeps its pods."""
        fits, usable = self._fits, []
        fits.table.sync()
        closed = request.closed_rows(fits, fits.cluster.now)
        for (shape, _), allowed in zip(request.groups, confined, strict=True):
            task = request.kinds[shape.fit_key].task
            # A member that must be near another has nowhere to go until that one is placed.
            rows = fits.feasible(
                task,
                future=True,
                filters=not (request.count > 1 and must_follow_another_pod(task, fits.cluster)),
            )
            rows = rows if closed is None else rows & ~closed
            usable.append(rows if allowed is None else rows & allowed)
        return usable

    def _too_long_at(self, task: TaskInfo, job: JobInfo) -> int:
        return max(task.started, job.created) + self._timeout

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

    def _soonest(
        self, request: PodSetRequest, usable: list[Mask], room: Ints, bookings: Sequence[Booking]
    ) -> tuple[int | None, Ints]:
        """Return the start and the room at that time. Rows that maintenance would close by then leave `usable`."""
        while True:
            later = room.copy()
            start = self._run_clock(request, usable, later, bookings)
            closed = None if start is None else request.closed_rows(self._fits, start)
            if closed is None or not any((rows & closed).any() for rows in usable):
                return start, later
            usable[:] = [rows & ~closed for rows in usable]

    def _run_clock(
        self, request: PodSetRequest, usable: list[Mask], room: Ints, bookings: Sequence[Booking]
    ) -> int | None:
        """Give back the room of limited pods and of bookings in the order of their ends, until the request fits."""
        table, (first_shape, wanted) = self._fits.table, request.groups[0]
        first = self._fits.demand(first_shape)
        slots = np.where(usable[0], first.slots(room), 0)
        total, start = int(slots.sum()), self._fits.cluster.now
        anywhere, candidates = np.logical_or.reduce(usable), [np.flatnonzero(rows) for rows in usable]
        ends: list[tuple[int, int, Ints | Resource]] = [
            (each.end, each.row, each.amounts) for each in bookings if each.end
        ]
        for task in self._limited.values():
            if (
                task.node_name in table.row_of
                and task.status is not PIPELINED
                and self._will_leave(task, request.job)
            ):
                ends.append((task.deadline or 0, table.row_of[task.node_name], task.resreq))
        for end, row, held in (*sorted(ends, key=itemgetter(0)), (0, -1, Resource())):
            if total >= wanted and self._assign(request, candidates, room, drain=False) is not None:
                return start
            if row >= 0 and anywhere[row]:
                start = max(start, end)
                room[row] += table.vector(held.amounts()) if isinstance(held, Resource) else held
                if usable[0][row]:
                    gained = int(first.slots(room[row : row + 1])[0] - slots[row])
                    slots[row], total = slots[row] + gained, total + gained
        return None

    def _will_leave(self, task: TaskInfo, job: JobInfo) -> bool:
        """A pod that is long past its limit is protected somehow, unless it went ahead of the job."""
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
                size = self._lasting_size(request.job, rows)
                more = np.maximum(np.minimum(demand.slots(size - claimed), most) - free, 0)
                taken += _take_in_order(
                    more, np.argsort(self._costs_for(request, shape)[rows], kind="stable"), missing
                )
            if taken.sum() < members:
                return None
            for index in np.flatnonzero(taken).tolist():
                claims[rows.item(index)] = claimed[index] + taken[index] * demand.vector
        return claims

    def _lasting_size(self, job: JobInfo, rows: Ints) -> Ints:
        """Return what these rows will have once all pods have left that can be expected to."""
        size: Ints = self._without_services()[rows]
        table, now = self._fits.table, self._fits.cluster.now
        for index, row in enumerate(rows.tolist()) if job.created + self._timeout <= now else ():
            held = Resource()
            for task in table.node_at(row).tasks.values():
                if self._too_long_at(task, job) <= now and not (
                    task.time_limit or never_ends(task) or task.status is RELEASING
                ):
                    held.add(task.resreq)
            if not held.is_empty():
                size[index] -= table.vector(held.amounts(), pods=0)
        return size

    def _without_services(self) -> Ints:
        table = self._fits.table
        changed = table.node_log.since(self._measured_at)
        if changed is None or self._lasting.shape != table.allocatable.shape:
            self._lasting, changed = np.zeros_like(table.allocatable), list(table.row_of.values())
        for row in {*changed, *(table.row_of[name] for name in self._unmeasured if name in table.row_of)}:
            node, held = table.nodes[row], Resource()
            for task in node.tasks.values() if node else ():
                if never_ends(task):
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
