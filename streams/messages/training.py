"""A training job as events and the history describe it."""

from enum import StrEnum

from streams.messages.base import FormatVersion, Message


class JobPhase(StrEnum):
    """Of several true conditions, the one listed first here is the phase."""

    FAILED = "Failed"
    SUCCEEDED = "Succeeded"
    SUSPENDED = "Suspended"
    RESTARTING = "Restarting"
    RUNNING = "Running"
    CREATED = "Created"

    @property
    def finished(self) -> bool:
        return self in (JobPhase.FAILED, JobPhase.SUCCEEDED)


class RoleSummary(Message):
    role: str
    replicas: int
    gpus: float
    """For each replica."""
    container: str
    """The container whose log is shown."""


class TrainingSummary(Message, kw_only=True):
    v: FormatVersion = 1
    kind: str
    phase: JobPhase
    reason: str = ""
    finished: bool = False
    created: str | None = None
    completed: str | None = None
    roles: list[RoleSummary] = []
    gpus: float = 0
    launcher_is_job: bool = False
    """As in MPIJob v2beta1, where the launcher pod's name cannot be known beforehand."""
    logs: str = ""
    """The job's own link templates, as its annotation has them."""
