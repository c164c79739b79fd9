"""The demand side of Dynamic Resource Allocation: what a pod holds through its claims."""

from fractions import Fraction
from typing import NamedTuple

from streams.kube.gpu.details import UseDetails
from streams.kube.gpu.dialects import portions
from streams.kube.gpu.dialects.dra_slices import DIALECT, Pool, Slices, amount, memory_in
from streams.kube.gpu.dialects.portions import Taken
from streams.kubetypes.devices import DeviceResult, ResourceClaim
from streams.kubetypes.pod import Pod
from streams.model.gpus import NO_USE, GpuUse, NodeGpus

_Key = tuple[str, str]
_ENDED_USERS_KEPT = 256
Period = tuple[int, int | None]
"""When a pod held its claims: a start, and an end if it has ended."""


class _Granted(NamedTuple):
    devices: list[DeviceResult]
    holders: set[str]
    for_group: bool = False
    """Reserved for a PodGroup or the like, so the claim does not list its pods."""

    @property
    def pools(self) -> set[Pool]:
        return {(device.driver, device.pool) for device in self.devices}


class Claims:
    def __init__(self, slices: Slices) -> None:
        self._slices = slices
        self._granted: dict[_Key, _Granted] = {}
        self._in_pool: dict[Pool, set[_Key]] = {}
        self._users: dict[_Key, dict[str, Period]] = {}
        self._released: dict[tuple[str, str], _Granted] = {}
        """What a claim last held for a pod that it has dropped, by the claim's name and the pod's UID."""

    def observe(self, claim: ResourceClaim, *, deleted: bool) -> set[str]:
        """Note a claim's change, and return the UIDs of the pods that hold it or did."""
        namespace = claim.metadata.namespace
        key = (namespace, claim.metadata.name)
        before = self._granted.pop(key, _Granted([], set()))
        for pool in before.pools:
            self._in_pool[pool].discard(key)
            if not self._in_pool[pool]:
                del self._in_pool[pool]
        users = set(self._users.get(key, ()))
        if deleted or claim.status.allocation is None:
            self._forget_ended(key, 0)
            return before.holders | users
        granted = self._granted[key] = self._read(claim)
        for pool in granted.pools:
            self._in_pool.setdefault(pool, set()).add(key)
        return before.holders | granted.holders | users

    def note_released(self, claim: ResourceClaim, pod_uid: str) -> None:
        """Note a claim as it was before it dropped this pod."""
        self._released[claim.metadata.name, pod_uid] = self._read(claim)

    def forget_released(self, name: str, pod_uid: str) -> None:
        del self._released[name, pod_uid]

    def _granted_to(self, pod: Pod, name: str) -> _Granted | None:
        """A pod that has yet to end may have been dropped before its binding, and then been given other devices."""
        granted = self._granted.get((pod.metadata.namespace, name))
        released = self._released.get((name, pod.metadata.uid))
        if (
            released is None
            or not (pod.metadata.deletion_timestamp or pod.status.phase in ("Succeeded", "Failed"))
            or (granted and pod.metadata.uid in granted.holders)
            # Who else used such a device at the time is not known.
            or any(map(self._is_unmetered, released.devices))
        ):
            return granted
        return released

    def _read(self, claim: ResourceClaim) -> _Granted:
        namespace, allocation = claim.metadata.namespace, claim.status.allocation
        devices = {
            (each.driver, each.pool, each.device, each.share_id): each
            for each in (allocation.devices.results if allocation else ())
            if each.driver in self._slices.drivers and not each.admin_access
        }
        holders = {
            h.uid or f"{namespace}/{h.name}" for h in claim.status.reserved_for if h.resource == "pods"
        }
        for_group = any(each.resource != "pods" for each in claim.status.reserved_for)
        return _Granted(list(devices.values()), holders, for_group)

    def holders_in(self, pools: set[Pool]) -> set[str]:
        keys = (key for pool in pools for key in self._in_pool.get(pool, ()))
        return {uid for key in keys for uid in (*self._granted[key].holders, *self._users.get(key, ()))}

    def note_user(self, pod: Pod, period: Period) -> None:
        """Note when a bound pod holds its claims."""
        for key in _claim_keys(pod):
            self._users.setdefault(key, {})[pod.metadata.uid] = period
            if period[1] is not None:
                self._forget_ended(key, _ENDED_USERS_KEPT if key in self._granted else 0)

    def _forget_ended(self, key: _Key, kept: int) -> None:
        users = self._users.get(key, {})
        for uid in [uid for uid, (_, end) in users.items() if end is not None][::-1][kept:]:
            del users[uid]
        if not users:
            self._users.pop(key, None)

    def sharers(self, pod: Pod) -> dict[str, Period]:
        """The pods, this one included, that divide a device which no claim divides among them."""
        found: dict[str, Period] = {}
        for key in _claim_keys(pod):
            for result in self._granted[key].devices if key in self._granted else ():
                found |= self._sharers(key, result) or {}
        return found

    def _sharers(self, key: _Key, result: DeviceResult) -> dict[str, Period] | None:
        if self._is_unmetered(result):
            keys = [
                other
                for other in self._in_pool[result.driver, result.pool]
                if any(each.device == result.device for each in self._granted[other].devices)
            ]
        elif key in self._granted and self._granted[key].for_group:
            keys = [key]
        else:
            return None
        return {uid: period for each in keys for uid, period in self._users.get(each, {}).items()}

    def _is_unmetered(self, result: DeviceResult) -> bool:
        """Whether it is a share that consumes nothing of its device."""
        offered = self._slices.device((result.driver, result.pool), result.device)
        return bool(offered and result.share_id and not self._consumed(result))

    def stands_in_for_resources(self, pod: Pod) -> bool:
        """Whether the pod's `nvidia.com/gpu` was turned into a claim, so that both name the same GPUs."""
        granted = self._granted_to(pod, _extended_claim(pod))
        return bool(granted and granted.devices)

    def use(self, pod: Pod, node: NodeGpus | None, at: int) -> GpuUse:
        details = UseDetails(DIALECT)
        located: dict[int, Taken] = {}
        elsewhere = []
        provisional = False
        for name in _claim_names(pod):
            granted = self._granted_to(pod, name)
            if granted is None:
                provisional = True
                continue
            listed = granted.for_group or pod.metadata.uid in granted.holders
            provisional |= bool(granted.devices) and not listed
            for result in granted.devices:
                sharers = self._sharers((pod.metadata.namespace, name), result)
                present = granted.holders if sharers is None else _present(sharers, at)
                holders = len(present | {pod.metadata.uid})
                card, share = self._share(result)
                if not card:
                    provisional = True
                    details.warnings.append(
                        f"no ResourceSlice has the device {result.device}: it counts as 1"
                    )
                if node and card and card in node.card_uuids[: node.cards]:
                    index = node.card_uuids.index(card)
                    located[index] = Taken(located.get(index, Taken(Fraction(0))).share + share / holders)
                else:
                    elsewhere.append(Taken(share / holders))
        if not (located or elsewhere or provisional):
            return NO_USE
        return portions.use(located, elsewhere, details, provisional=provisional or node is None)

    def _share(self, result: DeviceResult) -> tuple[str, Fraction]:
        device = self._slices.device((result.driver, result.pool), result.device)
        if device is None:
            return "", Fraction(1)
        return device.card, device.share * (self._consumed(result) or 1)

    def _consumed(self, result: DeviceResult) -> Fraction:
        """The part of a device that a share consumes: of its memory, or else of any other capacity."""
        device = self._slices.device((result.driver, result.pool), result.device)
        if device is None:
            return Fraction(0)
        if (memory := memory_in(result.consumed_capacity)) and device.memory:
            return min(memory / device.memory, Fraction(1))
        parts = (
            amount(quantity) / device.capacity[name]
            for name, quantity in result.consumed_capacity.items()
            if device.capacity.get(name)
        )
        return min(max(parts, default=Fraction(0)), Fraction(1))


def _present(sharers: dict[str, Period], at: int) -> set[str]:
    return {uid for uid, (start, end) in sharers.items() if start <= at and (end is None or at < end)}


def _claim_keys(pod: Pod) -> list[_Key]:
    return [(pod.metadata.namespace, name) for name in _claim_names(pod) if name]


def _extended_claim(pod: Pod) -> str:
    return str((pod.status.extended_resource_claim_status or {}).get("resourceClaimName", ""))


def _claim_names(pod: Pod) -> list[str]:
    """Return the pod's distinct claims. One that is yet to be made from its template has an empty name."""
    generated = {each.name: each.resource_claim_name for each in pod.status.resource_claim_statuses}
    names = {_extended_claim(pod)} - {""}
    for claim in pod.spec.resource_claims:
        if claim.resource_claim_name or claim.name not in generated:
            names.add(claim.resource_claim_name)
        elif generated[claim.name]:
            names.add(generated[claim.name])
    return sorted(names)
