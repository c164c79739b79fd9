"""`slotstream me`."""

from collections.abc import Iterator

import click

from streams.answers.explanations import (
    describe_amount,
    describe_budget_state,
    describe_budget_use,
    describe_count,
    describe_seconds,
)
from streams.answers.jobs import JobSummary
from streams.cli.options import Common, cluster_options, output_option, report_options
from streams.cli.render.output import note, print_chunks, print_document, print_rows, print_table
from streams.cli.sources import open_source
from streams.questions import billing
from streams.questions.base import Parameters
from streams.questions.me import Overview, UserParameters, me
from streams.terminal import printable

_JOB_HEADINGS = ("JOB", "STATE", "QUEUE", "GPUS", "GPU-HOURS", "AGE", "IN LINE", "REASON", "EXPECTED START")


@click.command("me")
@report_options
@cluster_options
@output_option
@click.option("--user", envvar="SLOTSTREAM_USER", help="By default your token's, else your Kubernetes name.")
@click.option(
    "--range", "span", default="month", metavar="RANGE", help="Of the spending; by default this month."
)
def command(
    common: Common, kubeconfig: str | None, context: str | None, output: str, user: str | None, span: str
) -> None:
    """Show your jobs, your places in line, what you have spent and what is left of your budgets."""
    with open_source(common) as source:
        if not (user := user or source.ask(billing.scope, Parameters()).user):
            # Only this needs the Kubernetes client.
            from streams.cli.commands._own_name import own_name

            user = own_name(kubeconfig, context)
        overview = source.ask(me, UserParameters(cluster=common.cluster, user=user, range=span))
    if output == "csv":
        print_rows(
            ({"topic": topic, "text": text} for topic, text in _with_jobs(overview)),
            ["topic", "text"],
            output,
        )
    elif output != "table":
        print_document(overview, output)
    else:
        print_chunks(f"{topic + ':':<8}{printable(text)}\n" for topic, text in _summary(overview))
        if overview.jobs:
            print_chunks(["\n"])
            print_table(_JOB_HEADINGS, map(_cells, overview.jobs), right=("GPUS", "AGE"))
        elif not overview.spent.gpu_hours:
            note(
                "If your jobs run under another name, give it with --user; `usage --by user` lists the names."
            )


def _summary(overview: Overview) -> Iterator[tuple[str, str]]:
    jobs, spent = overview.jobs, overview.spent
    running, held = sum(job.state == "running" for job in jobs), sum(job.allocated_gpus for job in jobs)
    yield "User", overview.user
    yield "Jobs", f"{running} running on {describe_count(held, 'GPU')}, {len(jobs) - running} waiting"
    text = f"{describe_amount(spent.gpu_hours)} GPU-hours"
    if spent.cost is not None:
        text += f" and {spent.cost:,.2f} {spent.currency}"
    text += " this month" if spent.range == "month" else f" in the range {spent.range}"
    if spent.cost is not None and spent.unpriced_gpu_hours:
        text += f"; {describe_amount(spent.unpriced_gpu_hours)} of the hours have no price"
    yield "Spent", text
    several = len({each.cluster for each in overview.budgets}) > 1
    for each in overview.budgets:
        left = (
            f"{each.left:,.2f} {each.currency}"
            if each.currency
            else f"{describe_amount(each.left)} GPU-hours"
        )
        owner = f"{each.owner} on {each.cluster}" if several else each.owner
        state = f"; {describe_budget_state(each)}" if each.spent else ""
        yield "Left", f"{left} until {each.renews}, as {owner} has used {describe_budget_use(each)}{state}"
    if not overview.budgets:
        yield "Left", "no budget has been charged"


def _with_jobs(overview: Overview) -> Iterator[tuple[str, str]]:
    yield from _summary(overview)
    for job in overview.jobs:
        cells = zip(_JOB_HEADINGS, _cells(job), strict=True)
        yield "Job", ", ".join(f"{heading.lower()} {cell}" for heading, cell in cells if cell is not None)


def _cells(job: JobSummary) -> tuple[object, ...]:
    wait = job.waiting
    return (
        f"{job.namespace}/{job.job}",
        job.state,
        job.queue,
        f"{describe_amount(job.allocated_gpus)}/{describe_amount(job.requested_gpus)}",
        job.gpu_hours,
        describe_seconds(job.age_seconds),
        f"{wait.place} of {wait.waiting_in_queue}" if wait and wait.place else None,
        wait and wait.reason,
        wait and wait.expected_start,
    )
