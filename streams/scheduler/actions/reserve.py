"""Keeps nodes for a large job that cannot start, choosing anew as pods leave."""

import numpy as np

from streams.scheduler.framework.session import EVERYTHING, Session
from streams.scheduler.pending.request import PodSetRequest
from streams.scheduler.placement.topology import domains_large_enough
from streams.scheduler.reservation.planner import ReservationPlanner
from streams.scheduler.reservation.reservations import Reservation, Reservations
from streams.settings.section import parse_duration
from streams.timestamps import HOUR

# Other pods' affinities can close a node without any change in its room.
_CHOOSE_AFRESH_EVERY = HOUR


def reserve(
    session: Session, reservations: Reservations, forecast: ReservationPlanner, ask: PodSetRequest
) -> Reservation | None:
    """Make or renew the ask's reservation, if it may have one."""
    settings, job, columns = session.settings.reservation, ask.job, session.columns
    if session.policy.goes_last(job) or not _has_waited(session, ask):
        return None
    ahead, claimant = reservations.ahead_of(ask), reservations.claimant(ask)
    basis = (
        columns.node_log.position,
        session.cluster.now // _CHOOSE_AFRESH_EVERY,
        *(each.row_set for each in ahead),
    )
    if (
        isinstance(claimant, Reservation)
        and claimant.basis == basis
        and forecast.stands(ask, claimant.prospect)
    ):
        return claimant
    most = settings.max_multi_node if claimant.wide else settings.max_single_node
    rivals = [each for each in ahead if each.wide == claimant.wide]
    if len(rivals) >= most:
        # A job that waits for other nodes, such as another model's, takes nothing from this one.
        usable = session.fits.usable(ask.lead.shape)
        if sum(bool(usable[each.rows].any()) for each in rivals) >= most:
            return None
    free = columns.present.copy()
    for earlier in ahead:
        free[earlier.rows] = False
    taken = len(columns.row_of) - np.count_nonzero(free)
    for domain in domains_large_enough(session, ask):
        prospect = forecast.prospect(ask, free if domain is None else free & domain)
        if prospect is None:
            continue
        rows = prospect.rows
        if ahead and taken + len(rows) > settings.max_share * len(columns.row_of):
            return None
        reservation = Reservation(
            job=job,
            gpus=claimant.gpus,
            wide=claimant.wide,
            since=claimant.since,
            ask=ask,
            row_set=frozenset(rows.tolist()),
            prospect=prospect,
            basis=basis,
        )
        reservations.set(reservation)
        return reservation
    return None


def renew(session: Session, reservations: Reservations, forecast: ReservationPlanner, *, wide: bool) -> None:
    """Move reservations to the nodes that pods have left."""
    for each in [each for each in reservations.held if each.wide == wide and each.ask.line]:
        if not reserve(session, reservations, forecast, each.ask):
            reservations.release(each.job)


def _has_waited(session: Session, ask: PodSetRequest) -> bool:
    after = session.settings.reservation.after
    due = 0 if after == "0" else ask.job.created + parse_duration(after)
    if due > session.cluster.now:
        session.timers.set(EVERYTHING, due)
    return due <= session.cluster.now
