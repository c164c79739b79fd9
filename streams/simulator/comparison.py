"""Runs one workload on several fleets and under several policies, so that the results can be compared."""

import multiprocessing
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import product

from streams.pipeline.gc_tuning import relax_garbage_collection
from streams.settings import Settings
from streams.simulator.fleets import Fleet
from streams.simulator.runner import Advance, Run, draw_offers, never_fitting, run_packing, run_timed
from streams.simulator.workload import Job, Workload

# Below this, a run takes less time than a new process does to start.
_JOBS_WORTH_A_PROCESS = 1000

Task = Callable[[Advance], Run]


@dataclass(slots=True)
class Trial:
    policy: str
    fleet: Fleet
    task: Task
    jobs: int
    """How many its task submits."""


def timed_trials(
    workload: Workload, fleets: Sequence[Fleet], policies: Mapping[str, Settings], checkpoint_every: int
) -> list[Trial]:
    """Plan a run for each fleet and policy. A job that could never fit one fleet is kept from all."""
    jobs, gpus = workload.jobs, next(iter(policies.values())).gpus
    withheld = (
        {each for fleet in fleets for each in never_fitting(jobs, fleet, gpus)} if len(fleets) > 1 else set()
    )
    run = partial(
        run_timed,
        jobs,
        checkpoint_every=checkpoint_every,
        eviction_delay=workload.eviction_delay,
        withheld=withheld,
    )
    count = sum(bool(job.durations) for job in jobs)
    return [
        Trial(name, fleet, partial(run, fleet, settings), count)
        for fleet, (name, settings) in product(fleets, policies.items())
    ]


def packing_trials(
    jobs: Sequence[Job], fleets: Sequence[Fleet], policies: Mapping[str, Settings], load: int, seed: int
) -> list[Trial]:
    return [
        Trial(name, fleet, partial(run_packing, offers, fleet, settings), len(offers))
        for fleet in fleets
        for offers in [draw_offers(jobs, fleet.gpus, load, seed)]
        for name, settings in policies.items()
    ]


def run_trials(trials: Sequence[Trial], advance: Advance) -> Iterator[Run]:
    """Yield the runs in order. Long ones get a process each, as far as there are cores."""
    relax_garbage_collection()
    workers = min(len(trials), os.cpu_count() or 1)
    if workers == 1 or max(trial.jobs for trial in trials) < _JOBS_WORTH_A_PROCESS:
        yield from (trial.task(advance) for trial in trials)
        return
    # A fork would copy the threads' locks of an embedded ClickHouse.
    with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), relax_garbage_collection) as pool:
        for trial, run in zip(trials, pool.map(_run_quietly, [trial.task for trial in trials]), strict=True):
            advance(trial.jobs)
            yield run


def _run_quietly(task: Task) -> Run:
    return task(lambda _: None)


def common_rows(runs: Sequence[Run]) -> set[int]:
    """The jobs that every run saw through. Only figures over these can be compared."""
    return set.intersection(
        *({each.job.row for each in run.jobs if each.settled and not each.job.carried_over} for run in runs)
    )
