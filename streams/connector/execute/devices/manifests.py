"""The parts of ResourceClaims that a scheduler writes and reads."""

from collections.abc import Iterator, Mapping

import msgspec

from streams.connector.client.rest import Manifest
from streams.connector.execute.steps import NotReadyError
from streams.messages.events import ClaimAllocation, Placement

FINALIZER = "resource.kubernetes.io/delete-protection"
"""kube-controller-manager frees the devices of a claim only if it has this."""
_EXTENDED = "resource.kubernetes.io/extended-resource-claim"
_LONGEST_PREFIX = 200


def extended_claim_name(pod: Placement) -> str:
    """The same for every attempt, so that a creation whose answer was lost makes no second claim."""
    return f"{pod.pod[:_LONGEST_PREFIX].rstrip('.-')}-extended-resources-{pod.uid[:8]}"


def extended_claim(api_version: str, pod: Placement, wanted: ClaimAllocation) -> Manifest:
    requests = [
        {
            "name": each.request,
            "exactly": {
                "deviceClassName": each.device_class,
                "allocationMode": "ExactCount",
                "count": each.count,
            },
        }
        # An init container may use the request of a later container.
        for each in {
            each.request: each for each in sorted(wanted.extended_requests, key=lambda r: r.count)
        }.values()
    ]
    owner = {"apiVersion": "v1", "kind": "Pod", "name": pod.pod, "uid": pod.uid, "controller": True}
    return {
        "apiVersion": api_version,
        "kind": "ResourceClaim",
        "metadata": {
            "name": extended_claim_name(pod),
            "annotations": {_EXTENDED: "true"},
            "ownerReferences": [owner],
            "finalizers": [FINALIZER],
        },
        "spec": {"devices": {"requests": requests}},
    }


def extended_claim_status(pod: Placement, wanted: ClaimAllocation) -> Manifest:
    """Tells the kubelet which container gets the devices of which request."""
    mappings = [
        {"containerName": each.container, "resourceName": each.resource, "requestName": each.request}
        for each in wanted.extended_requests
    ]
    return {"resourceClaimName": extended_claim_name(pod), "requestMappings": mappings}


def extended_owner(claim: Manifest) -> str | None:
    """Return the UID of the pod for whose extended resources a scheduler made this claim, if one did."""
    metadata = claim["metadata"]
    if metadata.get("annotations", {}).get(_EXTENDED) != "true":
        return None
    return next((each["uid"] for each in metadata.get("ownerReferences", ()) if each.get("controller")), None)


def holders(claim: Manifest) -> list[Manifest]:
    return list(claim.get("status", {}).get("reservedFor", ()))


def allocation_of(claim: Manifest) -> Manifest | None:
    found: Manifest | None = claim.get("status", {}).get("allocation")
    return found


def classes_used(claim: Manifest, wanted: ClaimAllocation) -> dict[str, list[str]]:
    """Return the requests and chosen alternatives that got devices, by their DeviceClass."""
    served = {result.request for result in wanted.results}
    used: dict[str, list[str]] = {}
    for request, device_class in _requests(claim):
        if request in served:
            used.setdefault(device_class, []).append(request)
    return used


def new_allocation(
    claim: Manifest, wanted: ClaimAllocation, classes: Mapping[str, Manifest], now: str
) -> Manifest:
    """Join the decision's devices with the configuration of the classes and then of the claim."""
    config = [
        {"source": "FromClass", "requests": requests, **entry}
        for name, requests in classes_used(claim, wanted).items()
        for entry in classes[name]["spec"].get("config", ())
    ]
    chosen = {
        name for result in wanted.results for name in (result.request, result.request.partition("/")[0])
    }
    config += [
        {"source": "FromClaim", **entry}
        for entry in claim["spec"].get("devices", {}).get("config", ())
        if not entry.get("requests") or not chosen.isdisjoint(entry["requests"])
    ]
    devices = {"results": msgspec.to_builtins(wanted.results), "config": config}
    allocation: Manifest = {"devices": devices, "allocationTimestamp": now}
    if wanted.node_selector is not None:
        allocation["nodeSelector"] = msgspec.to_builtins(wanted.node_selector)
    return allocation


def agrees(allocation: Manifest, wanted: ClaimAllocation, nodes: set[str]) -> bool:
    """Whether an allocation that exists has the decision's devices, and names no other node than its pods'."""
    present = {_identity(each) for each in _results(allocation)}
    if wanted.results and present != {_identity(each) for each in msgspec.to_builtins(wanted.results)}:
        return False
    terms = allocation.get("nodeSelector", {}).get("nodeSelectorTerms", [{}])
    return any(
        all(nodes <= set(each["values"]) for each in term.get("matchFields", ()) if each["operator"] == "In")
        for term in terms
    )


def is_ready(claim: Manifest) -> bool:
    """Whether every binding condition is true. Raises if a failure condition is."""
    name, allocation = claim["metadata"]["name"], allocation_of(claim)
    if allocation is None:
        raise NotReadyError(f"the claim {name} has lost its devices")
    reports = {
        _identity(each)[1:]: each.get("conditions") or () for each in claim["status"].get("devices", ())
    }
    ready = True
    for result in _results(allocation):
        true = {each["type"] for each in reports.get(_identity(result)[1:], ()) if each["status"] == "True"}
        if failed := true.intersection(result.get("bindingFailureConditions", ())):
            raise NotReadyError(f"the device {result['device']} of the claim {name} reports {min(failed)}")
        ready &= true.issuperset(result.get("bindingConditions", ()))
    return ready


def _results(allocation: Manifest) -> list[Manifest]:
    return list(allocation.get("devices", {}).get("results", ()))


def _identity(result: Manifest) -> tuple[str | None, ...]:
    return tuple(result.get(key) for key in ("request", "driver", "pool", "device", "shareID"))


def _requests(claim: Manifest) -> Iterator[tuple[str, str]]:
    for request in claim["spec"].get("devices", {}).get("requests", ()):
        if "exactly" in request:
            yield request["name"], request["exactly"]["deviceClassName"]
        for each in request.get("firstAvailable", ()):
            yield f"{request['name']}/{each['name']}", each["deviceClassName"]
