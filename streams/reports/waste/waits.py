"""Splits one job's wait by cause."""

from collections import Counter

from streams.answers.jobs import JobSummary
from streams.engine.waste.causes import Cause, cause_of
from streams.timestamps import SECOND, parse_time
from streams.warehouse import Row, Warehouse
from streams.warehouse.queries.waste import wait_steps


def wait_by_cause(warehouse: Warehouse, job: JobSummary) -> dict[str, float]:
    """Return the seconds from a job's submission to its start, or to the time shown. The largest part is first."""
    start = parse_time(job.submitted)
    end = parse_time(job.started) if job.started else start + round(job.age_seconds * SECOND)
    if end <= start:
        return {}
    lasted, since = Counter[str](), start
    event: Row | None = None
    sample: Row | None = None
    for step in wait_steps(warehouse, job.cluster, job.job_uid, start, end):
        if step["time_ms"] > since:
            lasted[_cause(job, event, sample)] += step["time_ms"] - since
            since = step["time_ms"]
        event, sample = (event, step) if step["is_sample"] else (step, sample)
    lasted[_cause(job, event, sample)] += end - since
    return {str(cause): ms / SECOND for cause, ms in lasted.most_common()}


def _cause(job: JobSummary, event: Row | None, sample: Row | None) -> str:
    # In shadow mode the events say what we would have done, which is not why the job really waited.
    if event and (event["decides"] or (sample and sample["decides"])):
        cause = cause_of(event["reason"]) if event["reason"] else Cause.OTHER
        if cause is not Cause.BUSY or not job.requested_gpus:
            return cause
    if sample and sample["cause"]:
        return str(sample["cause"])
    return Cause.BUSY if sample and sample["complete"] and job.requested_gpus else Cause.OTHER
