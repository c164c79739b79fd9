"""Which devices are in use: those that a claim lists, and those that were chosen for a placed pod."""

from collections.abc import Container, Hashable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from streams.errors import InvalidInputError
from streams.kubetypes.devices import DeviceResult, ResourceClaim
from streams.model import TaskInfo
from streams.model.devices import AllocatedClaim
from streams.model.task import RELEASING
from streams.scheduler.devices.pools import Match, Pool, PoolDevice, PoolKey, billionths


@dataclass(slots=True)
class Taken:
    """What is in use of one pool."""

    whole: set[str] = field(default_factory=set)
    shared: dict[str, dict[str, int]] = field(default_factory=dict)
    """By device, what is consumed of each capacity. The inner maps are replaced and never changed."""
    counters: dict[str, int] = field(default_factory=dict)
    """By counter set, a bit for each device in use."""

    def copy(self) -> "Taken":
        return Taken(set(self.whole), dict(self.shared), dict(self.counters))

    def loss(self, match: Match) -> float | None:
        """Return the size of what taking a device would rule out, or None if it cannot be taken."""
        device = match.device
        name = device.spec.name
        if name in self.whole:
            return None
        if (used := self.shared.get(name)) is not None:
            left = [
                (device.capacity[key] - used.get(key, 0) - amount) / (device.capacity[key] or 1)
                for key, amount in match.consumed.items()
            ]
            # The fullest shared device comes first, and any of them before an untouched one.
            fits = device.values.shareable and min(left, default=0) >= 0
            return min(left, default=0) * device.size / 2 if fits else None
        total = 0 if device.counters else device.size
        for counter_set, layout, index in device.counters:
            loss = layout.losses(self.counters.get(counter_set, 0))[index]
            if loss is None:
                return None
            total += loss
        return total

    def take(self, device: PoolDevice, consumed: dict[str, int] | None) -> None:
        """Take a share of a device, or with None all of it."""
        name = device.spec.name
        if consumed is None:
            self.whole.add(name)
        else:
            used = self.shared.get(name, {})
            self.shared[name] = used | {key: used.get(key, 0) + amount for key, amount in consumed.items()}
        for counter_set, _, index in device.counters:
            self.counters[counter_set] = self.counters.get(counter_set, 0) | 1 << index


class _Hold(NamedTuple):
    results: Sequence[DeviceResult]
    pods: frozenset[str]
    """It ends once all of these have gone. With none, nothing says that it will."""

    @property
    def pools(self) -> set[PoolKey]:
        return {(each.driver, each.pool) for each in self.results}


class Usage:
    def __init__(self) -> None:
        self.changed: set[PoolKey] = set()
        """The pools whose use may differ since the reader last emptied this."""
        self.sharers: dict[str, dict[TaskInfo, AllocatedClaim]] = {}
        """By the claim's UID, the placed pods that use it."""
        self._holds: dict[Hashable, _Hold] = {}
        self._in_pool: dict[PoolKey, dict[Hashable, _Hold]] = {}
        self._of_pod: dict[str, set[Hashable]] = {}
        self._staying: set[str] = set()

    def holds_any(self, task: TaskInfo) -> bool:
        return task.uid in self._of_pod

    def note_claim(self, key: tuple[str, str], claim: ResourceClaim | None) -> set[PoolKey]:
        """Take a claim's new state. Return the pools in which it has given something up."""
        before, after = self._drop(key), None
        if claim and claim.status.allocation:
            holders = claim.status.reserved_for
            pods = [each.uid for each in holders] if all(each.resource == "pods" for each in holders) else []
            after = _Hold(claim.status.allocation.devices.results, frozenset(pods))
            self._keep(key, after)
        return before.pools if before and before != after else set()

    def added(self, task: TaskInfo) -> None:
        if task.status is not RELEASING:
            self._staying.add(task.uid)
        self._touch(task.uid)
        if task.allocated_claims:
            self._keep(
                task.uid,
                _Hold([r for each in task.allocated_claims for r in each.results], frozenset([task.uid])),
            )
            for allocation in task.allocated_claims:
                self.sharers.setdefault(allocation.uid, {})[task] = allocation

    def removed(self, task: TaskInfo) -> None:
        self._staying.discard(task.uid)
        self._touch(task.uid)
        self._drop(task.uid)
        for uid in {allocation.uid for allocation in task.allocated_claims}:
            del self.sharers[uid][task]
            if not self.sharers[uid]:
                del self.sharers[uid]

    def taken(self, pool: Pool, *, future: bool, without: Container[str] = ()) -> Taken:
        """In `future`, holds have ended whose pods are all gone, terminating or among `without`."""
        taken, shares = Taken(), set[tuple[str, str]]()
        for hold in self._in_pool.get(pool.key, {}).values():
            if future and hold.pods and all(uid in without or uid not in self._staying for uid in hold.pods):
                continue
            for result in hold.results:
                device = pool.devices.get(result.device) if (result.driver, result.pool) == pool.key else None
                if device is None or result.admin_access:
                    continue
                if not result.share_id:
                    taken.take(device, None)
                elif (result.device, result.share_id) not in shares:
                    shares.add((result.device, result.share_id))
                    taken.take(device, _consumed(result))
        return taken

    def _touch(self, uid: str) -> None:
        for key in self._of_pod.get(uid, ()):
            self.changed |= self._holds[key].pools

    def _keep(self, key: Hashable, hold: _Hold) -> None:
        self._holds[key] = hold
        for pool in hold.pools:
            self._in_pool.setdefault(pool, {})[key] = hold
            self.changed.add(pool)
        for uid in hold.pods:
            self._of_pod.setdefault(uid, set()).add(key)

    def _drop(self, key: Hashable) -> _Hold | None:
        hold = self._holds.pop(key, None)
        pools: Iterable[PoolKey] = hold.pools if hold else ()
        for pool in pools:
            del self._in_pool[pool][key]
            if not self._in_pool[pool]:
                del self._in_pool[pool]
            self.changed.add(pool)
        for uid in hold.pods if hold else ():
            self._of_pod[uid].discard(key)
            if not self._of_pod[uid]:
                del self._of_pod[uid]
        return hold


def _consumed(result: DeviceResult) -> dict[str, int] | None:
    """A share whose amounts cannot be read takes the whole device."""
    with suppress(InvalidInputError):
        return {name: billionths(amount) for name, amount in result.consumed_capacity.items()}
    return None
