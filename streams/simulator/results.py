"""What a simulation shows: waits, how full the fleet was, fairness and evictions."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streams.messages.base import Message
from streams.simulator.runner import JobRun, Run, Stint
from streams.simulator.traces import GPUS_PER_POD
from streams.timestamps import HOUR, SECOND

PLACEMENT_COLUMNS = ("row", "node", "gpus", "devices", "submitted", "started", "ended")
_CHART_POINTS = 48

Floats = NDArray[np.float64]


class Figures(Message, kw_only=True):
    """Null where the protocol or the workload gives no such figure."""

    jobs: int
    unplaced_jobs: int
    gpu_hours: float | None = None
    mean_wait_hours: float | None = None
    p99_wait_hours: float | None = None
    large_job_p99_wait_hours: float | None = None
    allocation_percent: float
    allocation_while_waiting_percent: float | None = None
    fairness: float | None = None
    evictions: int = 0
    span_hours: float | None = None
    allocation_curve: list[float]
    """Percent of the GPUs, in equal steps of time or of load."""
    waiting_curve: list[float] = []
    """Waiting pods, in the same steps."""


def timed_figures(run: Run, capacity: int) -> Figures:
    started = [each for each in run.jobs if each.started]
    stints = [each for job_run in started for each in _stints(job_run) if each[1].node]
    gpus = np.array([gpus for gpus, _ in stints])
    submitted, began, ended = (
        np.array([(each.submitted, each.started, each.ended) for _, each in stints], float).reshape(-1, 3).T
    )
    times = np.unique(np.concatenate(([run.start], submitted, began, ended)))
    held, waiting = _levels(times, began, ended, gpus), _levels(times, submitted, began, np.ones(len(gpus)))
    steps, span, contended = np.diff(times), float(times[-1] - times[0]), waiting > 0
    used = float(gpus @ (ended - began))
    waits = np.array([_wait(each) for each in started]) / HOUR
    large = waits[np.array([each.job.gpus > GPUS_PER_POD for each in started], bool)]
    return Figures(
        jobs=len(run.jobs),
        unplaced_jobs=len(run.jobs) - len(started),
        gpu_hours=used / HOUR,
        mean_wait_hours=float(waits.mean()) if len(waits) else None,
        p99_wait_hours=float(np.percentile(waits, 99)) if len(waits) else None,
        large_job_p99_wait_hours=float(np.percentile(large, 99)) if len(large) else None,
        allocation_percent=100 * used / (capacity * span) if span else 0,
        allocation_while_waiting_percent=(
            100 * float(np.average(held[contended], weights=steps[contended])) / capacity
            if contended.any()
            else None
        ),
        fairness=_fairness(started),
        evictions=sum(each.evictions for each in run.jobs),
        span_hours=span / HOUR,
        allocation_curve=_curve(times, 100 * held / capacity),
        waiting_curve=_curve(times, waiting),
    )


def packing_figures(run: Run, capacity: int, load: float) -> Figures:
    """As published: the mean over the offers after which the demand so far rounds to the load."""
    gpus = np.array([0, *(each.job.gpus for each in run.jobs)]) * 100 / capacity
    offered, held = np.cumsum(gpus), np.cumsum(gpus * [0, *(each.started for each in run.jobs)])
    at_load = held[np.abs(offered - load) < 0.5]
    loads = np.linspace(0, load, _CHART_POINTS + 1)[1:]
    return Figures(
        jobs=len(run.jobs),
        unplaced_jobs=sum(not each.started for each in run.jobs),
        allocation_percent=float(at_load.mean() if len(at_load) else held[-1]),
        allocation_curve=held[np.searchsorted(offered, loads, "right") - 1].round(2).tolist(),
    )


def placement_rows(run: Run, *, timed: bool) -> Iterator[tuple[Any, ...]]:
    def seconds(time: int | None) -> float | None:
        return None if time is None or not timed else _plain((time - run.start) / SECOND)

    for job_run in run.jobs:
        for gpus, stint in _stints(job_run):
            devices = "|".join(map(str, stint.devices))
            times = map(seconds, (stint.submitted, stint.started, stint.ended))
            yield job_run.job.row, stint.node, _plain(gpus), devices, *times


def _plain(value: float) -> float:
    return int(value) if value.is_integer() else value


def _stints(job_run: JobRun) -> Iterator[tuple[float, Stint]]:
    for request, stints in zip(job_run.job.requests, job_run.stints, strict=True):
        for stint in stints:
            yield float(request.gpus), stint


def _wait(job_run: JobRun) -> int:
    """Before its start, and again after each eviction."""
    return max(
        sum(stint.started - stint.submitted for stint in stints if stint.started is not None)
        for stints in job_run.stints
    )


def _levels(times: Floats, begins: Floats, ends: Floats, amounts: Floats) -> Floats:
    """The sum of the amounts between each two neighbouring times."""
    rises, falls = (np.bincount(np.searchsorted(times, each), amounts, len(times)) for each in (begins, ends))
    return np.cumsum(rises - falls, dtype=np.float64)[:-1]


def _curve(times: Floats, levels: Floats) -> list[float]:
    if len(times) < 2:
        return []
    edges = np.linspace(times[0], times[-1], _CHART_POINTS + 1)
    area = np.interp(edges, times, np.concatenate(([0], np.cumsum(levels * np.diff(times)))))
    means: list[float] = np.abs(np.diff(area) / np.diff(edges)).round(2).tolist()
    return means


def _fairness(started: list[JobRun]) -> float | None:
    """Jain's index of the part of its GPU time, held or waited for, that each user of each queue held."""
    held, wanted = defaultdict[tuple[str, str], float](float), defaultdict[tuple[str, str], float](float)
    for job_run in started:
        tenant = (job_run.job.queue, job_run.job.user)
        for gpus, stint in _stints(job_run):
            if stint.started is not None and stint.ended is not None:
                held[tenant] += gpus * (stint.ended - stint.started)
                wanted[tenant] += gpus * (stint.ended - stint.submitted)
    served = np.array([held[tenant] / total for tenant, total in wanted.items() if total])
    return float(served.sum() ** 2 / (len(served) * served @ served)) if served.any() else None
