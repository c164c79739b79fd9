"""Where and when a blocked ask will have room, as far as time limits tell."""

from dataclasses import dataclass

import numpy as np

from streams.kube.selectors import selects
from streams.model import ClusterInfo, JobInfo, Resource, Shape, TaskInfo
from streams.model.task import PIPELINED, RELEASING
from streams.scheduler.cache.node_table import Floats, Ints, Mask
from streams.scheduler.filters.feasible import feasible_rows
from streams.scheduler.filters.ports import host_ports
from streams.scheduler.framework.session import Session
from streams.scheduler.pending.request import PodSetRequest
from streams.scheduler.reservation.drain_cost import DrainCosts
from streams.timestamps import SECOND

_SHORTLIST_PER_POD = 4
_SHORTLIST_LEAST = 32


@dataclass(slots=True)
class ReservationPlan:
    rows: Ints
    claims: Ints
    """For each of `rows`, what the ask would take there."""
    start: int | None
    passed_over: Ints
    """The other rows that its first pods could use."""


def went_ahead(cluster: ClusterInfo, task: TaskInfo, job: JobInfo) -> bool:
    """Whether a pod was placed while the job waited, without a higher priority."""
    return task.started >= job.created and cluster.jobs[task.job].priority <= job.priority


class ReservationPlanner:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._limited: dict[str, TaskInfo] = {}
        self._lasting: Ints = np.zeros((0, 0), np.int64)
        self._efforts = DrainCosts(session.columns)
        self._measured_at = -1
        self._unmeasured: set[str] = set()
        session.cluster.watchers.append(self)

    def added(self, task: TaskInfo, job: JobInfo) -> None:
        if task.shape.time_limit and task.node_name and task.status is not RELEASING:
            self._limited[task.uid] = task
        if not task.managed and task.node_name in self._session.columns.row_of:
            self._unmeasured.add(task.node_name)

    def removed(self, task: TaskInfo, job: JobInfo) -> None:
        self._limited.pop(task.uid, None)
        if not task.managed and task.node_name in self._session.columns.row_of:
            self._unmeasured.add(task.node_name)

    @property
    def has_limits(self) -> bool:
        return bool(self._limited)

    def prospect(self, ask: PodSetRequest, allowed: Mask) -> ReservationPlan | None:
        """The rows that will hold the ask soonest; None if they never can."""
        session = self._session
        columns = session.columns
        columns.sync()
        allowed = allowed & feasible_rows(session, ask.tasks)
        usable = [session.fits.usable(shape) & allowed for shape, _ in ask.groups]
        room, start = columns.future_room, None
        if self._limited:
            room = room.copy()
            start = self._run_clock(ask, usable, room)
        everywhere = [np.flatnonzero(rows) for rows in usable]
        # Time limits can free a node that is far from empty now.
        shortlists = [] if self._limited else [[self._soonest(ask, *each) for each in enumerate(everywhere)]]
        for candidates in (*shortlists, everywhere):
            claims = self._assign(ask, candidates, room, drain=start is None)
            if claims is not None:
                rows = np.array(list(claims), np.int64)
                usable[0][rows] = False
                return ReservationPlan(
                    rows, np.array(list(claims.values())), start, np.flatnonzero(usable[0])
                )
        return None

    def stands(self, ask: PodSetRequest, prospect: ReservationPlan) -> bool:
        """Whether no other node has since come closer to holding the ask. Far cheaper than choosing again."""
        if self._limited or prospect.start is not None or ask.job.topology:
            return False
        self._session.columns.sync()
        efforts = self._efforts_for(ask, ask.groups[0][0])
        return bool(efforts[prospect.passed_over].min(initial=np.inf) >= efforts[prospect.rows].max())

    def _efforts_for(self, ask: PodSetRequest, shape: Shape) -> Floats:
        return self._efforts.of(self._session.fits.demand(shape), alone=ask.count == 1)

    def _soonest(self, ask: PodSetRequest, group: int, rows: Ints) -> Ints:
        """A few of the rows for each pod, so that a large cluster costs little more than a small one."""
        most = _SHORTLIST_LEAST + _SHORTLIST_PER_POD * ask.count
        if len(rows) <= most:
            return rows
        efforts = self._efforts_for(ask, ask.groups[group][0])[rows]
        # Ties go to the lower row, so that the choice is the same from one cycle to the next.
        soonest: Ints = rows[np.sort(np.argpartition(rows * 1e-12 + efforts, most)[:most])]
        return soonest

    def _run_clock(self, ask: PodSetRequest, usable: list[Mask], room: Ints) -> int | None:
        """Add the room of limited pods in the order of their deadlines, until the ask fits."""
        columns, now = self._session.columns, self._session.cluster.now
        lead = self._session.fits.demand(ask.groups[0][0])
        slots = np.where(usable[0], lead.slots(room), 0)
        total, start = int(slots.sum()), now
        anywhere, candidates = np.logical_or.reduce(usable), [np.flatnonzero(rows) for rows in usable]
        leaving = (task for task in self._limited.values() if self._will_leave(task, ask.job))
        for task in (*sorted(leaving, key=lambda each: each.deadline or 0), None):
            if total >= ask.groups[0][1] and self._assign(ask, candidates, room, drain=False) is not None:
                return start
            row = columns.row_of.get(task.node_name) if task else None
            if task and row is not None and anywhere[row] and task.status is not PIPELINED:
                start = max(start, task.deadline or 0)
                room[row] += columns.vector(task.resreq.amounts())
                if usable[0][row]:
                    gained = int(lead.slots(room[row : row + 1])[0] - slots[row])
                    slots[row], total = slots[row] + gained, total + gained
        return None

    def _will_leave(self, task: TaskInfo, job: JobInfo) -> bool:
        """A pod that is long past its limit stays, unless it went ahead of the job and so is evicted."""
        cluster = self._session.cluster
        grace = task.shape.spec.termination_grace_period_seconds * SECOND
        return (task.deadline or 0) + grace >= cluster.now or went_ahead(cluster, task, job)

    def _assign(
        self, ask: PodSetRequest, candidates: list[Ints], room: Ints, *, drain: bool
    ) -> dict[int, Ints] | None:
        """Spread the ask over that room; with `drain`, the rest over the nodes that are closest to holding it."""
        claims: dict[int, Ints] = {}
        for (shape, members), rows in zip(ask.groups, candidates, strict=True):
            demand = self._session.fits.demand(shape)
            claimed = np.zeros((len(rows), room.shape[1]), np.int64)
            for row, claim in claims.items():
                claimed[rows == row] = claim
            left = room[rows] - claimed
            most = 1 if members > 1 and _shuns_its_like(ask, shape) else members
            free = np.minimum(demand.slots(left), most)
            taken = _take_in_order(free, np.argsort(-free, kind="stable"), members)
            missing = members - int(taken.sum())
            if missing and drain:
                size = self._lasting_size()[rows]
                more = np.maximum(np.minimum(demand.slots(size - claimed), most) - free, 0)
                taken += _take_in_order(
                    more, np.argsort(self._efforts_for(ask, shape)[rows], kind="stable"), missing
                )
            if taken.sum() < members:
                return None
            for index in np.flatnonzero(taken).tolist():
                claims[rows.item(index)] = claimed[index] + taken[index] * demand.vector
        return claims

    def _lasting_size(self) -> Ints:
        """Allocatable, less what other schedulers' pods hold without a time limit."""
        columns = self._session.columns
        changed = columns.node_log.since(self._measured_at)
        if changed is None or self._lasting.shape != columns.allocatable.shape:
            self._lasting, changed = np.zeros_like(columns.allocatable), list(columns.row_of.values())
        for row in {*changed, *(columns.row_of[name] for name in self._unmeasured if name in columns.row_of)}:
            node, held = columns.nodes[row], Resource()
            for task in node.tasks.values() if node else ():
                if not task.managed and not task.shape.time_limit:
                    held.add(task.resreq)
            self._lasting[row] = columns.allocatable[row] - columns.vector(held.amounts(), pods=0)
        self._measured_at = columns.node_log.position
        self._unmeasured.clear()
        return self._lasting


def _shuns_its_like(ask: PodSetRequest, shape: Shape) -> bool:
    """Whether no two of the ask's pods of this shape can share a node."""
    affinity = shape.spec.affinity
    terms = affinity.pod_anti_affinity.required if affinity and affinity.pod_anti_affinity else []
    alike = (task for task in ask.tasks if task.shape.fit_key == shape.fit_key)
    return bool(host_ports(shape.spec)) or (
        bool(terms)
        and all(any(selects(term.label_selector, task.labels) for term in terms) for task in alike)
    )


def _take_in_order(available: Ints, order: Ints, wanted: int) -> Ints:
    taken = np.zeros_like(available)
    before = np.cumsum(available[order]) - available[order]
    taken[order] = np.minimum(np.maximum(wanted - before, 0), available[order])
    return taken
