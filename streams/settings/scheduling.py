"""The scheduling policy."""

from typing import Annotated, Any, Literal

import msgspec

from streams.settings.section import Duration, Section

Action = Literal["enqueue", "allocate", "backfill", "preempt", "reclaim", "reserve"]
Quantity = Annotated[str, msgspec.Meta(pattern=r"^(\d+\.?\d*|\.\d+)([KMGTPE]i|[numkMGTPE])?$")]
Limits = dict[
    str, Annotated[int, msgspec.Meta(ge=0)] | Annotated[float, msgspec.Meta(ge=0, lt=1e18)] | Quantity
]
Name = Annotated[str, msgspec.Meta(min_length=1)]


class QueueSettings(Section, frozen=True):
    name: Name
    parent: str = ""
    weight: Annotated[int, msgspec.Meta(ge=1, le=65535)] = 1
    priority: Annotated[int, msgspec.Meta(ge=0)] = 0
    guarantee: Limits = {}
    deserved: Limits = {}
    capability: Limits = {}
    """By resource name; `gpus` limits physical GPUs of any dialect, and `gpus/<model>` those of one model."""
    reclaimable: bool = True
    closed: bool = False


class NamespaceSettings(Section, frozen=True):
    default_queue: str = ""
    allowed_queues: tuple[str, ...] | None = None
    """The default queue is always allowed. Null allows all."""


class PluginSettings(Section, frozen=True):
    name: Name
    arguments: dict[str, Any] = {}


class ReservationSettings(Section, frozen=True):
    after: Duration = "0"
    """How long a large job waits before it reserves."""
    max_jobs: Annotated[int, msgspec.Meta(ge=1, le=64)] = 4
    max_share: Annotated[float, msgspec.Meta(ge=0, le=1)] = 0.5
    """Of the nodes, for all reservations together. The first may always take what it needs."""


class SchedulingSettings(Section, frozen=True):
    scheduler_names: tuple[Name, ...] = ("slotstream",)
    node_selector: dict[str, str] = {}
    """Only nodes with these labels are used."""
    actions: tuple[Action, ...] = ("enqueue", "allocate", "backfill", "preempt", "reclaim", "reserve")
    tiers: tuple[tuple[Name | PluginSettings, ...], ...] = (
        ("priority", "gang", "conformance"),
        ("drf", "predicates", "proportion", "nodeorder", "binpack"),
    )
    queues: tuple[QueueSettings, ...] = ()
    namespaces: dict[str, NamespaceSettings] = {}
    reservation: ReservationSettings = ReservationSettings()
    min_run_time: Duration = "0"
    """A pod is not preempted or reclaimed before it has held its node this long."""
    gang_timeout: Duration = "5m"
    """A gang that is short of members for this long is evicted whole."""
    decision_timeout: Duration = "30s"
    """Binding must begin within this time of the decision."""

    def __post_init__(self) -> None:
        if "allocate" not in self.actions:
            raise ValueError("`actions` must include allocate")
        names = [queue.name for queue in self.queues]
        for name in names:
            if names.count(name) > 1:
                raise ValueError(f"`queues` defines {name!r} twice")
        parents = {queue.name: queue.parent for queue in self.queues}
        for name in names:
            ancestor = parents[name]
            for _ in names:
                if ancestor == name:
                    raise ValueError(f"in `queues`, {name!r} is its own ancestor")
                ancestor = parents.get(ancestor, "")
