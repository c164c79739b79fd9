"""The ResourceClaims of a virtual cluster, as kube-controller-manager and the connector would write them."""

from collections.abc import Mapping, Sequence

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
    """Each claim belongs to one pod, and goes with it. The methods add their changes to `events`."""

    def __init__(self) -> None:
        self._of_pod: dict[str, dict[str, ResourceClaim]] = {}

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
                claim = self._of_pod[pod.metadata.uid][each.name]
            allocation = AllocationResult(DeviceResults(each.results), each.node_selector)
            self._put(pod, replace(claim, status=ResourceClaimStatus(allocation, [holder])), events)
        return pod

    def delete(self, pod: Pod, events: list[FrameEvent]) -> None:
        for claim in self._of_pod.pop(pod.metadata.uid, {}).values():
            events.append(Delete(CLAIM, msgspec.Raw(encode(claim))))

    def _put(self, pod: Pod, claim: ResourceClaim, events: list[FrameEvent]) -> None:
        self._of_pod.setdefault(pod.metadata.uid, {})[claim.metadata.name] = claim
        events.append(Put(CLAIM, msgspec.Raw(encode(claim))))


def _metadata(pod: Pod, suffix: str) -> Metadata:
    name = f"{pod.metadata.uid}-{suffix}"
    owner = OwnerReference(kind="Pod", name=pod.metadata.name, uid=pod.metadata.uid, controller=True)
    return Metadata(name, pod.metadata.namespace, name, owner_references=[owner])
