"""All or nothing: a job starts only with its minimum of members, and of each role."""

from collections.abc import Mapping
from typing import Any

from streams.model import JobInfo
from streams.model.task import PENDING, PIPELINED
from streams.scheduler.framework.hooks import ByKey, Hooks, ValidateResult, Vote
from streams.scheduler.framework.reasons import Reason
from streams.scheduler.framework.session import Session, read_arguments
from streams.settings.section import Section


def plugin(session: Session, arguments: Mapping[str, Any]) -> Hooks:
    read_arguments(arguments, Section)
    return Hooks(
        job_order=ByKey(_wants_only_surplus, keeps_arrival_order=True),
        job_valid=_has_enough_pods,
        job_ready=JobInfo.ready,
        job_pipelined=lambda job: Vote.ABSTAIN if job.pipelined() else Vote.REJECT,
        job_starving=lambda job: not _wants_only_surplus(job),
    )


def _wants_only_surplus(job: JobInfo) -> bool:
    """The pods of a job that is no gang, such as a Deployment, each count in their own right."""
    return job.min_available > 1 and job.pipelined()


def _has_enough_pods(job: JobInfo) -> ValidateResult | None:
    if job.min_available == 1 and not job.min_by_role:
        return None
    valid = job.valid_task_num()
    if valid < job.min_available:
        message = f"Not enough valid tasks for gang-scheduling, valid: {valid}, min: {job.min_available}"
        return ValidateResult(False, Reason.NOT_ENOUGH_TASKS, message)
    for role, margin in job.role_margins(PENDING, PIPELINED).items():
        if margin < 0:
            minimum = job.min_by_role[role]
            message = f"Not enough pods of the role {role}, valid: {minimum + margin}, min: {minimum}"
            return ValidateResult(False, Reason.NOT_ENOUGH_PODS_OF_TASK, message)
    return None
