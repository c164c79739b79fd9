"""A job as the reports show it."""

from typing import Literal

from streams.answers.interventions import Intervention
from streams.errors import InvalidInputError
from streams.messages.base import Message, Mode
from streams.messages.history import History
from streams.messages.records import Shortfall
from streams.messages.training import TrainingSummary

JobState = Literal["running", "placed", "waiting", "finished"]
"""`placed`: nodes are chosen, and no pod has been seen on them yet."""


class Explanation(Message, kw_only=True):
    reason: str
    message: str
    nodes: dict[str, int]
    """How many nodes each cause rules out."""
    usable_nodes: int
    shortfalls: list[Shortfall]
    expected_start: str | None
    place: int | None
    """In its queue's line, from 1. Only the front of a long line is recorded."""
    waiting_in_queue: int
    history: History
    """Its queue's and its user's past use, and the budgets that it is charged to."""


class JobSummary(Message, kw_only=True):
    cluster: str
    namespace: str
    job: str
    job_uid: str
    kind: str
    workload: str
    user: str
    queue: str
    priority: int
    mode: Mode
    state: JobState
    phase: str
    """A training job's own phase; for any other job its state, or how it ended."""
    outcome: str | None
    min_members: int
    pods: int
    bound_pods: int
    nodes: list[str]
    requested_gpus: float
    allocated_gpus: float
    gpu_hours: float
    preemptions: int
    submitted: str
    started: str | None
    finished: str | None
    age_seconds: float
    """From submission to its end, or to the time shown."""
    training: TrainingSummary | None
    holds_gpus_after_finishing: bool
    waiting: Explanation | None
    """Why the job, or the rest of its pods, cannot start."""
    spared_because: str = ""
    """Why it is never evicted, if that is so."""
    shadow_preemptions: int = 0
    """Those that shadow mode only announced. `preemptions` leaves them out."""
    cost: float | None = None
    """Of this run, as `usage --by job` counts it. Null if none of its use has a price."""
    interventions: list[Intervention] = []
    """Its last holds, bumps, evictions and warnings, the oldest first. Lists of jobs leave them out."""


class JobPage(Message):
    jobs: list[JobSummary]
    total: int
    """How many match, on all pages."""


def split_job_name(name: str) -> tuple[str, str]:
    namespace, _, job = name.partition("/")
    if not namespace or not job or len(name) > 1024:
        raise InvalidInputError(f"{name[:80]!r} is not a job's name: write NAMESPACE/JOB")
    return namespace, job
