"""`slotstream simulate`."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence, Set
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

import click
import msgspec

from streams.billing.tariff import Tariff
from streams.cli.options import Common, common_options, output_option
from streams.cli.render.output import note, progress
from streams.cli.render.simulation import print_results
from streams.csvtext import csv_chunks
from streams.errors import InvalidInputError
from streams.pipeline.driver import check_policy
from streams.settings.billing import BillingRules
from streams.settings.section import parse_duration
from streams.simulator.caveats import about_coverage, about_inputs, about_unplaced
from streams.simulator.comparison import Trial, common_rows, packing_trials, run_trials, timed_trials
from streams.simulator.costs import FleetPrices
from streams.simulator.csv_input import column_name
from streams.simulator.fleets import HISTORY, Node, names_history, read_fleet
from streams.simulator.policies import (
    POLICIES,
    dropped_terms,
    read_policy,
    with_recorded_queues,
    without_eviction,
)
from streams.simulator.results import (
    PLACEMENT_COLUMNS,
    job_figures,
    packing_result,
    placement_rows,
    timed_result,
)
from streams.simulator.runner import Run, SimulatedJob
from streams.simulator.traces import read_trace
from streams.simulator.workload import Job, Workload
from streams.timestamps import LATEST, SECOND


class _Inputs(NamedTuple):
    workload: Workload
    recorded_nodes: Sequence[Node]
    tariff: Tariff


@click.command("simulate")
@click.option(
    "--trace",
    required=True,
    metavar="FILE|history",
    help="A job list, sacct's output, or this cluster's past.",
)
@click.option("--column", multiple=True, metavar="THEIRS=OURS", help="Rename a column of the job list.")
@click.option(
    "--nodes",
    required=True,
    multiple=True,
    metavar="FLEET",
    help="A file, 80x8, 4x8:H100+8x8:A100, history or history+2x8:H100; may be repeated.",
)
@click.option(
    "--policy", multiple=True, metavar="P", help=f"{', '.join(POLICIES)} or a file; may be repeated."
)
@click.option("--protocol", type=click.Choice(["timed", "packing"]), default="timed", help="Default: timed.")
@click.option("--seed", type=int, default=42, help="For packing: the order of the pods.")
@click.option(
    "--load", type=click.IntRange(1, 1000), default=130, help="For packing: percent of the GPUs asked for."
)
@click.option("--no-eviction", is_flag=True, help="Neither preempt nor reclaim.")
@click.option("--checkpoint-every", metavar="D", help="An evicted pod loses the work since its last one.")
@click.option("--lose-progress", is_flag=True, help="An evicted pod starts over instead of resuming.")
@click.option("--from", "start", metavar="WHEN", help="For history: the first day, as in `usage`.")
@click.option("--to", "end", metavar="WHEN", help="For history: the last day.")
@click.option("--by", type=click.Choice(["queue", "user"]), help="Give the figures for each.")
@click.option("--placements", type=Path, metavar="OUT", help="Write where and when each pod ran, as CSV.")
@output_option
@common_options
def command(
    common: Common,
    trace: str,
    column: tuple[str, ...],
    nodes: tuple[str, ...],
    policy: tuple[str, ...],
    protocol: str,
    seed: int,
    load: int,
    no_eviction: bool,
    checkpoint_every: str | None,
    lose_progress: bool,
    start: str | None,
    end: str | None,
    by: str | None,
    placements: Path | None,
    output: str,
) -> None:
    """Run a workload through the real engine on a virtual clock, to compare policies or fleets."""
    interval = _checkpoint_interval(checkpoint_every, lose_progress=lose_progress)
    timed, now = protocol == "timed", round(time.time() * SECOND)
    if by and not timed:
        raise InvalidInputError("--by applies only to --protocol timed")
    policies = {name: read_policy(name, common.settings) for name in policy or ("default",)}
    workload, recorded, tariff = _read_inputs(
        common, trace, _renames(column), nodes, (start, end), interval, now
    )
    fleets = [read_fleet(each, recorded) for each in dict.fromkeys(nodes)]
    notes = [*workload.notes, *about_inputs(workload.jobs, fleets, timed=timed)]
    for name, settings in policies.items():
        if dropped := ", ".join(dropped_terms(settings, workload.queues)):
            notes.append(f"{name} defines some recorded queues anew, without {dropped}.")
        settings = with_recorded_queues(settings, workload.queues)
        policies[name] = without_eviction(settings) if no_eviction else settings
        check_policy(settings)
    if placements:
        _check_destination(placements, (trace, *nodes, *policies))
    for text in notes:
        note(text)

    if timed:
        trials = timed_trials(workload, fleets, policies, interval)
    else:
        trials = packing_trials(workload.jobs, [fleet.latest() for fleet in fleets], policies, load, seed)
    with progress("Simulating", sum(trial.jobs for trial in trials)) as advance:
        runs = list(run_trials(trials, advance))

    rows = common_rows(runs)
    cluster = common.cluster or (recorded[0].place["cluster"] if recorded else "")
    results, parts = [], []
    for trial, run in zip(trials, runs, strict=True):
        for text in about_unplaced(trial, run, timed=timed):
            note(text)
        fleet, prices = trial.fleet, FleetPrices(trial.fleet, tariff, now, cluster)
        if timed and tariff.rules.prices and prices.unpriced:
            note(
                f"No price matches {len(prices.unpriced):,} node(s) of {fleet.name}, such as {prices.unpriced[0].name}."
            )
        which = {
            "policy": trial.policy,
            "nodes": fleet.name,
            "gpus": fleet.gpus,
            "currency": tariff.rules.currency,
        }
        result = timed_result(run, fleet, rows, prices) if timed else packing_result(run, fleet.gpus, load)
        results.append(which | msgspec.to_builtins(result))
        parts += [which | each for each in _split(run, by, rows, prices)] if by else []
    if placements:
        untimed = [job for job in workload.jobs if timed and not job.durations]
        _write_placements(placements, trials, runs, untimed, timed=timed)
    warnings = list(about_coverage(runs, rows)) if timed else []
    print_results(results, parts, by, warnings, None if timed else load, output)


def _split(run: Run, by: str, rows: Set[int], prices: FleetPrices) -> Iterator[dict[str, Any]]:
    groups: defaultdict[str, list[SimulatedJob]] = defaultdict(list)
    for each in run.jobs:
        if not each.job.carried_over:
            groups[getattr(each.job, by)].append(each)
    for name in sorted(groups):
        yield {by: name} | msgspec.to_builtins(job_figures(run, groups[name], rows, prices))


def _renames(columns: Sequence[str]) -> dict[str, str]:
    renames: dict[str, str] = {}
    for text in columns:
        theirs, _, ours = map(column_name, text.rpartition("="))
        if not (theirs and ours):
            raise InvalidInputError(f"--column {text[:80]!r}: write THEIRS=OURS, as in num_gpus=gpus")
        if renames.setdefault(theirs, ours) != ours:
            raise InvalidInputError(f"--column: {theirs[:80]} is given two names")
    return renames


def _checkpoint_interval(text: str | None, *, lose_progress: bool) -> int:
    if text is None:
        return LATEST if lose_progress else 0
    if lose_progress:
        raise InvalidInputError(
            "--lose-progress means that there are no checkpoints: drop --checkpoint-every"
        )
    try:
        return parse_duration(text)
    except InvalidInputError as error:
        raise InvalidInputError(f"--checkpoint-every: {error}") from None


def _read_inputs(
    common: Common,
    trace: str,
    renames: dict[str, str],
    nodes: Sequence[str],
    days: tuple[str | None, str | None],
    checkpoint_every: int,
    now: int,
) -> _Inputs:
    """Read the workload. The history is opened, for its nodes and prices too, only if something names it."""
    if trace == HISTORY and renames:
        raise InvalidInputError("--column applies only to a file")
    if trace != HISTORY and any(days):
        raise InvalidInputError("--from and --to apply only to --trace history")
    workload = None if trace == HISTORY else read_trace(Path(trace), renames)
    if workload and not any(map(names_history, nodes)):
        return _Inputs(workload, (), Tariff(common.settings.billing.over(BillingRules())))
    from streams.answers.ranges import parse_span
    from streams.simulator.history import recorded_workload
    from streams.simulator.recorded_fleet import recorded_nodes
    from streams.warehouse import open_warehouse
    from streams.warehouse.billing_rules import find_tariff

    since = parse_span(days[0], ZoneInfo("UTC"), now)[0] if days[0] else 0
    until = parse_span(days[1], ZoneInfo("UTC"), now)[1] if days[1] else LATEST
    with open_warehouse(common.data_folder, common.clickhouse, common.settings) as warehouse:
        if workload:
            # A file has times of its own, at which the nodes' changes would mean nothing.
            recorded = [
                replace(node, changes=()) for node in recorded_nodes(warehouse, common.cluster, LATEST)
            ]
        else:
            workload = recorded_workload(warehouse, common.cluster, since, until, checkpoint_every)
            recorded = recorded_nodes(warehouse, common.cluster, since)
        return _Inputs(workload, recorded, find_tariff(warehouse, common.settings.billing))


def _check_destination(path: Path, inputs: Sequence[str]) -> None:
    """Check that the placements file can be written, before a run that may take minutes."""
    if path.exists() and any(Path(each).exists() and path.samefile(each) for each in inputs):
        raise InvalidInputError(f"--placements {path} would overwrite an input: choose another file")
    try:
        path.open("a").close()
    except OSError as error:
        raise InvalidInputError(f"cannot write {path}: {error.strerror}") from None


def _write_placements(
    path: Path, trials: Sequence[Trial], runs: Sequence[Run], untimed: Sequence[Job], *, timed: bool
) -> None:
    several = len(runs) > 1
    left_out = [(job.row, "", job.gpus, "", None, None, None) for job in untimed]
    rows = (
        (*row, *((trial.policy, trial.fleet.name) if several else ()))
        for trial, run in zip(trials, runs, strict=True)
        for row in (*placement_rows(run, timed=timed), *left_out)
    )
    with path.open("w", encoding="utf-8", newline="") as file:
        file.writelines(csv_chunks((*PLACEMENT_COLUMNS, *(("policy", "nodes") if several else ())), rows))
