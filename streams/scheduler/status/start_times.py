"""When the first waiting jobs can be expected to start, without promising the same room twice."""

import heapq
from collections.abc import Iterator
from itertools import islice
from typing import Any

from streams.model.resource import CARD, GPUS
from streams.scheduler.cache.node_table import Ints
from streams.scheduler.entitlement.entitlement import Entitlement
from streams.scheduler.entitlement.limits import least_counted
from streams.scheduler.framework.fit_cache import FitCache
from streams.scheduler.framework.reasons import Reason
from streams.scheduler.pending.request import PodSetRequest
from streams.scheduler.pending.scheduling_queue import Entry, SchedulingQueue
from streams.scheduler.placement.confinement import confinements
from streams.scheduler.placement.topology import domains_large_enough
from streams.scheduler.reservation.planner import Booking, ReservationPlanner
from streams.scheduler.reservation.reservations import Reservations

_JOBS = 32
_CONFINEMENTS_COMPARED = 8

_Planned = tuple[PodSetRequest, int | None]
"""A request that has been given room, and until when."""


class StartTimes:
    """Plans the waiting requests one after another, as far as it is asked to. It holds for one state of the cluster."""

    def __init__(
        self,
        fits: FitCache,
        queues: Entitlement,
        pending: SchedulingQueue,
        reservations: Reservations,
        planner: ReservationPlanner,
    ) -> None:
        self._fits = fits
        self._queues = queues
        self._reservations = reservations
        self._planner = planner
        reserving = {each.job: place for place, each in enumerate(reservations.held)}
        queue_keys: dict[str, list[Any]] = {}

        def order(entry: Entry) -> tuple[Any, ...]:
            job = entry[3].job
            if job.queue not in queue_keys:
                queue_keys[job.queue] = fits.policy.path_key(queues.tree.path(job.queue))
            return (
                -job.bumped,
                reserving.get(job, len(reserving)),
                queue_keys[job.queue],
                fits.policy.job_key(job),
                entry[1:3],
            )

        waiting = (
            entry
            for equivalents in pending.classes.values()
            if equivalents.reason == Reason.NOT_ENOUGH_RESOURCES
            for sub_queue in equivalents.sub_queues.values()
            for entry in sub_queue.earliest(_JOBS)
        )
        self._requests = [entry[3] for entry in heapq.nsmallest(_JOBS, waiting, key=order)]
        self._starts: dict[PodSetRequest, int | None] = {}
        self._plans = self._plan_in_order()

    def of(self, request: PodSetRequest) -> int | None:
        while request not in self._starts and request in self._requests:
            next(self._plans)
        return self._starts.get(request)

    def _plan_in_order(self) -> Iterator[None]:
        fits, bookings, planned = self._fits, list[Booking](), list[_Planned]()
        for request in self._requests:
            # Each further pod of a job that is no gang takes room too.
            for turn in range(1 if request.is_gang else min(len(request.optional), _JOBS)):
                places = islice(
                    confinements(fits, request, domains_large_enough(fits, request)), _CONFINEMENTS_COMPARED
                )
                plans = (
                    self._planner.first_start(request, each.rows_by_group(request), bookings)
                    for each in places
                )
                plan = min(filter(None, plans), key=lambda each: each.start or 0, default=None)
                if plan and self._may_meet_a_limit(request, plan.start or 0, planned):
                    plan = None
                start, limit = plan.start if plan else None, request.time_limit
                self._starts.setdefault(request, start)
                if plan is None and not turn and (reservation := self._reservations.of(request.job)):
                    plan = reservation.plan
                if plan:
                    end = None if start is None or limit is None else start + limit
                    planned.append((request, end))
                    bookings += [
                        Booking(end, row, self._with_waste(request, row, claim))
                        for row, claim in zip(plan.rows.tolist(), plan.claims, strict=True)
                    ]
            yield

    def _with_waste(self, request: PodSetRequest, row: int, claim: Ints) -> Ints:
        """Add the part of each card that is too small for another such pod, as the planner sees only a node's sums."""
        shares = [self._fits.demand(shape).charge_at(row).share for shape in request.shapes]
        usable = min(CARD // share * share if 0 < share < CARD else CARD for share in shares)
        column, padded = self._fits.table.column(GPUS), claim.copy()
        padded[column] = claim.item(column) * CARD // usable
        return padded

    def _may_meet_a_limit(self, request: PodSetRequest, start: int, planned: list[_Planned]) -> bool:
        """Whether the jobs planned before it and the pods that run now may leave too little under a limit."""
        queues, tree = self._queues, self._queues.tree
        if tree.limits_users:
            job = request.job
            alongside = [
                each for each, end in planned if each.job.user == job.user and (end is None or end > start)
            ]
            charge = request.charge(self._fits).clone()
            for each in alongside:
                charge.add(each.charge(self._fits))
            if queues.over_user_limit(job, charge, True, [each.job.key for each in alongside]):
                return True
        for queue in (each for each in tree.path(request.job.queue) if each.capability):
            ahead = [
                other
                for other, end in planned
                if (end is None or end > start) and queue in tree.path(other.job.queue)
            ]
            for name, most in queue.capability.items() if ahead else ():
                own, *others = (
                    least_counted(queues, each.charge(self._fits), each.shapes, name)
                    for each in (request, *ahead)
                )
                if own and own + sum(others) + queues.amount(queues.held(queue.name), name) > most:
                    return True
        return False
