"""Keeps nodes for a large job that cannot start, choosing anew as pods leave."""


from streams.scheduler.asks import Ask
from streams.scheduler.forecast import Forecast
from streams.scheduler.reservations import Reservation, Reservations
from streams.scheduler.session import EVERYTHING, Session
from streams.scheduler.topology import domains_large_enough
from streams.settings.section import parse_duration


def reserve(session: Session, reservations: Reservations, forecast: Forecast, ask: Ask) -> Reservation | None:
    """Make or renew the ask's reservation, if it may have one."""
    settings, job, columns = session.settings.reservation, ask.job, session.columns
    ahead = reservations.ahead_of(job)
    if len(ahead) >= settings.max_jobs:
        return None
    due = job.created + parse_duration(settings.after)
    if due > session.cluster.now and settings.after != "0":
        session.timers.set(EVERYTHING, due)
        return None
    free = columns.present.copy()
    for earlier in ahead:
        free[earlier.rows] = False
    for domain in domains_large_enough(session, ask):
        prospect = forecast.prospect(ask, free if domain is None else free & domain)
        if prospect is None:
            continue
        rows = prospect.rows
        if ahead and len(rows) + sum(len(each.rows) for each in ahead) > settings.max_share * len(
            columns.row_of
        ):
            return None
        reservation = Reservation(job, rows, frozenset(rows.tolist()), prospect.claims, prospect.start)
        reservations.set(reservation, settings.max_jobs)
        return reservation
    return None
