"""What `top node` is told about a node and a pod: the `gpuDetails` of ledger records."""

from typing import Any

import msgspec

MIB = 2**20
GIB = 2**30


class Details(msgspec.Struct, rename="camel", omit_defaults=True, gc=False):
    def as_json(self) -> dict[str, Any]:
        plain: dict[str, Any] = msgspec.to_builtins(self)
        return plain


class Offer(Details):
    """A resource that a node advertises in whole units."""

    capacity: int
    allocatable: int
    gpus: float = 1
    """Physical GPUs in one unit."""


class Card(Details):
    uuid: str = ""
    healthy: bool = True
    memory: int = 0
    """Bytes; 0 if unknown."""
    cores: int = 0


class NodeDetails(Details):
    dialect: str = ""
    resource: str = ""
    """What pods chiefly ask for."""
    offers: dict[str, Offer] = {}
    cards: list[Card] = []
    """By index, where the dialect describes single cards."""
    link_matrix: list[list[str]] = []
    bandwidth_matrix: list[list[float]] = []
    warnings: list[str] = []


class Held(Details):
    """A pod's part of one card."""

    share: float = 1
    memory: int = 0
    """Bytes."""
    cores: int = 0


class UseDetails(Details):
    dialect: str = ""
    cards: dict[str, Held] = {}
    """By index, where that is known."""
    memory: int = 0
    """Bytes, on all cards together."""
    cores: int = 0
    visible: list[str] = []
    group: str = ""
    reservation: bool = False
    warnings: list[str] = []
