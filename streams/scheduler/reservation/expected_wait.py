"""How much longer a request will wait if no room is made for it."""

import numpy as np

from streams.model import TaskInfo
from streams.model.resource import GPUS
from streams.model.task import RELEASING
from streams.scheduler.framework.fit_cache import FitCache
from streams.scheduler.pending.request import PodSetRequest
from streams.scheduler.reservation.planner import ReservationPlanner, never_ends
from streams.timestamps import DAY


def waiting_since(request: PodSetRequest) -> int:
    return max(request.job.created, request.first_task.created)


def expected_wait(fits: FitCache, planner: ReservationPlanner, request: PodSetRequest) -> int:
    """Take every pod to run, and the request to wait, as long again as so far; but no longer than limits allow."""
    now = fits.cluster.now
    guess = max(now - waiting_since(request), _until_gpus_are_free(fits, request))
    plan = planner.first_start(request, [None] * len(request.groups), []) if planner.has_limits else None
    return guess if plan is None or plan.start is None else min(guess, plan.start - now)


def _until_gpus_are_free(fits: FitCache, request: PodSetRequest) -> int:
    table, (shape, count) = fits.table, request.groups[0]
    wanted, times = fits.demand(shape).least.get(GPUS), list[int]()
    table.sync()
    for row in np.flatnonzero(fits.large_enough(shape)).tolist() if wanted else ():
        ends = sorted(
            (_time_left(task, fits.cluster.now), task.resreq.get(GPUS))
            for task in table.node_at(row).tasks.values()
            if task.status is not RELEASING
        )
        free = table.future_idle.item(row, table.column(GPUS))
        for time, gpus in ((0, 0), *ends):
            slots, free = divmod(free + gpus, wanted) if free + gpus > 0 else (0, free + gpus)
            times += [time] * min(slots, count)
    return sorted(times)[count - 1] if len(times) >= count else 0


def _time_left(task: TaskInfo, now: int) -> int:
    guess = max(now - task.started, DAY if never_ends(task) else 0)
    return guess if task.deadline is None else min(guess, max(task.deadline - now, 0))
