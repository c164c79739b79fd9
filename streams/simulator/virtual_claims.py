"""The ResourceClaims of a virtual cluster, as kube-controller-manager and the connector would write them."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

import msgspec
from msgspec.structs import replace

from streams.kubetypes.devices import (
    AllocationResult,
    ClaimHolder,
    DeviceResults,
    ResourceClaim,
    ResourceClaimSpec,
    ResourceClaimStatus,
)
from streams.kubetypes.meta import Metadata, OwnerReference
from streams.kubetypes.pod import Pod, PodResourceClaim
from streams.messages.base import encode
from streams.messages.events import ClaimAllocation
from streams.messages.frames import Delete, FrameEvent, Put
from streams.scheduler.devices.catalog import CLAIM


class VirtualClaims:
    """A claim that was made for a pod goes with it, and others stay. The methods add their changes to `events`."""

    def __init__(self) -> None:
        self._claims: dict[tuple[str, str], ResourceClaim] = {}
        self._of_pod: defaultdict[str, dict[tuple[str, str], None]] = defaultdict(dict)
        """By a pod's UID, the claims that it owns or holds."""

    def adopt(self, claims: Iterable[ResourceClaim]) -> None:
        """Take on claims that the engine has already."""
        for claim in claims:
            key = (claim.metadata.namespace, claim.metadata.name)
            self._claims[key] = claim
            for uid in (*_owners(claim), *(holder.uid for holder in claim.status.reserved_for)):
                self._of_pod[uid][key] = None

    def templates_of(self, pod: Pod) -> dict[str, ResourceClaimSpec]:
        """Return what `create` needs to make the claims of a pod's replacement."""
        namespace = pod.metadata.namespace
        return {
            each.name: claim.spec
            for each in pod.status.resource_claim_statuses
            if (claim := self._claims.get((namespace, each.resource_claim_name)))
        }

    def create(self, pod: Pod, templates: Mapping[str, ResourceClaimSpec], events: list[FrameEvent]) -> Pod:
        """Make a pod's claims from their templates, and return the pod with their names."""
        statuses = []
        for entry, spec in templates.items():
            claim = ResourceClaim(_metadata(pod, entry), spec)
            self._put(pod, claim, events)
            statuses.append(PodResourceClaim(entry, claim.metadata.name))
        return replace(pod, status=replace(pod.status, resource_claim_statuses=statuses))

    def allocate(self, pod: Pod, decided: Sequence[ClaimAllocation], events: list[FrameEvent]) -> Pod:
        """Write a placement's devices. The pod that is returned names its claim for extended resources."""
        holder = ClaimHolder(name=pod.metadata.name, uid=pod.metadata.uid)
        for each in decided:
            if each.extended_requests:
                claim = ResourceClaim(_metadata(pod, "extended-resources"))
                made = {"resourceClaimName": claim.metadata.name}
                pod = replace(pod, status=replace(pod.status, extended_resource_claim_status=made))
            else:
                claim = self._claims[pod.metadata.namespace, each.name]
            allocation = claim.status.allocation or AllocationResult(
                DeviceResults(each.results), each.node_selector
            )
            status = ResourceClaimStatus(allocation, [*claim.status.reserved_for, holder])
            self._put(pod, replace(claim, status=status), events)
        return pod

    def delete(self, pod: Pod, events: list[FrameEvent]) -> None:
        uid = pod.metadata.uid
        for key in [key for key in self._of_pod.pop(uid, ()) if key in self._claims]:
            claim = self._claims.pop(key)
            if uid in _owners(claim):
                events.append(Delete(CLAIM, msgspec.Raw(encode(claim))))
                continue
            holders = [each for each in claim.status.reserved_for if each.uid != uid]
            status = ResourceClaimStatus(claim.status.allocation if holders else None, holders)
            self._claims[key] = replace(claim, status=status)
            events.append(Put(CLAIM, msgspec.Raw(encode(self._claims[key]))))

    def _put(self, pod: Pod, claim: ResourceClaim, events: list[FrameEvent]) -> None:
        key = (claim.metadata.namespace, claim.metadata.name)
        self._claims[key], self._of_pod[pod.metadata.uid][key] = claim, None
        events.append(Put(CLAIM, msgspec.Raw(encode(claim))))


def _owners(claim: ResourceClaim) -> list[str]:
    return [each.uid for each in claim.metadata.owner_references if each.kind == "Pod"]


def _metadata(pod: Pod, suffix: str) -> Metadata:
    name = f"{pod.metadata.uid}-{suffix}"
    owner = OwnerReference(kind="Pod", name=pod.metadata.name, uid=pod.metadata.uid, controller=True)
    return Metadata(name, pod.metadata.namespace, name, owner_references=[owner])
