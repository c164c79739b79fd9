"""Computes a simulation's result: waits, allocation, cost, fairness and evictions."""

from collections import defaultdict
from collections.abc import Iterator, Sequence, Set
from statistics import fmean
from typing import Any

import numpy as np
from msgspec.structs import asdict
from numpy.typing import NDArray

from streams.messages.base import Message
from streams.simulator.costs import FleetPrices
from streams.simulator.fleets import Fleet
from streams.simulator.runner import PodRun, Run, SimulatedJob
from streams.simulator.traces import GPUS_PER_POD
from streams.timestamps import HOUR, SECOND

PLACEMENT_COLUMNS = ("row", "node", "gpus", "devices", "submitted", "started", "ended")
_CHART_POINTS = 48

Floats = NDArray[np.float64]


class JobFigures(Message, kw_only=True):
    """What a set of jobs got. A field is None where the protocol or the workload does not give it."""

    jobs: int
    unplaced_jobs: int
    compared_jobs: int | None = None
    """Those that the figures below cover."""
    abandoned_jobs: int | None = None
    gpu_hours: float | None = None
    lost_gpu_hours: float | None = None
    cost: float | None = None
    mean_wait_hours: float | None = None
    recorded_mean_wait_hours: float | None = None
    p99_wait_hours: float | None = None
    large_job_p99_wait_hours: float | None = None
    fairness: float | None = None
    evictions: int = 0


class SimulationResult(JobFigures, kw_only=True):
    """The result of one run."""

    fleet_cost: float | None = None
    allocation_percent: float
    allocation_while_waiting_percent: float | None = None
    span_hours: float | None = None
    allocation_curve: list[float]
    """Percent of the GPUs, in equal steps of time or of load."""
    waiting_curve: list[float] = []
    """Waiting pods, in the same steps."""


def job_figures(run: Run, jobs: Sequence[SimulatedJob], rows: Set[int], prices: FleetPrices) -> JobFigures:
    """Sum up some of a run's jobs. Only those in `rows` count towards hours, waits and cost."""
    jobs = [each for each in jobs if not each.job.carried_over]
    compared, withheld = [each for each in jobs if each.job.row in rows], {job.row for job in run.withheld}
    held = [(float(request.gpus), pod_run) for each in compared for request, pod_run in each.held()]
    waits = np.array([_wait(each) for each in compared]) / HOUR
    large = waits[np.array([each.job.gpus > GPUS_PER_POD for each in compared], bool)]
    recorded = [each.job.recorded_wait for each in compared if each.job.recorded_wait is not None]
    return JobFigures(
        jobs=len(jobs),
        unplaced_jobs=sum(not each.settled and each.job.row not in withheld for each in jobs),
        compared_jobs=len(compared),
        abandoned_jobs=sum(each.gave_up is not None for each in compared),
        gpu_hours=sum(gpus * each.length for gpus, each in held) / HOUR,
        lost_gpu_hours=sum(gpus * each.lost for gpus, each in held) / HOUR,
        cost=prices.of_jobs(compared),
        mean_wait_hours=float(waits.mean()) if len(waits) else None,
        recorded_mean_wait_hours=fmean(recorded) / HOUR if 0 < len(recorded) == len(compared) else None,
        p99_wait_hours=float(np.percentile(waits, 99)) if len(waits) else None,
        large_job_p99_wait_hours=float(np.percentile(large, 99)) if len(large) else None,
        fairness=_fairness(compared),
        evictions=sum(each.evictions for each in compared),
    )


def timed_result(run: Run, fleet: Fleet, rows: Set[int], prices: FleetPrices) -> SimulationResult:
    pod_runs = [each for simulated in run.jobs for each in simulated.held()]
    gpus = np.array([float(request.gpus) for request, _ in pod_runs])
    submitted, began, ended = (
        np.array([(each.submitted, each.started, each.ended) for _, each in pod_runs], float).reshape(-1, 3).T
    )
    times = np.unique(np.concatenate(([run.start], submitted, began, ended)))
    held, waiting = _levels(times, began, ended, gpus), _levels(times, submitted, began, np.ones(len(gpus)))
    steps, span, contended = np.diff(times), float(times[-1] - times[0]), waiting > 0
    offered = sum(node.gpu_time(times[0], times[-1]) for node in fleet.nodes)
    percent = 100 * held * span / offered if offered else held
    return SimulationResult(
        **asdict(job_figures(run, run.jobs, rows, prices)),
        fleet_cost=prices.of_fleet(run.start, _end_of_trace(run)),
        allocation_percent=float(np.average(percent, weights=steps)) if span else 0,
        allocation_while_waiting_percent=(
            float(np.average(percent[contended], weights=steps[contended])) if contended.any() else None
        ),
        span_hours=span / HOUR,
        allocation_curve=_curve(times, np.minimum(percent, 100)),
        waiting_curve=_curve(times, waiting),
    )


def _end_of_trace(run: Run) -> int:
    """When the last job ends according to the trace alone, which is the same for every run."""
    return max(
        each.pod_runs[0][0].submitted
        + (0 if each.job.carried_over else each.job.recorded_wait or 0)
        + (max(each.job.durations) if each.job.gives_up_after is None else 0)
        for each in run.jobs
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
    if simulated.gave_up is not None:
        return simulated.gave_up - simulated.pod_runs[0][0].submitted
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
