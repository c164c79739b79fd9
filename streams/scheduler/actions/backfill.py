"""Lets a job use reserved room when its time limit shows that it will be gone in time."""

from streams.model import TaskInfo
from streams.scheduler.actions.allocate import allocate
from streams.scheduler.framework.fit_cache import FitCache
from streams.scheduler.framework.wakeups import Wakeups
from streams.scheduler.placement.attempt import Attempt
from streams.scheduler.reservation.planner import went_ahead
from streams.scheduler.reservation.reservations import Reservation


def backfill(attempt: Attempt, wakeups: Wakeups) -> bool:
    limit, respected = attempt.request.time_limit, attempt.reservations
    if limit is None:
        return False
    end = attempt.fits.cluster.now + limit
    attempt.reservations = [each for each in respected if each.start is None or end > each.start]
    if len(attempt.reservations) < len(respected) and allocate(attempt):
        for each in respected:
            wakeups.requeue_at(each.job.key, end + 1)
        return True
    attempt.reservations = respected
    return False


def overrunning(fits: FitCache, wakeups: Wakeups, reservation: Reservation) -> list[TaskInfo]:
    """Return the pods that went ahead of the reserving job onto its nodes, and are past their limit."""
    job, late = reservation.job, []
    for row in reservation.rows.tolist():
        node = fits.table.nodes[row]
        for task in node.tasks.values() if node else ():
            deadline = task.deadline
            if deadline is None or not went_ahead(fits.cluster, task, job) or task.job == job.key:
                continue
            if deadline < fits.cluster.now:
                late.append(task)
            else:
                wakeups.requeue_at(job.key, deadline + 1)
    return late
