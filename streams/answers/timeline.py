"""One run of a job over time."""

from streams.messages.base import Message


class Span(Message):
    start: str
    end: str
    cause: str | None
    """Why the job waited. Null while it had pods on nodes."""


class Step(Message):
    time: str
    type: str
    text: str
    """As `events` prints it."""
    carried_out: bool
    """False for a decision that shadow mode only announced."""
    evicted_for: str | None


class RunPod(Message, kw_only=True):
    pod: str
    node: str
    model: str
    gpus: float
    start: str
    end: str | None
    outcome: str
    estimated: bool
    gpu_hours: float


class Activity(Message):
    start: str
    end: str
    utilization: float
    """From 0 to 1, the mean over the job's sampled GPUs."""


class Timeline(Message, kw_only=True):
    spans: list[Span]
    steps: list[Step]
    """The last 500 events, the oldest first."""
    steps_cut: bool
    pods: list[RunPod]
    activity: list[Activity]
    measured_gpu_hours: float
    used_gpu_hours: float
