"""Turns Volcano's tree of HyperNodes into one node label for each tier, so that it is placed on like any topology."""

import re
from collections.abc import Iterable, Mapping

from streams.errors import InvalidInputError
from streams.kube.selectors import selects
from streams.kubetypes.groups import HyperNode, MemberSelector
from streams.model.pod_group import TierLimit

HYPER_NODE = "HyperNode.topology.volcano.sh"
TIER_LABEL = "slotstream/hypernode-tier-"


def check_patterns(found: HyperNode) -> None:
    for member in found.spec.members:
        try:
            re.compile(member.selector.regex_match.pattern if member.selector.regex_match else "")
        except (re.error, OverflowError, RecursionError) as error:
            raise InvalidInputError(f"a member's regexMatch cannot be read: {error}") from None


class HyperNodeTree:
    def __init__(self, hyper_nodes: Iterable[HyperNode] = ()) -> None:
        self._all = sorted(hyper_nodes, key=lambda each: (each.spec.tier, each.metadata.name))
        self._tiers = sorted({each.spec.tier for each in self._all})
        # By member type. Most members are named exactly, and need no search.
        self._exact: dict[tuple[str, str], HyperNode] = {}
        self._matched: list[tuple[str, MemberSelector, HyperNode]] = []
        for each in self._all:
            for member in each.spec.members:
                if member.selector.exact_match:
                    self._exact.setdefault((member.type, member.selector.exact_match.name), each)
                else:
                    self._matched.append((member.type, member.selector, each))

    def node_labels(self, name: str, labels: Mapping[str, str]) -> dict[str, str]:
        """Name, for each tier, the highest HyperNode of at most that tier that the node lies under."""
        found: dict[str, str] = {}
        parent = self._parent("Node", name, labels)
        while parent:
            tier, metadata = parent.spec.tier, parent.metadata
            found |= {f"{TIER_LABEL}{each}": metadata.name for each in self._tiers if each >= tier}
            parent = self._parent("HyperNode", metadata.name, metadata.labels)
            # Tiers rise towards the root, which also ends a cycle.
            if parent and parent.spec.tier <= tier:
                break
        return found

    def allowed_labels(self, limit: TierLimit) -> tuple[str, ...]:
        """Return the labels of the tiers that a limit allows, the highest first."""
        highest = limit.tier
        if limit.tier_name:
            named = (each.spec.tier for each in self._all if each.spec.tier_name == limit.tier_name)
            highest = max(named, default=-1)
        return tuple(
            f"{TIER_LABEL}{tier}" for tier in reversed(self._tiers) if highest is None or tier <= highest
        )

    def _parent(self, member_type: str, name: str, labels: Mapping[str, str]) -> HyperNode | None:
        if exact := self._exact.get((member_type, name)):
            return exact
        for each_type, selector, parent in self._matched:
            if each_type == member_type and (
                re.search(selector.regex_match.pattern, name)
                if selector.regex_match
                else selects(selector.label_match, labels)
            ):
                return parent
        return None
