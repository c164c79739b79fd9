"""The policies that can be compared. Each is a configuration of the one scheduler."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from streams.errors import InvalidInputError
from streams.model.job import DEFAULT_QUEUE
from streams.settings import Settings
from streams.settings.scheduling import QueueSettings
from streams.yamlfile import read_yaml

_BASELINES = {"fifo": ("fifo", "binpack"), "greedy": ("binpack",), "bestfit": ("bestfit",)}
POLICIES = ("default", *_BASELINES)


def read_policy(name: str, configured: Settings) -> Settings:
    """The settings for a policy's name or a file's path. `default` is the configuration in force."""
    if name == "default":
        return configured
    if name in _BASELINES:
        tiers = (("gang", "predicates", *_BASELINES[name]),)
        scheduling = replace(configured.scheduling, actions=("allocate",), tiers=tiers, budgets=())
        return replace(configured, scheduling=scheduling)
    if not Path(name).is_file():
        raise InvalidInputError(
            f"--policy {name[:200]!r} is neither a configuration file nor one of {', '.join(POLICIES)}"
        )
    # How the cluster's nodes describe their GPUs is no matter of policy.
    settings = read_yaml(Path(name), Settings)
    return replace(settings, gpus=configured.gpus) if settings.gpus == Settings().gpus else settings


def without_eviction(settings: Settings) -> Settings:
    actions = tuple(each for each in settings.scheduling.actions if each not in ("preempt", "reclaim"))
    return replace(settings, scheduling=replace(settings.scheduling, actions=actions))


def with_recorded_queues(settings: Settings, recorded: Sequence[QueueSettings]) -> Settings:
    """Add the recorded queues that the settings do not define."""
    own = settings.scheduling.queues
    names = {queue.name for queue in own}
    queues = (*own, *(queue for queue in recorded if queue.name not in names))
    try:
        return replace(settings, scheduling=replace(settings.scheduling, queues=queues))
    except ValueError as error:
        raise InvalidInputError(f"with the recorded queues: {error}") from None


def dropped_terms(settings: Settings, recorded: Sequence[QueueSettings]) -> Iterator[str]:
    """Name what was recorded of a queue and is not in the settings' own definition of it."""
    own = {queue.name: queue for queue in settings.scheduling.queues}
    parents = {queue.parent for queue in recorded}
    for queue in (each for each in recorded if each.name in own):
        # A parent's recorded guarantee includes those of its children.
        for term in ("parent", "weight", "capability", *(() if queue.name in parents else ("guarantee",))):
            if (
                getattr(own[queue.name], term)
                == getattr(QueueSettings(queue.name), term)
                != getattr(queue, term)
            ):
                yield f"{queue.name}'s {term} ({getattr(queue, term)})"


def for_simulation(settings: Settings, queues: Iterable[str]) -> Settings:
    """Add the workload's missing queues with equal weights, and drop settings that name a real cluster's labels."""
    scheduling = settings.scheduling
    missing = sorted({*queues} - {DEFAULT_QUEUE, *(queue.name for queue in scheduling.queues)})
    queues_in_use = (*scheduling.queues, *map(QueueSettings, missing))
    return replace(
        settings, scheduling=replace(scheduling, queues=queues_in_use, node_selector={}, namespaces={})
    )
