"""Says what a reader must know before trusting a simulation's figures."""

from collections.abc import Iterator, Sequence, Set

from streams.simulator.comparison import Trial
from streams.simulator.fleets import Fleet
from streams.simulator.pods import decode_rules
from streams.simulator.runner import Run
from streams.simulator.workload import Job

_JOBS_NAMED = 5


def about_inputs(jobs: Sequence[Job], fleets: Sequence[Fleet], *, timed: bool) -> Iterator[str]:
    untimed = [job for job in jobs if not job.durations]
    if timed and 0 < len(untimed) < len(jobs):
        yield f"{name_jobs(untimed)} never ran in the trace, so they are left out."
    if late := [job for job in jobs if job.time_limit and max(job.durations, default=0) > job.time_limit]:
        yield f"{name_jobs(late)} ran past their time limit, which is raised to their duration."
    selecting = {
        text
        for text in {request.rules for job in jobs for request in job.requests}
        if (rules := decode_rules(text)).node_selector or rules.node_affinity
    }
    choosy = [job for job in jobs if any(each.models or each.rules in selecting for each in job.requests)]
    for fleet in fleets:
        if choosy and any(node.takes_anything for node in fleet.nodes):
            yield (
                f"{name_jobs(choosy)} want certain models or nodes. In {fleet.name}, nodes of no model take"
                " them all: name one as in 4x8:H100."
            )
    yield from dict.fromkeys(text for fleet in fleets for text in fleet.notes)


def about_unplaced(trial: Trial, run: Run, *, timed: bool) -> Iterator[str]:
    fleet, policy = trial.fleet.name, trial.policy
    if run.never_fit:
        yield f"{name_jobs(run.never_fit)} could never fit {fleet}, so they were not placed ({policy})."
    reported = {job.row for job in (*run.never_fit, *run.withheld)}
    stuck = [each.job for each in run.jobs if not each.settled and each.job.row not in reported]
    if timed and stuck:
        yield f"{name_jobs(stuck)} were left waiting on {fleet}: see the queues and budgets of {policy}."


def about_coverage(runs: Sequence[Run], rows: Set[int]) -> Iterator[str]:
    """Warn if the figures leave jobs out, and if those jobs took up room in some runs only."""
    jobs = [each.job for each in runs[0].jobs if not each.job.carried_over]
    missing = [job for job in jobs if job.row not in rows]
    if not missing:
        return
    total, part = (sum(job.gpus * max(job.durations) for job in each) for each in (jobs, missing))
    yield (
        f"WARNING: hours, waits and cost leave out {len(missing):,} of {len(jobs):,} jobs, with"
        f" {100 * part / (total or 1):.1f}% of the work"
        + (
            ", in every row, because some row could not run them."
            if len(runs) > 1
            else ", which could not run."
        )
    )
    left_out = {job.row for job in missing}
    if any(each.started and each.job.row in left_out for run in runs for each in run.jobs):
        yield "WARNING: some rows did run them, and so carried more load. The rows cannot be compared fairly."


def name_jobs(jobs: Sequence[Job]) -> str:
    rows = sorted({job.row for job in jobs})
    names = list(dict.fromkeys(job.name for job in jobs if job.name))
    listed = names or list(map(str, rows))
    shown = ", ".join(listed[:_JOBS_NAMED]) + (", ..." if len(listed) > _JOBS_NAMED else "")
    return f"{len(rows):,} job(s) ({'' if names else 'row '}{shown})"
