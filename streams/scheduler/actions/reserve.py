"""Keeps nodes for a large job that cannot start, choosing anew as pods leave."""

import numpy as np

from streams.scheduler.asks import Ask
from streams.scheduler.forecast import Forecast
from streams.scheduler.reservations import Reservation, Reservations
from streams.scheduler.session import EVERYTHING, Session
from streams.scheduler.topology import domains_large_enough
from streams.settings.section import parse_duration


def reserve(session: Session, reservations: Reservations, forecast: Forecast, ask: Ask) -> Reservation | None:
    """Make or renew the ask's reservation, if it may have one."""
    settings, job, columns = session.settings.reservation, ask.job, session.columns
    if session.policy.goes_last(job) or not _has_waited(session, ask):
        return None
    ahead, claimant = reservations.ahead_of(ask), reservations.claimant(ask)
    basis = (reservations.gains, session.cluster.now, *(each.row_set for each in ahead))
    if isinstance(claimant, Reservation) and claimant.basis == basis:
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
            rows=rows,
            row_set=frozenset(rows.tolist()),
            claims=prospect.claims,
            start=prospect.start,
            basis=basis,
        )
        reservations.set(reservation)
        return reservation
    return None


def collect_freed_room(session: Session, reservations: Reservations, forecast: Forecast) -> None:
    """Let jobs that span nodes choose before anyone's turn. They could otherwise wait for weeks."""
    reservations.gains += 1
    for each in [each for each in reservations.held if each.wide and each.ask.line]:
        if not reserve(session, reservations, forecast, each.ask):
            reservations.release(each.job)


def _has_waited(session: Session, ask: Ask) -> bool:
    after = session.settings.reservation.after
    due = 0 if after == "0" else ask.job.created + parse_duration(after)
    if due > session.cluster.now:
        session.timers.set(EVERYTHING, due)
    return due <= session.cluster.now
