"""GPUs as the engine sees them, whichever dialect a cluster speaks."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property
from typing import Any, NamedTuple

from streams.model.cards import unindexed_shares
from streams.model.resource import card_units


class Rate(NamedTuple):
    """One unit of `resource` is `numerator / denominator` of a physical GPU."""

    resource: str
    numerator: int = 1
    denominator: int = 1


class Portion(NamedTuple):
    """What one container asks of each of `cards` cards: `memory` if it is given, else `share`."""

    cards: int = 1
    memory: int = 0
    """In the dialect's unit."""
    share: Fraction = Fraction(0)
    cores: int = 0
    """Percent."""


@dataclass(frozen=True, slots=True)
class NodeGpus:
    """A node's inventory. Nodes that are alike compare equal, so answers about them can be cached."""

    dialect: str = ""
    model: str = ""
    total: Fraction = Fraction(0)
    """Physical GPUs, the unhealthy ones included."""
    unhealthy: Fraction = Fraction(0)
    cards: int = 0
    """Cards that the scheduler hands out itself. MIG and time-sliced units are counted as resources."""
    unhealthy_cards: frozenset[int] = frozenset()
    """Indexes, where the dialect tells them; otherwise `cards` leaves the unhealthy ones out."""
    bindable: bool = True
    """False where the device plugin starts only pods that its own scheduler placed."""
    details: Mapping[str, Any] = field(default_factory=dict, compare=False)
    """JSON for `top node`, stored with the node's history."""
    unbindable_reason: str = ""
    rates: tuple[Rate, ...] = ()
    card_resource: str = ""
    """The resource of which a unit is one of `cards`."""
    card_memory: tuple[Fraction, ...] = ()
    """By index, in the dialect's unit; empty if unknown."""
    single_units: frozenset[str] = frozenset()
    """Resources of which the device plugin refuses a container more than one."""
    card_uuids: tuple[str, ...] = field(default=(), compare=False)
    card_limits: tuple[int, ...] = ()
    """By index, the most pods that may share a card; empty or 0 if there is no limit."""

    @property
    def warnings(self) -> list[str]:
        return list(self.details.get("warnings", ()))


@dataclass(frozen=True)
class GpuRequest:
    """What a pod asks for, before a node is known."""

    dialect: str = ""
    raw: tuple[tuple[str, str], ...] = ()
    """The requested resources and annotations, as written."""
    nominal: Fraction = Fraction(0)
    """Physical GPUs, as well as can be said without a node."""
    unadvertised: frozenset[str] = frozenset()
    """Requested resources that are not checked against a node's allocatable."""
    bindable: bool = True
    problem: str = ""
    """Why the request cannot be understood. Such a pod waits."""
    units: tuple[tuple[str, int], ...] = ()
    """Resources that are requested in whole units: cards, MIG instances, time slices."""
    several_units: frozenset[str] = frozenset()
    """The `units` of which some container requests more than one."""
    portions: tuple[Portion, ...] = ()
    """Parts of cards, asked for in `dialect`."""
    claims: bool = False

    @cached_property
    def nominal_units(self) -> int:
        return card_units(self.nominal)

    @cached_property
    def as_written(self) -> dict[str, str]:
        """Shared, so never to be changed."""
        return dict(self.raw)


@dataclass(frozen=True, slots=True)
class CardDemand:
    """What a request would take on one kind of node."""

    gpus: Fraction = Fraction(0)
    cards: int = 0
    """Distinct cards; 0 where counting the node's resources is enough."""
    share: Fraction = Fraction(1)
    """Of each card. A whole one must be untouched."""


@dataclass(frozen=True)
class GpuUse:
    """What a bound pod holds."""

    gpus: Fraction = Fraction(0)
    """Physical GPUs to bill."""
    shares: tuple[tuple[int, Fraction], ...] = ()
    """Card index and the share of it, where the index is known."""
    unindexed: Fraction = Fraction(0)
    """Held among the node's `cards` without a known index."""
    provisional: bool = False
    """A node, claim or annotation is still missing: a later answer corrects this one and is no resize."""
    details: Mapping[str, Any] = field(default_factory=dict, compare=False)
    """JSON for `top node`, stored with the allocation."""
    group: str = ""
    """Pods of one node with the same group have their `unindexed` share on the same card."""
    fractions: tuple[Fraction, ...] = ()
    """The parts of `unindexed` that are less than a card; each is on one card."""

    def __hash__(self) -> int:
        return hash((self.ratio, self.cards))

    # Most pods share one of a few instances, and arithmetic on fractions is slow.
    @cached_property
    def units(self) -> int:
        return card_units(self.gpus)

    @cached_property
    def ratio(self) -> tuple[int, int]:
        return self.gpus.as_integer_ratio()

    @cached_property
    def cards(self) -> tuple[tuple[int, int], ...]:
        """Card indexes, each with the `CARD` parts held of it."""
        indexed = [(index, card_units(share)) for index, share in self.shares]
        return (*indexed, *unindexed_shares(self.unindexed, self.fractions, self.group))


class Span(NamedTuple):
    """What a pod holds from `since` until the next span, on cards of this model."""

    since: int
    use: GpuUse | None
    model: str
    """Each is left as it was billed if it is None or empty."""


NO_GPUS = NodeGpus()
NO_REQUEST = GpuRequest()
NO_USE = GpuUse()
