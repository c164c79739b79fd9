"""A workload to simulate, and the pods that stand for its jobs."""

from dataclasses import dataclass, field
from fractions import Fraction
from functools import lru_cache
from math import ceil
from typing import NamedTuple

from streams.kube.gpu.dialects import kai
from streams.kube.identity import GANG, GANG_SIZE, QUEUE
from streams.kube.shapes import TIME_LIMIT
from streams.kubetypes.meta import (
    Metadata,
    NodeSelector,
    NodeSelectorTerm,
    OwnerReference,
    Quantities,
    Requirement,
)
from streams.kubetypes.pod import Affinity, Container, NodeAffinity, Pod, PodSpec, Resources
from streams.model.job import DEFAULT_QUEUE
from streams.settings import Settings

GPU = "nvidia.com/gpu"
MODEL_LABEL = "nvidia.com/gpu.product"
_NAMESPACE = "simulated"
_SHARE_DIGITS = 10**6


class Request(NamedTuple):
    """What one pod requests."""

    gpus: Fraction
    cpu_milli: int = 0
    memory_bytes: int = 0
    models: tuple[str, ...] = ()
    """Empty if any will do."""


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

    @property
    def gpus(self) -> float:
        return sum([float(request.gpus) for request in self.requests])


@dataclass(slots=True)
class Workload:
    jobs: list[Job]
    notes: list[str] = field(default_factory=list)
    """What a person should know about how it was read."""


def make_pods(job: Job, name: str, settings: Settings) -> list[Pod]:
    """Build a job's pods. `name` must be unique in the simulation."""
    shared = {QUEUE: job.queue}
    if job.user and settings.accounting.user_keys:
        shared[settings.accounting.user_keys[0]] = job.user
    if job.time_limit:
        shared[TIME_LIMIT] = f"{ceil(job.time_limit / 1000)}s"
    if len(job.requests) > 1:
        shared |= {GANG: name, GANG_SIZE: str(len(job.requests))}
    # With a controller, an evicted pod's replacement belongs to the same job.
    owners = [OwnerReference(api_version="batch/v1", kind="Job", name=name, uid=name, controller=True)]
    pods = []
    for index, request in enumerate(job.requests):
        spec, annotations = _template(request, job.priority)
        uid = f"{name}-{index}"
        metadata = Metadata(uid, _NAMESPACE, uid, annotations=shared | annotations, owner_references=owners)
        pods.append(Pod(metadata, spec))
    return pods


@lru_cache(maxsize=4096)
def _template(request: Request, priority: int) -> tuple[PodSpec, dict[str, str]]:
    amounts: Quantities = {}
    annotations = {}
    if request.cpu_milli:
        amounts["cpu"] = f"{request.cpu_milli}m"
    if request.memory_bytes:
        amounts["memory"] = str(request.memory_bytes)
    cards = ceil(request.gpus)
    if cards != request.gpus:
        # Rounded down, so that seven sevenths fit one card.
        share = max(1, request.gpus * _SHARE_DIGITS // cards) / _SHARE_DIGITS
        annotations = {kai.FRACTION: f"{share:f}"} | ({kai.CARDS: str(cards)} if cards > 1 else {})
    elif cards:
        amounts[GPU] = str(cards)
    spec = PodSpec(containers=[Container("main", Resources(amounts))], priority=priority)
    if request.models:
        term = NodeSelectorTerm([Requirement(MODEL_LABEL, "In", list(request.models))])
        spec.affinity = Affinity(NodeAffinity(NodeSelector([term])))
    return spec, annotations
