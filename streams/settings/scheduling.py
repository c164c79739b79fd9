"""The scheduling policy."""

from collections import Counter
from typing import Annotated, Any, Literal

import msgspec

from streams.errors import InvalidInputError
from streams.periods import find_zone
from streams.settings.evictions import DefragmentSettings, IdleReclaimSettings
from streams.settings.section import Duration, DurationField, Section

Action = Literal["enqueue", "allocate", "backfill", "defragment", "preempt", "reclaim", "reserve"]
Quantity = Annotated[
    str,
    msgspec.Meta(
        pattern=r"^(\d+\.?\d*|\.\d+)([KMGTPE]i|[numkMGTPE])?$", description="a quantity such as 64Gi"
    ),
]
Limits = dict[
    str, Annotated[int, msgspec.Meta(ge=0)] | Annotated[float, msgspec.Meta(ge=0, lt=1e18)] | Quantity
]
Name = Annotated[str, msgspec.Meta(min_length=1)]
EACH_USER = EACH_TEAM = EVERY_NAMESPACE = "*"


class PerUserSettings(Section, frozen=True):
    gpus: Annotated[float, msgspec.Meta(ge=0, le=1e6)] | None = None
    jobs: Annotated[int, msgspec.Meta(ge=0)] | None = None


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
    movable: bool = False
    """`defragment` may move the jobs in and below it."""
    borrow_limit: Limits | Annotated[float, msgspec.Meta(ge=0, le=1e6)] = {}
    """The most that it may hold beyond its guarantee. A plain number counts GPUs."""
    per_user: PerUserSettings = PerUserSettings()
    priority_classes: tuple[Name, ...] | None = None
    """Those that its jobs may name. Null allows all."""
    max_time: DurationField | None = None
    """The longest time limit, and that of the pods which give none."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.max_time is not None and not self.max_time.ms:
            raise ValueError("`maxTime` must be above 0; leave it out for no limit")
        if any(name.startswith("gpus/") for name in self.borrowable):
            raise ValueError("`borrowLimit` counts `gpus` of every model; limit one model with `capability`")

    @property
    def borrowable(self) -> Limits:
        return self.borrow_limit if isinstance(self.borrow_limit, dict) else {"gpus": self.borrow_limit}


class NamespaceSettings(Section, frozen=True):
    default_queue: str = ""
    allowed_queues: tuple[str, ...] | None = None
    """The default queue is always allowed. Null also allows every queue that is granted to nobody."""

    @property
    def granted_queues(self) -> set[str]:
        return {self.default_queue, *(self.allowed_queues or ())} - {""}


class PluginSettings(Section, frozen=True):
    name: Name
    arguments: dict[str, Any] = {}


class ReservationSettings(Section, frozen=True):
    after: DurationField = Duration("0")
    """How long a large job waits before it reserves."""
    timeout: DurationField = Duration("2d")
    """How long a job keeps a node behind a pod that has no time limit."""
    max_multi_node: Annotated[int, msgspec.Meta(ge=0, le=64)] = 4
    max_single_node: Annotated[int, msgspec.Meta(ge=0, le=64)] = 1
    """How many jobs may reserve among the same nodes: those larger than any node, and the others."""
    max_share: Annotated[float, msgspec.Meta(ge=0, le=1)] = 0.5
    """The share of the nodes that all reservations together may take. The first one is exempt."""


class FairShareSettings(Section, frozen=True):
    half_life: DurationField = Duration("3d")
    """Past use counts half after this long. With 0, only what is held now counts."""


class BudgetSettings(Section, frozen=True):
    gpu_hours: Annotated[float, msgspec.Meta(ge=0, le=1e12)] | None = None
    queue: str = ""
    """Use by the queues below it counts too."""
    user: str = ""
    """`*` gives each user a budget of this size. With `queue`, only use of that queue counts."""
    period: Literal["daily", "weekly", "monthly"] = "monthly"
    when_spent: Literal["last", "stop"] = "last"
    warn_at: tuple[Annotated[float, msgspec.Meta(gt=0, le=1)], ...] = (0.8,)
    """The fractions of the budget at which to warn. A spent budget is always announced."""
    team: str = ""
    """A team of the billing rules, or `*` for each."""
    cost: Annotated[float, msgspec.Meta(ge=0, le=1e12)] | None = None
    """In place of `gpuHours`, a limit in the billing currency."""

    def __post_init__(self) -> None:
        if not (self.queue or self.user or self.team):
            raise ValueError("a budget needs a `queue`, a `user` or a `team`")
        if (self.gpu_hours is None) == (self.cost is None):
            raise ValueError("a budget needs either `gpuHours` or `cost`; for both, give two budgets")

    @property
    def limit(self) -> float:
        return self.gpu_hours or self.cost or 0

    @property
    def is_billed(self) -> bool:
        """Whether it depends on the billing rules, and so follows the invoice's calendar."""
        return bool(self.team) or self.cost is not None


class SchedulingSettings(Section, frozen=True):
    scheduler_names: tuple[Name, ...] = ("slotstream",)
    node_selector: dict[str, str] = {}
    """Only nodes with these labels are used."""
    actions: tuple[Action, ...] = ("enqueue", "allocate", "backfill", "preempt", "reclaim", "reserve")
    tiers: tuple[tuple[Name | PluginSettings, ...], ...] = (
        ("priority", "gang", "conformance", "budgets"),
        ("fairshare", "drf", "predicates", "proportion", "nodeorder", "fragmentation"),
    )
    queues: tuple[QueueSettings, ...] = ()
    namespaces: dict[str, NamespaceSettings] = {}
    reservation: ReservationSettings = ReservationSettings()
    defragment: DefragmentSettings = DefragmentSettings()
    idle_reclaim: IdleReclaimSettings = IdleReclaimSettings()
    fair_share: FairShareSettings = FairShareSettings()
    budgets: tuple[BudgetSettings, ...] = ()
    budget_time_zone: str = "UTC"
    min_run_time: DurationField = Duration("0")
    """A pod is not preempted or reclaimed before it has held its node this long."""
    time_limit_warning: DurationField = Duration("5m")
    """How long before its time limit a pod is warned."""
    gang_timeout: DurationField = Duration("5m")
    """A gang that is short of members for this long is evicted whole."""
    decision_timeout: DurationField = Duration("30s")
    """Binding must begin within this time of the decision."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if "allocate" not in self.actions:
            raise ValueError("`actions` must include allocate")
        plugins = {each if isinstance(each, str) else each.name for tier in self.tiers for each in tier}
        if self.budgets and "budgets" not in plugins:
            raise ValueError("`budgets` would have no effect, because `tiers` lacks the plugin budgets")
        try:
            find_zone(self.budget_time_zone)
        except InvalidInputError as error:
            raise ValueError(f"`budgetTimeZone`: {error}") from None
        if self.namespaces.get(EVERY_NAMESPACE, NamespaceSettings()).default_queue:
            raise ValueError("in `namespaces`, `*` takes only `allowedQueues`")
        names = [queue.name for queue in self.queues]
        for name, count in Counter(names).items():
            if count > 1:
                raise ValueError(f"`queues` defines {name!r} twice")
        parents = {queue.name: queue.parent for queue in self.queues}
        for name in names:
            ancestor = parents[name]
            for _ in names:
                if ancestor == name:
                    raise ValueError(f"in `queues`, {name!r} is its own ancestor")
                if not (ancestor := parents.get(ancestor, "")):
                    break

    @property
    def default_queues(self) -> dict[str, str]:
        """The default queue of each namespace that has one."""
        return {name: each.default_queue for name, each in self.namespaces.items() if each.default_queue}
