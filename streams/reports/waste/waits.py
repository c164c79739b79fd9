"""Splits one job's wait by cause."""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

from streams.answers.jobs import JobSummary
from streams.engine.waste.causes import Cause, cause_of
from streams.timestamps import LATEST, SECOND, parse_time
from streams.warehouse import Row, Warehouse
from streams.warehouse.queries.waste import wait_steps


def wait_by_cause(warehouse: Warehouse, job: JobSummary) -> dict[str, float]:
    """Return the seconds from a job's submission to its start, or to the time shown. The largest part is first."""
    start = parse_time(job.submitted)
    end = parse_time(job.started) if job.started else start + round(job.age_seconds * SECOND)
    lasted = Counter[str]()
    for first, last, cause in wait_spans(warehouse, job, [(start, end)] if end > start else []):
        lasted[cause] += last - first
    return {cause: ms / SECOND for cause, ms in lasted.most_common()}


def wait_spans(
    warehouse: Warehouse, job: JobSummary, waits: Sequence[tuple[int, int]]
) -> list[tuple[int, int, str]]:
    """Cut a job's waits, given in order, wherever their cause changes. Each piece has a start, an end and a cause."""
    if not waits:
        return []
    changes = [(0, _cause(job, None, None))]
    event: Row | None = None
    sample: Row | None = None
    for step in wait_steps(warehouse, job.cluster, job.job_uid, waits[0][0], waits[-1][1]):
        event, sample = (event, step) if step["is_sample"] else (step, sample)
        if changes[-1][0] == step["time_ms"]:
            changes.pop()
        cause = _cause(job, event, sample)
        if not changes or changes[-1][1] != cause:
            changes.append((step["time_ms"], cause))
    return [
        (max(since, start), min(until, end), str(cause))
        for start, end in waits
        for (since, cause), (until, _) in pairwise([*changes, (LATEST, "")])
        if since < end and until > start
    ]


def _cause(job: JobSummary, event: Row | None, sample: Row | None) -> str:
    # In shadow mode the events say what we would have done, which is not why the job really waited.
    if event and (event["decides"] or (sample and sample["decides"])):
        cause = cause_of(event["reason"]) if event["reason"] else Cause.OTHER
        if cause is not Cause.BUSY or not job.requested_gpus:
            return cause
    if sample and sample["cause"]:
        return str(sample["cause"])
    return Cause.BUSY if sample and sample["complete"] and job.requested_gpus else Cause.OTHER
