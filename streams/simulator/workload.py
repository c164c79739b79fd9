"""A workload to simulate."""

from dataclasses import dataclass, field
from fractions import Fraction
from typing import NamedTuple

from streams.model.job import DEFAULT_QUEUE
from streams.settings.scheduling import QueueSettings

NO_RULES = b"{}"


class Request(NamedTuple):
    """What one pod requests."""

    gpus: Fraction
    cpu_milli: int = 0
    memory_bytes: int = 0
    models: tuple[str, ...] = ()
    """Empty if any will do."""
    resources: tuple[tuple[str, str], ...] = ()
    """How a recorded pod asked for its GPUs. It asks so again where a recorded node offers that."""
    rules: bytes = NO_RULES
    """A recorded pod's `PodRules`, as JSON so that it can be hashed."""


@dataclass(frozen=True, slots=True)
class Job:
    """One job of a workload. With several pods it is a gang."""

    row: int
    requests: tuple[Request, ...]
    submitted: int | None = None
    durations: tuple[int, ...] = ()
    """For each pod; empty if the trace does not say. The scheduler never sees them."""
    queue: str = DEFAULT_QUEUE
    user: str = ""
    priority: int = 0
    time_limit: int | None = None
    recorded_wait: int | None = None
    """How long it really waited, where the trace tells."""
    gives_up_after: int | None = None
    """It is withdrawn if it has not started after this long."""
    name: str = ""
    """Given where the row would not tell which job it is."""
    owner: str = ""
    """Jobs with the same one are pods of one controller that start one by one."""
    is_service: bool = False
    carried_over: bool = False
    """It came before the simulated range. It takes up room, and is not counted."""

    @property
    def gpus(self) -> float:
        return sum([float(request.gpus) for request in self.requests])


@dataclass(slots=True)
class Workload:
    jobs: list[Job]
    notes: list[str] = field(default_factory=list)
    """What a person should know about how it was read."""
    queues: tuple[QueueSettings, ...] = ()
    """As they were recorded."""
    eviction_delay: int = 0
    """How long an evicted pod stays on its node."""
