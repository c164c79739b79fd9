"""`slotstream shadow`."""

import click
import msgspec

from streams.cli.empty_hints import why_empty
from streams.cli.options import Common, output_option, range_options, report_options
from streams.cli.render.output import note, print_rows
from streams.cli.sources import open_source
from streams.questions.waste import ShadowParameters, shadow

_REASONS_SHOWN = 3
_MEANINGS = {
    "sooner": "sooner: the GPUs, times how much earlier we would have started them. It is waiting spared, not money.",
    "held": "held: all that the pods ran. We would have started them later, by a time that cannot be known.",
    "evicted": "evicted: what the pods had run by then, which is lost unless they checkpoint.",
    "unbindable": "unbindable: all that the pods ran. Bind mode could not have started them.",
}


@click.group("shadow")
def command() -> None:
    """Judge shadow mode before you switch to bind mode."""


@command.command("report")
@range_options
@click.option("--by", type=click.Choice(["team", "job"]), default="team", help="A row for each of these.")
@output_option
@report_options
def report(
    common: Common, start: str | None, end: str | None, span: str | None, tz: str | None, by: str, output: str
) -> None:
    """Show the jobs that would have started sooner, been held or been evicted, and the pods that cannot be bound."""
    wanted = ShadowParameters(
        start=start, end=end, range=span, tz=tz, cluster=common.cluster, jobs=by == "job"
    )
    with open_source(common) as source:
        answer = source.ask(shadow, wanted)
        found = answer.jobs if wanted.jobs else answer.teams
        if not (found or answer.same_pods or answer.undecided_pods):
            note(why_empty(source, common.cluster, "Nothing was decided in shadow mode in this range."))
    columns = {"team": "TEAM", "verdict": "VERDICT"} | ({"job": "JOB"} if wanted.jobs else {"jobs": "JOBS"})
    columns |= {"pods": "PODS", "gpuHours": "GPU-HOURS"}
    if output != "table" or any(row.cost is not None for row in found):
        columns["cost"] = f"COST ({answer.currency})"
        if output != "table" or any(row.unpriced_gpu_hours for row in found):
            columns["unpricedGpuHours"] = "UNPRICED"
    rows = msgspec.to_builtins(found)
    if output in ("table", "csv"):
        for row in rows:
            row["reasons"] = "; ".join(row["reasons"][: _REASONS_SHOWN if output == "table" else None])
    if rows or output != "table":
        print_rows(rows, columns | {"reasons": "REASONS"}, output)
    if output == "table":
        for verdict in filter({row.verdict for row in found}.__contains__, _MEANINGS):
            note(_MEANINGS[verdict])
    if answer.same_pods or answer.undecided_pods:
        note(
            f"{answer.same_pods:,} pod(s) would have started when they did."
            f" {answer.undecided_pods:,} were bound before shadow mode had decided on them."
        )
