"""Reads what a claim, or a pod's extended resources, ask for."""

from collections.abc import Collection

from msgspec.json import encode

from streams.errors import InvalidInputError
from streams.kube.quantity import whole_value
from streams.kubetypes.devices import ExactRequest, ResourceClaimSpec
from streams.kubetypes.pod import PodSpec
from streams.messages.events import ExtendedRequest
from streams.model.devices import ALL, Alternative, Constraint, ParsedClaim
from streams.scheduler.devices.catalog import DeviceCatalog, expressions
from streams.scheduler.devices.pools import billionths
from streams.scheduler.devices.search import MOST_RESULTS


class NotReadyError(Exception):
    """A pod must wait for a claim or a class."""


def parse_claim(spec: ResourceClaimSpec, catalog: DeviceCatalog) -> ParsedClaim:
    """Raises NotReadyError for a missing class, and InvalidInputError for what cannot be honoured."""
    if spec.unknown_fields:
        raise InvalidInputError(f"this version of slotstream does not know {', '.join(spec.unknown_fields)}")
    requests = []
    for request in spec.devices.requests:
        ways = [(f"{request.name}/{each.name}", each) for each in request.first_available]
        ways = [(request.name, request.exactly)] if request.exactly else ways
        if not ways:
            raise InvalidInputError(f"the request {request.name} has neither exactly nor firstAvailable")
        requests.append(tuple(read_alternative(name, each, catalog) for name, each in ways))
    if not requests:
        raise InvalidInputError("it requests no device")
    if sum(min(each.count or 1 for each in ways) for ways in requests) > MOST_RESULTS:
        raise InvalidInputError(f"it requests more than {MOST_RESULTS} devices")
    constraints = tuple(
        Constraint(c.match_attribute or c.distinct_attribute, not c.match_attribute, frozenset(c.requests))
        for c in spec.devices.constraints
    )
    key = encode((spec.devices, [each.selectors for ways in requests for each in ways]))
    return ParsedClaim(key, tuple(requests), constraints)


def read_alternative(name: str, request: ExactRequest, catalog: DeviceCatalog) -> Alternative:
    device_class = catalog.device_class(request.device_class_name)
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


def extended_claim(spec: PodSpec, catalog: DeviceCatalog) -> ParsedClaim | None:
    """Return the claim for a pod's resources that classes answer to, with the names that kube-scheduler gives."""
    own, borrowed = list[ExtendedRequest](), list[ExtendedRequest]()
    for i, container in reversed(list(enumerate((*spec.init_containers, *spec.containers)))):
        asked = container.resources.limits | container.resources.requests if container.resources else {}
        ends_first = i < len(spec.init_containers) and container.restart_policy != "Always"
        for j, resource in reversed(list(enumerate(sorted(asked)))):
            if not (found := catalog.class_for(resource)) or (count := whole_value(asked[resource])) <= 0:
                continue
            # An init container has ended before the later containers start, so it can use their devices.
            later = [each for each in own if ends_first and each.resource == resource and each.count >= count]
            name = min(later, key=lambda each: each.count).request if later else f"container-{i}-request-{j}"
            request = ExtendedRequest(name, container.name, resource, found.metadata.name, count)
            (borrowed if later else own).insert(0, request)
    requests = [
        (read_alternative(each.request, ExactRequest("", each.device_class, count=each.count), catalog),)
        for each in own
    ]
    key = encode((own, borrowed, [each.selectors for (each,) in requests]))
    return ParsedClaim(key, tuple(requests), extended=(*own, *borrowed)) if own else None


def for_resources(parsed: ParsedClaim, resources: Collection[str]) -> ParsedClaim:
    """Cut a claim for extended resources down to some of them."""
    extended = tuple(each for each in parsed.extended if each.resource in resources)
    names = {each.request for each in extended}
    requests = tuple(ways for ways in parsed.requests if ways[0].name in names)
    return ParsedClaim(parsed.key + encode(sorted(resources)), requests, extended=extended)
