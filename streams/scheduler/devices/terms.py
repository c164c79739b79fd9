"""Reads what a claim, or a pod's extended resources, ask for."""

from collections.abc import Sequence

from msgspec.json import encode

from streams.errors import InvalidInputError
from streams.kube.quantity import whole_value
from streams.kubetypes.devices import ExactRequest, ResourceClaimSpec
from streams.kubetypes.pod import PodSpec
from streams.messages.events import ExtendedRequest
from streams.model.devices import ALL, Alternative, ClaimTerms, Constraint
from streams.scheduler.devices.pools import billionths
from streams.scheduler.devices.search import MOST_RESULTS
from streams.scheduler.devices.supply import Supply, expressions


class NotReadyError(Exception):
    """A pod must wait for a claim or a class."""


def claim_terms(spec: ResourceClaimSpec, supply: Supply) -> ClaimTerms:
    """Raises NotReadyError for a missing class, and InvalidInputError for what cannot be honoured."""
    if spec.unknown_fields:
        raise InvalidInputError(f"this version of slotstream does not know {', '.join(spec.unknown_fields)}")
    requests = []
    for request in spec.devices.requests:
        ways = [(f"{request.name}/{each.name}", each) for each in request.first_available]
        ways = [(request.name, request.exactly)] if request.exactly else ways
        if not ways:
            raise InvalidInputError(f"the request {request.name} has neither exactly nor firstAvailable")
        requests.append(tuple(read_alternative(name, each, supply) for name, each in ways))
    if not requests:
        raise InvalidInputError("it requests no device")
    if sum(min(each.count or 1 for each in ways) for ways in requests) > MOST_RESULTS:
        raise InvalidInputError(f"it requests more than {MOST_RESULTS} devices")
    constraints = tuple(
        Constraint(c.match_attribute or c.distinct_attribute, not c.match_attribute, frozenset(c.requests))
        for c in spec.devices.constraints
    )
    key = encode((spec.devices, [each.selectors for ways in requests for each in ways]))
    return ClaimTerms(key, tuple(requests), constraints)


def read_alternative(name: str, request: ExactRequest, supply: Supply) -> Alternative:
    device_class = supply.device_class(request.device_class_name)
    if device_class is None:
        raise NotReadyError(f"the DeviceClass {request.device_class_name} does not exist")
    if request.allocation_mode not in ("ExactCount", "All"):
        raise InvalidInputError(f"the request {name} has the unknown mode {request.allocation_mode[:40]}")
    if request.allocation_mode == "ExactCount" and request.count < 1:
        raise InvalidInputError(f"the request {name} has a count below 1")
    selectors = expressions((*device_class.spec.selectors, *request.selectors))
    asked = request.capacity.requests if request.capacity else {}
    return Alternative(
        name,
        selectors,
        ALL if request.allocation_mode == "All" else request.count,
        bool(request.admin_access),
        request.tolerations,
        {key: billionths(amount) for key, amount in asked.items()},
        encode((selectors, request.admin_access, request.tolerations, asked)),
    )


def extended_terms(spec: PodSpec, supply: Supply) -> ClaimTerms | None:
    """Return the claim for a pod's resources that classes answer to, with the names that kube-scheduler gives."""
    wanted = []
    for i, container in enumerate((*spec.init_containers, *spec.containers)):
        asked = container.resources.limits | container.resources.requests if container.resources else {}
        for j, resource in enumerate(sorted(asked)):
            if (found := supply.class_for(resource)) and (count := whole_value(asked[resource])) > 0:
                name = f"container-{i}-request-{j}"
                wanted.append(ExtendedRequest(name, container.name, resource, found.metadata.name, count))
    requests = [
        (read_alternative(each.request, ExactRequest("", each.device_class, count=each.count), supply),)
        for each in wanted
    ]
    key = encode((wanted, [each.selectors for (each,) in requests]))
    return ClaimTerms(key, tuple(requests), extended=tuple(wanted)) if wanted else None


def only_requests(terms: ClaimTerms, kept: Sequence[int]) -> ClaimTerms:
    """Cut a claim for extended resources down to some of its requests."""
    requests, extended = tuple(terms.requests[i] for i in kept), tuple(terms.extended[i] for i in kept)
    return ClaimTerms(terms.key + encode(kept), requests, extended=extended)
