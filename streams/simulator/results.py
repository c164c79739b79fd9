"""Computes a simulation's result: waits, allocation, fairness and evictions."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streams.messages.base import Message
from streams.simulator.runner import PodRun, Run, SimulatedJob
from streams.simulator.traces import GPUS_PER_POD
from streams.timestamps import HOUR, SECOND

PLACEMENT_COLUMNS = ("row", "node", "gpus", "devices", "submitted", "started", "ended")
_CHART_POINTS = 48

Floats = NDArray[np.float64]


class SimulationResult(Message, kw_only=True):
    """The result of one run. A field is None where the protocol or the workload does not give it."""

    jobs: int
    unplaced_jobs: int
    gpu_hours: float | None = None
    lost_gpu_hours: float | None = None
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


def timed_result(run: Run, capacity: int) -> SimulationResult:
    started = [each for each in run.jobs if each.started]
    pod_runs = [each for simulated in started for each in _pod_runs(simulated) if each[1].node]
    gpus = np.array([gpus for gpus, _ in pod_runs])
    submitted, began, ended = (
        np.array([(each.submitted, each.started, each.ended) for _, each in pod_runs], float).reshape(-1, 3).T
    )
    times = np.unique(np.concatenate(([run.start], submitted, began, ended)))
    held, waiting = _levels(times, began, ended, gpus), _levels(times, submitted, began, np.ones(len(gpus)))
    steps, span, contended = np.diff(times), float(times[-1] - times[0]), waiting > 0
    used = float(gpus @ (ended - began))
    waits = np.array([_wait(each) for each in started]) / HOUR
    large = waits[np.array([each.job.gpus > GPUS_PER_POD for each in started], bool)]
    return SimulationResult(
        jobs=len(run.jobs),
        unplaced_jobs=len(run.jobs) - len(started),
        gpu_hours=used / HOUR,
        lost_gpu_hours=sum(gpus * each.lost for gpus, each in pod_runs) / HOUR,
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


def packing_result(run: Run, capacity: int, load: float) -> SimulationResult:
    """Compute a packing run's result.

    As in Weng et al., allocation is the mean over the offers at which the demand so far rounds to the load.
    """
    gpus = np.array([0, *(each.job.gpus for each in run.jobs)]) * 100 / capacity
    offered, held = np.cumsum(gpus), np.cumsum(gpus * [0, *(each.started for each in run.jobs)])
    at_load = held[np.abs(offered - load) < 0.5]
    loads = np.linspace(0, load, _CHART_POINTS + 1)[1:]
    return SimulationResult(
        jobs=len(run.jobs),
        unplaced_jobs=sum(not each.started for each in run.jobs),
        allocation_percent=float(at_load.mean() if len(at_load) else held[-1]),
        allocation_curve=held[np.searchsorted(offered, loads, "right") - 1].round(2).tolist(),
    )


def placement_rows(run: Run, *, timed: bool) -> Iterator[tuple[Any, ...]]:
    """Yield the rows of `--placements`, in the order of PLACEMENT_COLUMNS."""

    def seconds(time: int | None) -> float | None:
        return None if time is None or not timed else _plain((time - run.start) / SECOND)

    for simulated in run.jobs:
        for gpus, pod_run in _pod_runs(simulated):
            devices = "|".join(map(str, pod_run.devices))
            times = map(seconds, (pod_run.submitted, pod_run.started, pod_run.ended))
            yield simulated.job.row, pod_run.node, _plain(gpus), devices, *times


def _plain(value: float) -> float:
    return int(value) if value.is_integer() else value


def _pod_runs(simulated: SimulatedJob) -> Iterator[tuple[float, PodRun]]:
    for request, pod_runs in zip(simulated.job.requests, simulated.pod_runs, strict=True):
        for pod_run in pod_runs:
            yield float(request.gpus), pod_run


def _wait(simulated: SimulatedJob) -> int:
    """The longest total wait among a job's pods, before the start and after each eviction."""
    return max(
        sum(pod_run.started - pod_run.submitted for pod_run in pod_runs if pod_run.started is not None)
        for pod_runs in simulated.pod_runs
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


def _fairness(started: list[SimulatedJob]) -> float | None:
    """Jain's index over each queue's users, of GPU time held divided by GPU time held or waited for."""
    held, wanted = defaultdict[tuple[str, str], float](float), defaultdict[tuple[str, str], float](float)
    for simulated in started:
        tenant = (simulated.job.queue, simulated.job.user)
        for gpus, pod_run in _pod_runs(simulated):
            if pod_run.started is not None and pod_run.ended is not None:
                held[tenant] += gpus * (pod_run.ended - pod_run.started)
                wanted[tenant] += gpus * (pod_run.ended - pod_run.submitted)
    served = np.array([held[tenant] / total for tenant, total in wanted.items() if total])
    return float(served.sum() ** 2 / (len(served) * served @ served)) if served.any() else None
