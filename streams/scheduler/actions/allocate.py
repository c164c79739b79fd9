"""Places an ask on free room, or else on room that terminating pods are releasing."""

import numpy as np

from streams.scheduler.framework.fit_cache import UNFIT
from streams.scheduler.placement.attempt import Attempt
from streams.scheduler.placement.topology import domains_with_room


def allocate(attempt: Attempt) -> bool:
    return place(attempt, future=False)


def pipeline(attempt: Attempt) -> bool:
    session = attempt.session
    session.columns.sync()
    return bool(session.columns.releasing_rows) and place(attempt, future=True)


def place(attempt: Attempt, *, future: bool) -> bool:
    session, ask = attempt.session, attempt.ask
    if ask.is_rigid:
        attempt.limit = session.policy.limit(ask.job, ask.charge(session), future=future)
        if attempt.limit or (ask.count > 1 and not _may_fit(attempt, future)):
            return False
    if not ask.job.topology:
        return attempt.place_all(future=future)
    session.columns.sync()
    room = session.columns.future_room if future else session.columns.room
    for attempt.allowed in domains_with_room(session, ask, room):
        if attempt.place_all(future=future):
            return True
    attempt.allowed = None
    return False


def _may_fit(attempt: Attempt, future: bool) -> bool:
    """Count slots first, to spare a gang that is too large its placing and undoing."""
    columns = attempt.session.columns
    for shape, members in attempt.ask.groups:
        fit = attempt.session.fits.of(shape)
        rows = fit.scores > UNFIT
        if future:
            rows[list(columns.releasing_rows)] = True
        room = columns.future_room if future else columns.room
        if np.count_nonzero(rows) < members and fit.demand.slots(room[rows]).sum() < members:
            return False
    return True
