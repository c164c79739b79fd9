"""Places a whole request, in one confinement after another."""

import numpy as np

from streams.scheduler.framework.fit_cache import UNFIT
from streams.scheduler.placement.attempt import Attempt
from streams.scheduler.placement.bounds import may_fit
from streams.scheduler.placement.confinement import ANYWHERE, confinements
from streams.scheduler.placement.topology import domains_with_room


def place(attempt: Attempt, *, future: bool) -> bool:
    """Place the request on free room, or in `future` on room that is being released too."""
    fits, request = attempt.fits, attempt.request
    attempt.limit = fits.policy.limit(request.job, request.charge(fits), future=future)
    if attempt.limit:
        return False
    if not (request.is_gang or request.job.topology):
        return attempt.place_all(future=future)
    fits.table.sync()
    room, limit = fits.table.future_idle if future else fits.table.idle, None
    for attempt.confinement in confinements(fits, request, domains_with_room(fits, request, room)):
        if _has_nodes_to_spare(attempt) or may_fit(fits, request, attempt.confinement, room):
            if attempt.place_all(future=future):
                return True
            limit = limit or attempt.limit
            fits.table.sync()
    attempt.confinement, attempt.limit = ANYWHERE, limit
    return False


def _has_nodes_to_spare(attempt: Attempt) -> bool:
    """Whether each pod could have a node to itself, which is quicker to see than to count slots."""
    fits, request = attempt.fits, attempt.request
    return (
        attempt.confinement.domain is None
        and not attempt.confinement.models
        and not any(kind.apart_by for kind in request.kinds.values())
        and all(
            np.count_nonzero(fits.of(shape).scores > UNFIT) >= request.count for shape, _ in request.groups
        )
    )
