"""`slotstream top job`."""

from typing import get_args

import click
import msgspec

from streams.answers.explanations import describe_amount, describe_roles, describe_seconds
from streams.answers.jobs import JobState, JobSummary
from streams.cli.empty_hints import why_empty
from streams.cli.options import Common, at_option, report_options, rows_output_option
from streams.cli.render.output import note, print_rows, print_table
from streams.cli.sources import open_source
from streams.questions import jobs as questions

_CSV_COLUMNS = (
    *("cluster", "namespace", "job", "jobUid", "kind", "user", "queue", "priority", "state", "phase"),
    *("roles", "pods", "boundPods", "requestedGpus", "allocatedGpus", "gpuHours", "preemptions"),
    *("submitted", "started", "finished", "holdsGpusAfterFinishing", "reason"),
)
_HEADINGS = (
    *("CLUSTER", "NAMESPACE", "NAME", "KIND", "ROLES", "USER", "QUEUE", "PHASE"),
    *("PODS", "GPUS", "GPU-HOURS", "AGE", "NOTE"),
)


@click.command("job")
@report_options
@rows_output_option
@click.argument("name", required=False)
@click.option("-n", "--namespace", help="Only this namespace.")
@click.option("--queue", help="Only this queue.")
@click.option("--user", help="Only this user.")
@click.option("--state", type=click.Choice(get_args(JobState)), help="Only this state.")
@click.option("--finished", type=click.IntRange(0, 10**6), metavar="N", help="Also the last N jobs to end.")
@at_option
def command(
    common: Common,
    output: str,
    name: str | None,
    namespace: str | None,
    queue: str | None,
    user: str | None,
    state: JobState | None,
    finished: int | None,
    at: str | None,
) -> None:
    """Jobs that run or wait. NAME is JOB or NAMESPACE/JOB, and shows finished runs too."""
    if name and "/" in name:
        namespace, _, name = name.partition("/")
    if finished is None:
        finished = 20 if name or state == "finished" else 0
    wanted = questions.JobListParameters(
        cluster=common.cluster,
        namespace=namespace,
        job=name,
        queue=queue,
        user=user,
        at=at,
        state=state,
        finished=finished,
    )
    with open_source(common) as source:
        jobs = source.ask(questions.jobs, wanted)
        if not jobs and output == "table":
            hint = "" if finished else " `--finished 20` adds the last ones to end."
            note(why_empty(source, common.cluster, f"No job matches.{hint}"))
            return
    if output == "table":
        _print_table(jobs)
        return
    rows = (
        msgspec.to_builtins(job) | (_flat_fields(job) if output in ("csv", "parquet") else {}) for job in jobs
    )
    print_rows(rows, _CSV_COLUMNS, output)


def _flat_fields(job: JobSummary) -> dict[str, str]:
    return {"roles": describe_roles(job), "reason": job.waiting.reason if job.waiting else ""}


def _print_table(jobs: list[JobSummary]) -> None:
    first = 0 if len({job.cluster for job in jobs}) > 1 else 1
    print_table(_HEADINGS[first:], (_cells(job)[first:] for job in jobs), right=("PODS", "GPUS", "AGE"))
    if idle := [job for job in jobs if job.holds_gpus_after_finishing]:
        held = describe_amount(sum(job.allocated_gpus for job in idle))
        note(f"GPUs held by training jobs that have finished: {held}. `slotstream job delete` frees them.")


def _cells(job: JobSummary) -> tuple[object, ...]:
    return (
        job.cluster,
        job.namespace,
        job.job,
        job.kind,
        describe_roles(job) or None,
        job.user,
        job.queue,
        job.phase,
        f"{job.bound_pods}/{job.pods}",
        f"{describe_amount(job.allocated_gpus)}/{describe_amount(job.requested_gpus)}",
        job.gpu_hours,
        describe_seconds(job.age_seconds),
        _remark(job),
    )


def _remark(job: JobSummary) -> str:
    if job.holds_gpus_after_finishing:
        return "finished but still holds GPUs"
    if job.waiting:
        return (
            f"{job.waiting.reason}, #{job.waiting.place} in line" if job.waiting.place else job.waiting.reason
        )
    return "preempted" if job.preemptions else ""
