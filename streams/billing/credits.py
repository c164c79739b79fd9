"""What is refunded: the credits that an administrator gives, and those that the terms give by themselves."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgspec

from streams.billing.keys import Families

FAILED_NODE = "the node was not ready"
EVICTED = "work was lost to an eviction"


class Credit(msgspec.Struct, frozen=True, kw_only=True):
    """Refunds the use between two instants that matches each selector that is not empty."""

    reason: str
    start: int
    end: int
    cluster: str = ""
    node: str = ""
    team: str = ""
    namespace: str = ""
    job: str = ""


class Refund(NamedTuple):
    start: int
    end: int
    reason: str
    team: str = ""


@dataclass(frozen=True, slots=True)
class Refunds:
    credits: Sequence[Credit] = ()
    """In the order in which they were given."""
    failures: Mapping[tuple[str, str], Sequence[tuple[int, int]]] = field(default_factory=dict)
    """By family and node, when it was not ready."""
    lost_work: Mapping[tuple[str, str], tuple[int, int]] = field(default_factory=dict)
    """By cluster and pod UID, the time whose work an eviction threw away."""
    families: Families = field(default_factory=Families)

    def of(self, allocation: Mapping[str, Any]) -> Iterator[Refund]:
        """Yield what may refund parts of an allocation. Where several overlap, the first counts."""
        cluster, node = allocation["cluster"], allocation["node"]
        family = self.families[cluster]
        for start, end in self.failures.get((family, node), ()):
            yield Refund(start, end, FAILED_NODE)
        if lost := self.lost_work.get((cluster, allocation["uid"])):
            yield Refund(*lost, EVICTED)
        for credit in self.credits:
            if (
                self.families[credit.cluster] in ("", family)
                and credit.node in ("", node)
                and credit.namespace in ("", allocation["namespace"])
                and credit.job in ("", allocation["job"], allocation["workload"])
            ):
                yield Refund(credit.start, credit.end, credit.reason, credit.team)
