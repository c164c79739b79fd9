"""A training job as the history has it, and links to its logs."""

from typing import Annotated

from msgspec import Meta

from streams.messages.base import Message
from streams.questions.base import InCluster, Parameters, Question
from streams.settings.training import LinkSettings
from streams.training.history import JobHistory
from streams.training.logs.links import LogLinks


class LogParameters(Parameters, kw_only=True):
    cluster: str
    job_uid: str


class JobName(InCluster, kw_only=True):
    job: Annotated[str, Meta(description="NAMESPACE/JOB")]
    created: Annotated[str, Meta(description="RFC 3339. By default, the last job of that name")] | None = None


class StoredJob(Message, kw_only=True):
    history: JobHistory | None = None
    """Null if no such job is stored."""
    cost: float | None = None
    currency: str | None = None
    unpriced_gpu_hours: float | None = None
    links: LinkSettings = LinkSettings()
    """What the links to its logs are made from."""


stored_job = Question("logs", "/api/v1/job", JobName, StoredJob)
logs = Question("logs", "/api/v1/logs", LogParameters, LogLinks)
