"""`slotstream simulate`."""

import time
from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

import click
import msgspec

from streams.cli.options import Common, common_options, output_option
from streams.cli.render.output import note, print_rows, progress
from streams.cli.render.simulation import CSV_COLUMNS, print_comparison
from streams.csvtext import csv_chunks
from streams.errors import InvalidInputError
from streams.pipeline.driver import check_policy
from streams.pipeline.gc_tuning import relax_garbage_collection
from streams.settings.section import parse_duration
from streams.simulator.fleets import Fleet, read_fleet
from streams.simulator.policies import POLICIES, read_policy, without_eviction
from streams.simulator.results import PLACEMENT_COLUMNS, packing_result, placement_rows, timed_result
from streams.simulator.runner import Run, draw_offers, run_packing, run_timed
from streams.simulator.traces import read_trace
from streams.simulator.workload import Job, Workload
from streams.timestamps import LATEST, SECOND

_HISTORY = "history"
_ROWS_NAMED = 5


@click.command("simulate")
@click.option(
    "--trace", required=True, metavar="FILE|history", help="A CSV file, or this cluster's own past."
)
@click.option(
    "--nodes", required=True, multiple=True, metavar="FILE|COUNTxGPUS|history", help="May be repeated."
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
@click.option("--placements", type=Path, metavar="OUT", help="Write where and when each pod ran, as CSV.")
@output_option
@common_options
def command(
    common: Common,
    trace: str,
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
    placements: Path | None,
    output: str,
) -> None:
    """Run a workload through the real engine on a virtual clock, to compare policies or fleets."""
    interval = _checkpoint_interval(checkpoint_every, lose_progress=lose_progress)
    policies = {name: read_policy(name, common.settings) for name in policy or ("default",)}
    for settings in policies.values():
        check_policy(settings)
    fleets = [_fleet(common, each) for each in dict.fromkeys(nodes)]
    workload, timed = _workload(common, trace, start, end), protocol == "timed"
    if placements:
        _check_destination(placements, (trace, *nodes, *policies))
    untimed = [job for job in workload.jobs if not job.durations] if timed else []
    if untimed and len(untimed) < len(workload.jobs):
        workload.notes.append(f"{_name_rows(untimed)} never ran in the trace, so they are left out.")
    for text in workload.notes:
        note(text)
    relax_garbage_collection()
    results: list[dict[str, Any]] = []
    pods: list[Sequence[Any]] = []
    for fleet, (name, settings) in product(fleets, policies.items()):
        jobs = workload.jobs if timed else draw_offers(workload.jobs, fleet.gpus, load, seed)
        with progress(f"{name} on {fleet.name}", len(jobs) - len(untimed)) as advance:
            if timed:
                settings = without_eviction(settings) if no_eviction else settings
                run = run_timed(jobs, fleet, settings, advance, checkpoint_every=interval)
            else:
                run = run_packing(jobs, fleet, settings, advance)
        _note_unplaced(run, name, fleet, timed=timed)
        result = timed_result(run, fleet.gpus) if timed else packing_result(run, fleet.gpus, load)
        results.append(
            {"policy": name, "nodes": fleet.name, "gpus": fleet.gpus} | msgspec.to_builtins(result)
        )
        if placements:
            left_out = [(job.row, "", job.gpus, "", None, None, None) for job in untimed]
            which = (name, fleet.name) if len(fleets) * len(policies) > 1 else ()
            pods += [(*row, *which) for row in (*placement_rows(run, timed=timed), *left_out)]
    if placements:
        with placements.open("w", encoding="utf-8", newline="") as file:
            extra = ("policy", "nodes") if len(results) > 1 else ()
            file.writelines(csv_chunks((*PLACEMENT_COLUMNS, *extra), pods))
    if output == "table":
        print_comparison(results, None if timed else load)
    else:
        print_rows(results, CSV_COLUMNS, output)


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


def _workload(common: Common, trace: str, start: str | None, end: str | None) -> Workload:
    if trace != _HISTORY:
        if start or end:
            raise InvalidInputError("--from and --to apply only to --trace history")
        return read_trace(Path(trace))
    from streams.reports.ranges import parse_span
    from streams.simulator.history import recorded_workload
    from streams.warehouse import open_warehouse

    now, zone = round(time.time() * SECOND), ZoneInfo("UTC")
    since, until = (
        parse_span(start, zone, now)[0] if start else 0,
        parse_span(end, zone, now)[1] if end else LATEST,
    )
    with open_warehouse(common.data_folder, common.clickhouse, common.settings) as warehouse:
        return recorded_workload(warehouse, common.cluster, since, until)


def _fleet(common: Common, text: str) -> Fleet:
    if text != _HISTORY:
        return read_fleet(text)
    from streams.simulator.history import recorded_nodes
    from streams.warehouse import open_warehouse

    with open_warehouse(common.data_folder, common.clickhouse, common.settings) as warehouse:
        return Fleet(text, recorded_nodes(warehouse, common.cluster))


def _check_destination(path: Path, inputs: Sequence[str]) -> None:
    """Check that the placements file can be written, before a run that may take minutes."""
    if path.exists() and any(Path(each).exists() and path.samefile(each) for each in inputs):
        raise InvalidInputError(f"--placements {path} would overwrite an input: choose another file")
    try:
        path.open("a").close()
    except OSError as error:
        raise InvalidInputError(f"cannot write {path}: {error.strerror}") from None


def _note_unplaced(run: Run, policy: str, fleet: Fleet, *, timed: bool) -> None:
    if run.never_fit:
        note(f"{_name_rows(run.never_fit)} could never fit {fleet.name}, so they were not placed ({policy}).")
    reported = {job.row for job in run.never_fit}
    stuck = [each.job for each in run.jobs if not each.started and each.job.row not in reported]
    if timed and stuck:
        note(f"{_name_rows(stuck)} never started on {fleet.name}: see the queues and budgets of {policy}.")


def _name_rows(jobs: Sequence[Job]) -> str:
    rows = sorted({job.row for job in jobs})
    named = ", ".join(map(str, rows[:_ROWS_NAMED])) + (", ..." if len(rows) > _ROWS_NAMED else "")
    return f"{len(rows):,} job(s) (row {named})"
