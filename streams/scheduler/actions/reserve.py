"""Keeps nodes for a large job that cannot start, and chooses them anew as pods leave."""

from collections.abc import Container

import numpy as np

from streams.scheduler.framework.fit_cache import FitCache
from streams.scheduler.framework.wakeups import ClusterEvent, Wakeups
from streams.scheduler.pending.request import PodSetRequest
from streams.scheduler.placement.confinement import confinements
from streams.scheduler.placement.topology import domains_large_enough
from streams.scheduler.reservation.planner import ReservationPlanner
from streams.scheduler.reservation.reservations import Claimant, Reservation, Reservations
from streams.settings.scheduling import SchedulingSettings
from streams.timestamps import HOUR

# Other pods' affinities can close a node without any change in its room.
_CHOOSE_AFRESH_EVERY = HOUR


class Reserver:
    def __init__(
        self,
        settings: SchedulingSettings,
        fits: FitCache,
        reservations: Reservations,
        planner: ReservationPlanner,
        wakeups: Wakeups,
    ) -> None:
        self._enabled = "reserve" in settings.actions
        self._settings = settings.reservation
        self._fits = fits
        self._reservations = reservations
        self._planner = planner
        self._wakeups = wakeups

    def reserve(self, request: PodSetRequest, since: int | None = None) -> Reservation | None:
        """Make or renew the request's reservation, if it may have one."""
        fits, table = self._fits, self._fits.table
        if not self._enabled:
            return None
        if not request.job.bumped and (fits.policy.goes_last(request.job) or not self._has_waited(request)):
            return None
        ahead, claimant = (
            self._reservations.ahead_of(request, since),
            self._reservations.claimant(request, since),
        )
        basis = (
            table.node_log.position,
            fits.cluster.now // _CHOOSE_AFRESH_EVERY,
            *(each.row_set for each in ahead),
        )
        if (
            isinstance(claimant, Reservation)
            and claimant.basis == basis
            and (claimant.expires is None or fits.cluster.now < claimant.expires)
            and self._planner.is_still_best(request, claimant.plan)
        ):
            return self._with_timer(claimant)
        if self._has_too_many_rivals(request, claimant, ahead):
            return None
        free = table.present.copy()
        for earlier in ahead:
            free[earlier.rows] = False
        taken = len(table.row_of) - np.count_nonzero(free)
        for confinement in confinements(fits, request, domains_large_enough(fits, request)):
            plan = self._planner.plan(
                request,
                [free if rows is None else free & rows for rows in confinement.rows_by_group(request)],
            )
            if plan is None:
                continue
            if ahead and taken + len(plan.rows) > self._settings.max_share * len(table.row_of):
                return None
            reservation = Reservation(
                job=request.job,
                gpus=claimant.gpus,
                multi_node=claimant.multi_node,
                since=claimant.since,
                request=request,
                row_set=frozenset(plan.rows.tolist()),
                plan=plan,
                basis=basis,
                expires=self._planner.expiry(request.job, plan),
            )
            self._reservations.set(reservation)
            return self._with_timer(reservation)
        return None

    def resume(self, request: PodSetRequest, since: int) -> None:
        """Make again a reservation that an earlier engine held, with the age that it had."""
        if reservation := self.reserve(request, since):
            self._wakeups.requeue(reservation.job)

    def renew(self, pending: Container[PodSetRequest], *, multi_node: bool) -> None:
        """Move reservations to the nodes that pods have left."""
        held = self._reservations.held
        for each in [each for each in held if each.multi_node == multi_node and each.request in pending]:
            if not self.reserve(each.request):
                self._reservations.release(each.job)

    def _with_timer(self, reservation: Reservation) -> Reservation:
        if reservation.expires is not None:
            self._wakeups.post_at(ClusterEvent.RETRY_DUE, reservation.expires)
        return reservation

    def _has_too_many_rivals(
        self, request: PodSetRequest, claimant: Claimant, ahead: list[Reservation]
    ) -> bool:
        most = self._settings.max_multi_node if claimant.multi_node else self._settings.max_single_node
        rivals = [each for each in ahead if each.multi_node == claimant.multi_node]
        if len(rivals) < most:
            return False
        # A job that waits for other nodes, such as another model's, takes nothing from this one.
        usable = self._fits.usable(request.first_task.shape)
        return sum(bool(usable[each.rows].any()) for each in rivals) >= most

    def _has_waited(self, request: PodSetRequest) -> bool:
        after = self._settings.after.ms
        due, now = request.job.created + after if after else 0, self._fits.cluster.now
        if due > now:
            self._wakeups.post_at(ClusterEvent.RETRY_DUE, due)
        return due <= now
