"""Higher priority first, among jobs and among the pods of one job."""

from collections.abc import Mapping
from typing import Any

from streams.model import JobInfo, TaskInfo
from streams.scheduler.framework.hooks import ByKey, Hooks
from streams.scheduler.framework.session import Session, read_arguments
from streams.settings.section import Section


def plugin(session: Session, arguments: Mapping[str, Any]) -> Hooks:
    read_arguments(arguments, Section)
    return Hooks(
        job_order=ByKey[JobInfo](lambda job: -job.priority, keeps_arrival_order=True),
        task_order=ByKey[TaskInfo](lambda task: -task.priority),
    )
