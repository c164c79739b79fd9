"""What the demo's people submit during the week. It is the same week every time."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from random import Random

from streams.simulator.demo.cluster import (
    DEVICE_CLASS,
    GPU,
    GPU_MEMORY,
    LARGE_MIG,
    SHARED_GPU,
    SMALL_MIG,
    USERS,
    WEEK,
)
from streams.timestamps import DAY, HOUR, MINUTE, SECOND

_SEED = 7
_FAILING_SHARE = 0.08
_PROJECTS = {
    "language": ("chat", "code", "translate"),
    "vision": ("detect", "segment"),
    "speech": ("transcribe",),
    "product": ("search", "chat"),
}


@dataclass(frozen=True, slots=True)
class JobProfile:
    """A kind of job that some people submit again and again."""

    name: str
    kind: str
    pool: str
    namespaces: tuple[str, ...]
    per_day: float
    hours: tuple[float, float]
    units: tuple[int, ...]
    """Of `resource`, for each pod."""
    pods: tuple[int, ...] = (1,)
    resource: str = GPU
    """Or the DeviceClass from which its pods claim devices."""
    priority: str = "normal"
    utilization: float = 0.8


@dataclass(frozen=True, slots=True)
class Plan:
    """One job. Times count from the week's start."""

    profile: JobProfile
    name: str
    namespace: str
    user: str
    project: str
    submitted: int
    duration: int
    pods: int
    units: int
    succeeds: bool = True
    leaves_workers: bool = False
    """The job ends, and nobody deletes its workers."""


_RESEARCH = ("language", "vision", "speech")
_PRETRAIN = JobProfile(
    "pretrain",
    "PyTorchJob",
    "h100",
    ("language", "language", "vision"),
    1.3,
    (6, 16),
    (8,),
    (2, 2, 3),
    utilization=0.93,
)
_DISTIL = JobProfile("distil", "Job", "h100", ("language", "vision"), 7, (2, 8), (2, 4, 8), priority="spare")
_FINETUNE = JobProfile(
    "finetune", "Job", "a100", (*_RESEARCH, "product"), 22, (1, 6), (1, 1, 2, 4), utilization=0.7
)
_ALLREDUCE = JobProfile("allreduce", "MPIJob", "a100", ("speech", "vision"), 1.5, (3, 8), (4,), (2,))
_RANKER = JobProfile("ranker", "TFJob", "a100", ("product",), 1.5, (2, 6), (2,), (2, 3), utilization=0.55)
_SWEEP = JobProfile(
    "sweep", "Job", "a100", _RESEARCH, 5, (2, 7), (1,), (3, 4, 6), priority="spare", utilization=0.6
)
_HOTFIX = JobProfile(
    "hotfix", "Job", "a100", ("language", "vision"), 1.5, (0.5, 2), (4, 8), priority="urgent"
)
_EVALUATE = JobProfile(
    "eval", "Job", "mig", _RESEARCH, 12, (1, 6), (1,), (1, 2, 3), SMALL_MIG, utilization=0.5
)
_EMBED = JobProfile("embed", "Job", "mig", ("product", "language"), 6, (3, 10), (1,), resource=LARGE_MIG)
_NOTEBOOK = JobProfile(
    "notebook",
    "Notebook",
    "notebooks",
    (*_RESEARCH, "product"),
    8,
    (4, 20),
    (3, 5, 7),
    resource=GPU_MEMORY,
    utilization=0.08,
)
_SERVE = JobProfile(
    "serve", "Deployment", "serving", ("product",), 3, (8, 40), (1,), (2, 3, 4), SHARED_GPU, "serving", 0.35
)
_RENDER = JobProfile(
    "render", "Job", "dra", ("vision", "product"), 6, (2, 8), (1, 1, 2), resource=DEVICE_CLASS
)
_PROFILES = (
    _PRETRAIN,
    _DISTIL,
    _FINETUNE,
    _ALLREDUCE,
    _RANKER,
    _SWEEP,
    _HOTFIX,
    _EVALUATE,
    _EMBED,
    _NOTEBOOK,
    _SERVE,
    _RENDER,
)

_FIXED_JOBS = (
    Plan(_SERVE, "search-api", "product", "hana", "search", MINUTE, 2 * WEEK, 8, 1),
    Plan(
        _ALLREDUCE,
        "accents",
        "speech",
        "goran",
        "transcribe",
        WEEK - 22 * HOUR,
        4 * HOUR,
        2,
        2,
        leaves_workers=True,
    ),
    Plan(_PRETRAIN, "llm-13b", "language", "alice", "chat", WEEK - 20 * HOUR, 30 * HOUR, 2, 8),
    Plan(_PRETRAIN, "llm-70b", "language", "chen", "code", WEEK - 3 * HOUR, 48 * HOUR, 3, 8),
    Plan(_RENDER, "scenes", "vision", "dana", "detect", WEEK - 12 * HOUR, 20 * HOUR, 1, 2),
    Plan(_ALLREDUCE, "dialects", "speech", "farah", "transcribe", WEEK - 70 * MINUTE, 6 * HOUR, 3, 4),
)
"""Jobs that make sure that every report has something to show at the end of the week."""


def plan_week() -> list[Plan]:
    random = Random(_SEED)
    plans = [plan for profile in _PROFILES for plan in _plans(profile, random)]
    return sorted([*plans, *_FIXED_JOBS], key=lambda plan: plan.submitted)


def _plans(profile: JobProfile, random: Random) -> Iterator[Plan]:
    for number, submitted in enumerate(_arrivals(profile.per_day, random), start=1):
        namespace = random.choice(profile.namespaces)
        succeeds = random.random() > _FAILING_SHARE
        hours = random.uniform(*profile.hours) * (1 if succeeds else random.uniform(0.1, 0.6))
        yield Plan(
            profile=profile,
            name=f"{profile.name}-{number}",
            namespace=namespace,
            user=random.choice(USERS[namespace]),
            project=random.choice((*_PROJECTS[namespace], "")),
            submitted=submitted,
            duration=round(hours * 3600) * SECOND,
            pods=random.choice(profile.pods),
            units=random.choice(profile.units),
            succeeds=succeeds,
        )


def _arrivals(per_day: float, random: Random) -> Iterator[int]:
    """Yield random arrival times, denser in working hours. The week ends at the end of a working day."""
    time = 0.0
    while (time := time + random.expovariate(2 * per_day / DAY)) < WEEK:
        busyness = 0.5 + 0.45 * math.cos(2 * math.pi * (time + 3 * HOUR) / DAY)
        if random.random() < busyness:
            yield int(time) // SECOND * SECOND
