"""Room that is kept for large jobs as it comes free, so that small ones cannot starve them."""

from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

from streams.model import JobInfo
from streams.model.resource import GPUS
from streams.model.task import ALLOCATED, BINDING
from streams.scheduler.cache.node_table import Ints
from streams.scheduler.entitlement.entitlement import Entitlement
from streams.scheduler.framework.fit_cache import FitCache
from streams.scheduler.framework.wakeups import ClusterEvent, Wakeups
from streams.scheduler.pending.request import PodSetRequest
from streams.scheduler.reservation.planner import ReservationPlan, never_ends
from streams.timestamps import DAY

# After this long, a reservation on one node no longer gives way to those that span several.
_GIVES_WAY_FOR = DAY


@dataclass(slots=True, eq=False)
class Claimant:
    """What decides between two jobs that want the same nodes."""

    job: JobInfo
    request: PodSetRequest
    gpus: int
    multi_node: bool
    """It asks for more GPUs than any one node has."""
    since: int


@dataclass(slots=True, eq=False)
class Reservation(Claimant):
    row_set: frozenset[int]
    plan: ReservationPlan
    basis: tuple[Any, ...]
    """What limited the choice of nodes."""
    expires: int | None

    @property
    def rows(self) -> Ints:
        return self.plan.rows

    @property
    def claims(self) -> Ints:
        return self.plan.claims

    @property
    def start(self) -> int | None:
        """When the pods in its way will have reached their time limits, if they all have one."""
        return self.plan.start

    def left_over(self, fits: FitCache, row: int) -> Ints:
        """Return what the job will not need of a row, less what services and later pods have taken of that."""
        table = fits.table
        left: Ints = table.allocatable[row] - self.claims[self.rows == row][0]
        for task in table.node_at(row).tasks.values():
            if never_ends(task) or task.started > self.since or task.status in (ALLOCATED, BINDING):
                left -= table.vector(task.resreq.amounts())
        return left


class Reservations:
    """The earlier one has precedence, unless the later one overtakes it."""

    def __init__(self, fits: FitCache, queues: Entitlement, wakeups: Wakeups) -> None:
        self._fits = fits
        self._queues = queues
        self._wakeups = wakeups
        self.held: list[Reservation] = []
        self._largest_node = (-1, 0)

    def of(self, job: JobInfo) -> Reservation | None:
        return next((each for each in self.held if each.job is job), None)

    def claimant(self, request: PodSetRequest, since: int | None = None) -> Claimant:
        """`since` is given for a job that had a reservation before a restart."""
        fits, held = self._fits, self.of(request.job)
        if held and held.request is request:
            return held
        gpus = request.charge(fits).get(GPUS)
        multi_node = request.count > 1 and gpus > self._most_gpus_on_a_node()
        return Claimant(
            request.job, request, gpus, multi_node, held.since if held else since or fits.cluster.now
        )

    def ahead_of(self, request: PodSetRequest, since: int | None = None) -> list[Reservation]:
        """Return the reservations that the request must keep clear of."""
        if not self.held:
            return []
        claimant, ahead, earlier = self.claimant(request, since), [], True
        for each in self.held:
            if each.job is request.job:
                earlier = False
            elif not self._overtakes(claimant, each) if earlier else self._overtakes(each, claimant):
                ahead.append(each)
        return ahead

    def set(self, reservation: Reservation) -> None:
        old = self.of(reservation.job)
        if old is None:
            self.held.append(reservation)
            return
        self.held[self.held.index(old)] = reservation
        later = reservation.start is not None and (old.start is None or reservation.start > old.start)
        self._wakeups.post(
            ClusterEvent.ROOM_GAINED, old.row_set if later else old.row_set - reservation.row_set
        )

    def release(self, job: JobInfo) -> None:
        reservation = self.of(job) if self.held else None
        if reservation:
            self.held.remove(reservation)
            self._wakeups.post(ClusterEvent.ROOM_GAINED, reservation.row_set)
            self._wakeups.post(ClusterEvent.RESERVATION_RELEASED)

    def _overtakes(self, later: Claimant, earlier: Claimant) -> bool:
        """Whether a later job goes first: by a bump, share, priority, spanning nodes, or fair order if no smaller."""
        fits, one, other = self._fits, later.job, earlier.job
        if one.bumped != other.bumped:
            return one.bumped > other.bumped
        if one.queue != other.queue:
            if lead := self._borrows(earlier) - self._borrows(later):
                return lead > 0
            for ours, theirs in zip_longest(
                self._queues.tree.path(one.queue), self._queues.tree.path(other.queue)
            ):
                lead = (ours.priority if ours else 0) - (theirs.priority if theirs else 0)
                if lead:
                    return lead > 0
        if one.priority != other.priority:
            return one.priority > other.priority
        if later.multi_node != earlier.multi_node:
            return later.multi_node and later.since < earlier.since + _GIVES_WAY_FOR
        if later.gpus < earlier.gpus or not later.gpus or fits.policy.goes_last(one):
            return False
        if one.queue == other.queue:
            return fits.policy.job_key(one) < fits.policy.job_key(other)
        first, second = (fits.policy.path_key(self._queues.tree.path(job.queue)) for job in (one, other))
        return first < second

    def _borrows(self, claimant: Claimant) -> bool:
        return self._queues.would_borrow(claimant.job.queue, claimant.request.shapes, claimant.gpus)

    def _most_gpus_on_a_node(self) -> int:
        table = self._fits.table
        if self._largest_node[0] != table.node_log.position:
            most = int(table.allocatable[:, table.column(GPUS)].max())
            self._largest_node = (table.node_log.position, most)
        return self._largest_node[1]
