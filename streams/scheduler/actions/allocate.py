"""Places a request on free room, or else on room that terminating pods are releasing."""

import numpy as np

from streams.scheduler.framework.fit_cache import UNFIT
from streams.scheduler.placement.attempt import Attempt
from streams.scheduler.placement.topology import domains_with_room


def allocate(attempt: Attempt) -> bool:
    return place(attempt, future=False)


def pipeline(attempt: Attempt) -> bool:
    fits = attempt.fits
    fits.table.sync()
    return bool(fits.table.releasing_rows) and place(attempt, future=True)


def place(attempt: Attempt, *, future: bool) -> bool:
    fits, request = attempt.fits, attempt.request
    if request.is_rigid:
        attempt.limit = fits.policy.limit(request.job, request.charge(fits), future=future)
        if attempt.limit or (request.count > 1 and not _may_fit(attempt, future)):
            return False
    if not request.job.topology:
        return attempt.place_all(future=future)
    fits.table.sync()
    room = fits.table.future_idle if future else fits.table.idle
    for attempt.allowed in domains_with_room(fits, request, room):
        if attempt.place_all(future=future):
            return True
    attempt.allowed = None
    return False


def _may_fit(attempt: Attempt, future: bool) -> bool:
    """Count slots first, to spare a gang that is too large its placing and undoing."""
    table = attempt.fits.table
    for shape, members in attempt.request.groups:
        fit = attempt.fits.of(shape)
        rows = fit.scores > UNFIT
        if future:
            rows[list(table.releasing_rows)] = True
        room = table.future_idle if future else table.idle
        if np.count_nonzero(rows) < members and fit.demand.slots(room[rows]).sum() < members:
            return False
    return True
