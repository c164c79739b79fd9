"""Room that is kept for large jobs as it comes free, so that small ones cannot starve them."""

from dataclasses import dataclass

from streams.model import JobInfo
from streams.scheduler.columns import Ints


@dataclass(slots=True, eq=False)
class Reservation:
    job: JobInfo
    rows: Ints
    row_set: frozenset[int]
    claims: Ints
    """For each of `rows`, the amounts that the job will take there."""
    start: int | None
    """When the pods in its way will have reached their time limits, if they all have one."""


class Reservations:
    """In order of precedence: by priority, then by when they were first made."""

    def __init__(self) -> None:
        self.held: list[Reservation] = []
        self.freed_rows: set[int] = set()
        self.vacancy = False
        """These two tell the scheduler which blocked jobs to try again."""

    def of(self, job: JobInfo) -> Reservation | None:
        return next((each for each in self.held if each.job is job), None)

    def ahead_of(self, job: JobInfo) -> list[Reservation]:
        ahead = []
        for each in self.held:
            if each.job is job or each.job.priority < job.priority:
                break
            ahead.append(each)
        return ahead

    def set(self, reservation: Reservation, most: int) -> None:
        old, place = self.of(reservation.job), len(self.ahead_of(reservation.job))
        if old:
            self.held.remove(old)
            later = reservation.start is not None and (old.start is None or reservation.start > old.start)
            self.freed_rows |= old.row_set if later else old.row_set - reservation.row_set
        self.held.insert(place, reservation)
        for displaced in self.held[most:]:
            self.release(displaced.job)

    def release(self, job: JobInfo) -> None:
        reservation = self.of(job) if self.held else None
        if reservation:
            self.held.remove(reservation)
            self.freed_rows |= reservation.row_set
            self.vacancy = True
