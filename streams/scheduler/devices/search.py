"""Finds devices on one node for all of a pod's unallocated claims: depth first, the least wasteful device first."""

from collections.abc import Callable, Hashable, Sequence
from operator import itemgetter
from typing import NamedTuple

from streams.model import NodeInfo
from streams.model.devices import ALL, Alternative, ParsedClaim
from streams.scheduler.devices.pools import Match, Pool, PoolKey
from streams.scheduler.devices.selectors import SelectorError
from streams.scheduler.devices.usage import Taken

STEPS = 2000
MOST_RESULTS = 32
"""Of one claim, by the API's rule."""
MOST_DEVICES = 128
"""Of one pod, which bounds the depth of the search."""
_SLOW_TO_BIND = 10


class Pick(NamedTuple):
    claim: int
    alternative: Alternative
    match: Match
    loss: float


class Solution(NamedTuple):
    claims: Sequence[ParsedClaim]
    picks: list[Pick]
    fallbacks: int
    """How many earlier alternatives were passed over."""
    spare: float
    """The size of the free devices that suited the first request."""


class DeviceSearch:
    def __init__(
        self,
        claims: Sequence[ParsedClaim],
        node: NodeInfo,
        pools: Sequence[Pool],
        taken_in: Callable[[Pool], Taken],
        steps: int = STEPS,
    ) -> None:
        self._claims = claims
        self._node = node
        self._pools = pools
        self._taken_in = taken_in
        self._steps = steps
        self._requests = [(number, each) for number, claim in enumerate(claims) for each in claim.requests]
        self._taken: dict[PoolKey, Taken] = {}
        self._candidates: dict[Alternative, list[Match]] = {}
        self._picks: list[Pick] = []
        self._fallbacks = 0
        self.error = ""
        """A selector's failure."""

    @property
    def gave_up(self) -> bool:
        return self._steps < 0

    def run(self) -> Solution | None:
        try:
            for _, alternatives in self._requests:
                self._candidates |= {each: self._free_matches(each) for each in alternatives}
        except SelectorError as error:
            self.error = str(error)
            return None
        if not (self._has_enough() and self._serve(0)):
            return None
        first = self._candidates[self._picks[0].alternative] if self._picks else []
        return Solution(self._claims, self._picks, self._fallbacks, sum(each.device.size for each in first))

    def _free_matches(self, wanted: Alternative) -> list[Match]:
        suitable = []
        for pool in self._pools:
            if matches := pool.matches(wanted):
                if pool.key not in self._taken:
                    self._taken[pool.key] = self._taken_in(pool)
                local = not pool.spans_nodes and len(pool.node_names) == 1
                suitable += (
                    matches if local else [each for each in matches if each.device.reaches(self._node)]
                )
        free = [each for each in suitable if not each.tainted and self._loss(each, wanted) is not None]
        if wanted.count == ALL and (len(free) < len(suitable) or any(pool.warning for pool in self._pools)):
            return []
        return free

    def _has_enough(self) -> bool:
        """Count devices, which rules out most full nodes without a search."""
        wanted, devices = 0, set()
        for _, alternatives in self._requests:
            possible = [each for each in alternatives if 0 < self._count(each) <= len(self._candidates[each])]
            if not possible:
                return False
            own = {match.device for each in possible for match in self._candidates[each]}
            if not possible[0].admin_access and not any(device.values.shareable for device in own):
                wanted += min(map(self._count, possible))
                devices |= own
        return wanted <= len(devices)

    def _count(self, wanted: Alternative) -> int:
        return wanted.count or len(self._candidates[wanted])

    def _serve(self, request: int) -> bool:
        if request == len(self._requests):
            return True
        claim, alternatives = self._requests[request]
        room = min(
            MOST_RESULTS - sum(pick.claim == claim for pick in self._picks), MOST_DEVICES - len(self._picks)
        )
        for index, wanted in enumerate(alternatives):
            count = self._count(wanted)
            if 0 < count <= room and self._choose(request, wanted, self._candidates[wanted], count):
                self._fallbacks += index
                return True
        return False

    def _choose(self, request: int, wanted: Alternative, candidates: Sequence[Match], count: int) -> bool:
        """Pick `count` more devices. One that has failed is not offered again below, so no set is tried twice."""
        if not count:
            return self._serve(request + 1)
        claim = self._requests[request][0]
        ranked = sorted(
            (
                (loss, match)
                for match in candidates
                if (loss := self._loss(match, wanted)) is not None and self._allows(claim, wanted, match)
            ),
            key=itemgetter(0),
        )
        failed: set[Hashable] = set()
        for place, (loss, match) in enumerate(ranked[: max(0, len(ranked) - count + 1)]):
            if failed and self._kind(match) in failed:
                continue
            self._steps -= 1
            if self.gave_up:
                return False
            device = match.device
            before = self._taken[device.pool]
            if not wanted.admin_access:
                after = self._taken[device.pool] = before.copy()
                after.take(device, match.consumed if device.values.shareable else None)
            self._picks.append(Pick(claim, wanted, match, loss))
            rest = [each for _, each in ranked[place + 1 :]] if count > 1 else []
            if self._choose(request, wanted, rest, count - 1):
                return True
            self._picks.pop()
            self._taken[device.pool] = before
            failed.add(self._kind(match))
        return False

    def _loss(self, match: Match, wanted: Alternative) -> float | None:
        loss = 0 if wanted.admin_access else self._taken[match.device.pool].loss(match)
        return loss + _SLOW_TO_BIND if loss is not None and match.device.spec.binding_conditions else loss

    def _allows(self, claim: int, wanted: Alternative, match: Match) -> bool:
        device = match.device
        earlier = [pick for pick in self._picks if pick.claim == claim]
        if not device.values.shareable and any(pick.match.device is device for pick in earlier):
            return False
        for constraint in self._claims[claim].constraints:
            if constraint.covers(wanted):
                value = device.values.attribute(constraint.attribute)
                if value is None or any(
                    (pick.match.device.values.attribute(constraint.attribute) == value) == constraint.distinct
                    for pick in earlier
                    if constraint.covers(pick.alternative)
                ):
                    return False
        return True

    def _kind(self, match: Match) -> Hashable:
        """Return a key that is equal for devices of which all fail if one does."""
        device = match.device
        if device.counters or device.values.shareable or any(each.admin_access for each in self._candidates):
            return device
        return (
            *(any(each.device is device for each in matches) for matches in self._candidates.values()),
            *(
                device.values.attribute(each.attribute)
                for claim in self._claims
                for each in claim.constraints
            ),
        )
