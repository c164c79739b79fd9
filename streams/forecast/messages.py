"""The question, what the scheduler's copy makes of it, and the answer."""

from typing import Any, Literal, NamedTuple

from streams.messages.base import Message
from streams.settings.billing import Resource

FORECAST_PATH = "/api/v1/forecast"
TIMEOUT_SECONDS = 180
"""How long a question may take, with its wait for those before it."""

Verdict = Literal["now", "later", "unknown", "never"]


class Question(Message, kw_only=True, forbid_unknown_fields=True):
    job: dict[str, Any]
    """A PyTorchJob, TFJob or MPIJob."""
    claim_templates: dict[str, dict[str, Any]] = {}
    """By name, the claim spec of each ResourceClaimTemplate that its pods use."""
    cluster: str | None = None
    """By default the only one that is scheduled."""


class Holding(NamedTuple):
    """What one pod would hold on one kind of node."""

    place: dict[str, str]
    """What prices are chosen by."""
    amounts: dict[Resource, float]
    """GPUs, cores and GiB."""


class Victim(NamedTuple):
    job: str
    pods: int
    gpus: float


class Outlook(Message, kw_only=True):
    """It holds the names of others' jobs."""

    verdict: Verdict
    as_of: int
    namespace: str
    user: str
    start: int | None = None
    reason: str = ""
    message: str = ""
    victims: list[Victim] = []
    holdings: list[list[Holding]] = []
    """For each pod, its alternatives."""


class HourlyCost(Message, kw_only=True):
    total: float
    gpu: float
    cpu: float
    memory: float
    unpriced_gpus: float


class Evictions(Message, kw_only=True):
    jobs: list[str]
    """Each `NAMESPACE/JOB`, or `another job` if the caller may not see it."""
    pods: int
    gpus: float


class Forecast(Message, kw_only=True):
    cluster: str
    as_of: str
    verdict: Verdict
    """`now` also if it has only to wait for its victims to stop."""
    start: str | None
    reason: str
    """Why it would wait, as in a `waiting` event."""
    message: str
    evicts: Evictions | None
    currency: str
    least_cost: HourlyCost | None
    most_cost: HourlyCost | None
    """On the cheapest and the dearest nodes that suit it; null if none does."""
