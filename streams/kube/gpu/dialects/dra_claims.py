"""The demand side of Dynamic Resource Allocation: what a pod holds through its claims."""

from fractions import Fraction
from typing import NamedTuple

from streams.kube.gpu.details import UseDetails
from streams.kube.gpu.dialects import portions
from streams.kube.gpu.dialects.dra_slices import DIALECT, Pool, Slices, memory_in
from streams.kube.gpu.dialects.portions import Taken
from streams.kubetypes.devices import DeviceResult, ResourceClaim
from streams.kubetypes.pod import Pod
from streams.model.gpus import NO_USE, GpuUse, NodeGpus

PROBLEM = "pods with DRA resource claims are counted, but only the cluster's own scheduler can place them"

_Key = tuple[str, str]


class _Granted(NamedTuple):
    devices: list[DeviceResult]
    holders: set[str]

    @property
    def pools(self) -> set[Pool]:
        return {(device.driver, device.pool) for device in self.devices}


class Claims:
    def __init__(self, slices: Slices) -> None:
        self._slices = slices
        self._granted: dict[_Key, _Granted] = {}
        self._in_pool: dict[Pool, set[_Key]] = {}

    def observe(self, claim: ResourceClaim, *, deleted: bool) -> set[str]:
        """Note a claim's change, and return the UIDs of the pods that hold it or did."""
        namespace = claim.metadata.namespace
        key = (namespace, claim.metadata.name)
        before = self._granted.pop(key, _Granted([], set()))
        for pool in before.pools:
            self._in_pool[pool].discard(key)
            if not self._in_pool[pool]:
                del self._in_pool[pool]
        if deleted or claim.status.allocation is None:
            return before.holders
        devices = {
            (each.driver, each.pool, each.device, each.share_id): each
            for each in claim.status.allocation.devices.results
            if each.driver in self._slices.drivers and not each.admin_access
        }
        holders = {
            h.uid or f"{namespace}/{h.name}" for h in claim.status.reserved_for if h.resource == "pods"
        }
        granted = self._granted[key] = _Granted(list(devices.values()), holders)
        for pool in granted.pools:
            self._in_pool.setdefault(pool, set()).add(key)
        return before.holders | holders

    def holders_in(self, pools: set[Pool]) -> set[str]:
        keys = (key for pool in pools for key in self._in_pool.get(pool, ()))
        return {uid for key in keys for uid in self._granted[key].holders}

    def stands_in_for_resources(self, pod: Pod) -> bool:
        """Whether the pod's `nvidia.com/gpu` was turned into a claim, so that both name the same GPUs."""
        granted = self._granted.get((pod.metadata.namespace, _extended_claim(pod)))
        return bool(granted and granted.devices)

    def use(self, pod: Pod, node: NodeGpus | None) -> GpuUse:
        details = UseDetails(DIALECT)
        located: dict[int, Taken] = {}
        elsewhere = []
        provisional = False
        for name in _claim_names(pod):
            granted = self._granted.get((pod.metadata.namespace, name))
            if granted is None:
                provisional = True
                continue
            provisional |= bool(granted.devices) and pod.metadata.uid not in granted.holders
            holders = len(granted.holders | {pod.metadata.uid})
            for result in granted.devices:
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
        consumed = memory_in(result.consumed_capacity)
        part = min(consumed / device.memory, Fraction(1)) if consumed and device.memory else 1
        return device.card, device.share * part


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
