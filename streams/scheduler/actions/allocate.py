"""Places a request on free room, or else on room that terminating pods are releasing."""

from streams.scheduler.placement.attempt import Attempt
from streams.scheduler.placement.place import place


def allocate(attempt: Attempt) -> bool:
    return place(attempt, future=False)


def pipeline(attempt: Attempt) -> bool:
    table = attempt.fits.table
    table.sync()
    return bool(table.releasing_rows) and place(attempt, future=True)
