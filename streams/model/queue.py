"""Queues, and what their jobs hold."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from streams.model.resource import Resource

ROOT_QUEUE = "root"


@dataclass(frozen=True, slots=True)
class QueueInfo:
    name: str
    weight: int = 1
    parent: str = ""
    priority: int = 0
    guarantee: Mapping[str, int] = field(default_factory=dict)
    deserved: Mapping[str, int] = field(default_factory=dict)
    """Handed out after guarantees and before weights, as far as the queue asks for it."""
    capability: Mapping[str, int] = field(default_factory=dict)
    """A dimension that is missing has no limit."""
    reclaimable: bool = True
    open: bool = True
    kind: str = ""
    """The kind of the Queue object that defines it; empty if the configuration does."""
    problem: str = ""
    """A requirement that slotstream does not understand. The queue's jobs wait."""
    object_open: bool = False
    """Whether its Queue object is open, even if the configuration closes the queue."""
    overrides: tuple[str, ...] = ()
    """The configured values that its Queue object has changed."""
    movable: bool = False
    borrow_limit: Mapping[str, int] = field(default_factory=dict)
    """The most that it may hold beyond its guarantee. The scheduler's tree has it as part of `capability`."""
    gpus_per_user: int | None = None
    jobs_per_user: int | None = None
    priority_classes: tuple[str, ...] | None = None
    max_time: int | None = None

    @property
    def limits_users(self) -> bool:
        return self.gpus_per_user is not None or self.jobs_per_user is not None

    @property
    def uid(self) -> str:
        return self.name


@dataclass(slots=True)
class QueueUse:
    """Sums over the managed tasks of the jobs that name one queue."""

    pending: Resource = field(default_factory=Resource)
    pipelined: Resource = field(default_factory=Resource)
    allocated: Resource = field(default_factory=Resource)
    releasing: Resource = field(default_factory=Resource)
    priorities: dict[int, int] = field(default_factory=dict)
    """Allocated tasks by their job's priority."""
    running_jobs: dict[str, int] = field(default_factory=dict)
    waiting_jobs: dict[str, int] = field(default_factory=dict)
    """These two count tasks by job key: allocated ones, and pending or pipelined ones."""

    @property
    def has_jobs(self) -> bool:
        return bool(self.running_jobs or self.waiting_jobs)
