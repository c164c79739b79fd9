"""The scheduler's clocks, as they are stored so that a restart does not set them back."""

from typing import NamedTuple

from streams.messages.base import Message


class Refusals(NamedTuple):
    """How often a pod's binding was refused, and until when it is not tried again."""

    times: int
    until: int
    message: str


class PendingEviction(NamedTuple):
    decision: str
    job: str
    beneficiary: str
    """These two are job keys."""


class Gain(NamedTuple):
    """When room was last reclaimed for a workload, and how often in a row it has soon lost such room."""

    time: int
    losses: int
    is_held: bool


class Move(NamedTuple):
    """The room that is held for a moved pod's replacement."""

    job: str
    owner: str
    """The job's key, and a name of it that outlasts its pods."""
    queue: str
    node: str
    asked: str
    """Equal for the pod and its replacement."""
    charge: dict[str, int]
    until: int


class Moves(Message, omit_defaults=True):
    under_way: dict[str, Move] = {}
    """By the moved pod's UID."""
    cooling: dict[str, int] = {}
    """By owner, until when it is not moved again."""
    costs: list[tuple[int, float]] = []
    """The time and the GPU-hours of the last day's plans."""
    crowded: dict[str, int] = {}
    """By GPU model, until when it counts as crowded."""


class IdleClocks(Message, omit_defaults=True):
    warned: dict[str, int] = {}
    """When each pod that is still idle was warned."""
    evicted: dict[str, int] = {}
    """By owner, until when its new pods count as replacements of an idle one."""


class Deadlines(Message, omit_defaults=True):
    """Times are the stream's. A job is named by its key, and a pod by its UID."""

    short_gangs: dict[str, int] = {}
    """When each gang that is short of members is evicted."""
    evicted_gangs: dict[str, int] = {}
    """Until when each gang that was evicted for that is not tried."""
    reservations: dict[str, int] = {}
    """Since when each job has had one, in their order of precedence."""
    nominations: dict[str, str] = {}
    """The node of each pipelined pod."""
    refused_bindings: dict[str, Refusals] = {}
    spared_pods: dict[str, int] = {}
    """Until when no eviction is tried again."""
    terminating_pods: dict[str, int] = {}
    """When each is taken to be stuck."""
    evictions: dict[str, PendingEviction] = {}
    """Those that the watch has yet to show."""
    warned_pods: dict[str, int] = {}
    """For each that was warned of its time limit, when it has had its notice."""
    gains: dict[str, Gain] = {}
    """By workload."""
    moves: Moves | None = None
    idle: IdleClocks | None = None
