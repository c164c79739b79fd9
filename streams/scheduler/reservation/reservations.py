"""Room that is kept for large jobs as it comes free, so that small ones cannot starve them."""

from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

from streams.model import JobInfo
from streams.model.resource import GPUS
from streams.scheduler.cache.node_table import Ints
from streams.scheduler.framework.session import Session
from streams.scheduler.pending.request import PodSetRequest
from streams.scheduler.reservation.planner import ReservationPlan
from streams.timestamps import DAY

# After this long, a reservation on one node no longer gives way to those that span several.
_GIVES_WAY_FOR = DAY


@dataclass(slots=True, eq=False)
class Claimant:
    """What decides between two jobs that want the same nodes."""

    job: JobInfo
    gpus: int
    wide: bool
    """It asks for more GPUs than any one node has."""
    since: int


@dataclass(slots=True, eq=False)
class Reservation(Claimant):
    ask: PodSetRequest
    row_set: frozenset[int]
    prospect: ReservationPlan
    basis: tuple[Any, ...]
    """What limited the choice of nodes."""

    @property
    def rows(self) -> Ints:
        return self.prospect.rows

    @property
    def claims(self) -> Ints:
        return self.prospect.claims

    @property
    def start(self) -> int | None:
        """When the pods in its way will have reached their time limits, if they all have one."""
        return self.prospect.start


class Reservations:
    """The earlier one has precedence, unless the later one overtakes it."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self.held: list[Reservation] = []
        self.freed_rows: set[int] = set()
        self.vacancy = False
        """These two tell the scheduler which blocked jobs to try again."""
        self._largest_node = (-1, 0)

    def of(self, job: JobInfo) -> Reservation | None:
        return next((each for each in self.held if each.job is job), None)

    def claimant(self, ask: PodSetRequest) -> Claimant:
        session, held = self._session, self.of(ask.job)
        if held and held.ask is ask:
            return held
        gpus = ask.charge(session).get(GPUS)
        wide = ask.count > 1 and gpus > self._most_gpus_on_a_node()
        return Claimant(ask.job, gpus, wide, held.since if held else session.cluster.now)

    def ahead_of(self, ask: PodSetRequest) -> list[Reservation]:
        """Those that the ask must keep clear of."""
        if not self.held:
            return []
        claimant, ahead, earlier = self.claimant(ask), [], True
        for each in self.held:
            if each.job is ask.job:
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
        self.freed_rows |= old.row_set if later else old.row_set - reservation.row_set

    def release(self, job: JobInfo) -> None:
        reservation = self.of(job) if self.held else None
        if reservation:
            self.held.remove(reservation)
            self.freed_rows |= reservation.row_set
            self.vacancy = True

    def _overtakes(self, later: Claimant, earlier: Claimant) -> bool:
        """By share or priority; by spanning nodes; or by being next in turn and no smaller, which starves nobody."""
        session, one, other = self._session, later.job, earlier.job
        if one.queue != other.queue:
            if "reclaim" in session.settings.actions and (
                lead := self._borrows(earlier) - self._borrows(later)
            ):
                return lead > 0
            for ours, theirs in zip_longest(session.queues.path(one.queue), session.queues.path(other.queue)):
                lead = (ours.priority if ours else 0) - (theirs.priority if theirs else 0)
                if lead:
                    return lead > 0
        if one.priority != other.priority:
            return one.priority > other.priority
        if later.wide != earlier.wide:
            return later.wide and later.since < earlier.since + _GIVES_WAY_FOR
        if later.gpus < earlier.gpus or not later.gpus or session.policy.goes_last(one):
            return False
        if one.queue == other.queue:
            return session.policy.job_key(one) < session.policy.job_key(other)
        return session.queue_key(one.queue) < session.queue_key(other.queue)

    def _borrows(self, claimant: Claimant) -> bool:
        """Whether it would take its queue above its share, so that its pods could be reclaimed at once."""
        session, queue = self._session, claimant.job.queue
        path = session.queues.path(queue)
        if not claimant.gpus or not path or not path[-1].reclaimable:
            return False
        held = session.queues.total(queue, "allocated", "pipelined").get(GPUS)
        return held + claimant.gpus > session.deserved()[queue].get(GPUS, 0)

    def _most_gpus_on_a_node(self) -> int:
        columns = self._session.columns
        if self._largest_node[0] != columns.node_log.position:
            most = int(columns.allocatable[:, columns.column(GPUS)].max())
            self._largest_node = (columns.node_log.position, most)
        return self._largest_node[1]
