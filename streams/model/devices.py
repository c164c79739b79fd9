"""What pods ask of Dynamic Resource Allocation, and what the scheduler gives them."""

from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

from streams.kubetypes.devices import DeviceResult, DeviceToleration
from streams.kubetypes.meta import NodeSelector
from streams.messages.events import ExtendedRequest

ALL = 0
"""The count of a request for every matching device."""


@dataclass(frozen=True, slots=True, eq=False)
class Alternative:
    """One way to serve a request."""

    name: str
    """As a result names it: `request`, or `request/alternative`."""
    selectors: tuple[str, ...]
    """Its class's, and then its own."""
    count: int
    admin_access: bool
    tolerations: list[DeviceToleration]
    capacity: dict[str, int]
    """In billionths."""
    match_key: bytes
    """Equal for alternatives that the same devices suit."""


class Constraint(NamedTuple):
    attribute: str
    distinct: bool
    requests: frozenset[str]

    def covers(self, alternative: Alternative) -> bool:
        name, requests = alternative.name, self.requests
        return not requests or name in requests or name.partition("/")[0] in requests


@dataclass(frozen=True, slots=True, eq=False)
class ParsedClaim:
    """A claim's spec, with its classes looked up."""

    key: bytes
    requests: tuple[tuple[Alternative, ...], ...]
    constraints: tuple[Constraint, ...] = ()
    extended: tuple[ExtendedRequest, ...] = ()
    """If it stands in for extended resources: one for each request, then the init containers that reuse one."""


@dataclass(frozen=True, slots=True, eq=False)
class AllocatedClaim:
    """The devices of one claim, as a placed pod holds them."""

    name: str
    uid: str
    results: list[DeviceResult]
    node_selector: NodeSelector | None
    written: bool = False
    """The claim already lists them."""
    extended: tuple[ExtendedRequest, ...] = ()


@dataclass(frozen=True, slots=True, eq=False)
class PodClaims:
    """The claims of the waiting pods of one shape, given the claims, classes and slices of the moment."""

    claims: tuple[tuple[ParsedClaim, str], ...] = ()
    """The unallocated ones, each with its UID if other pods name it too."""
    allocated: tuple[AllocatedClaim, ...] = ()
    extended: ParsedClaim | None = None
    """For all its extended resources that a class answers to. A node's device plugin may serve some."""
    gpus: Fraction = Fraction(0)
    """The fewest physical GPUs that its claims come to."""
    gpus_for_units: Fraction | None = None
    """The same for its GPU resources, if classes answer to all of them."""
    counts_on_node: bool = True
    """False if it may get GPUs that are not among a node's allocatable ones, such as tainted cards."""
    missing: str = ""
    """Why it must wait for another object."""
