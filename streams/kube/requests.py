"""A pod's effective request, by the kubelet's rules."""

from collections.abc import Iterable, Mapping
from typing import Any

import msgspec

from streams.errors import InvalidInputError
from streams.kube.quantity import parse_quantity
from streams.kubetypes.meta import Quantities
from streams.kubetypes.pod import Container, ContainerStatus, Pod, PodSpec, PodStatus, Resources
from streams.model.resource import CPU, LARGEST_AMOUNT, MEMORY, Resource, units_per_whole

Amounts = dict[str, int]


def read_amounts(quantities: Quantities) -> Amounts:
    """Convert a resource list to `Resource` units, rounding up."""
    amounts = {}
    for name, quantity in quantities.items():
        value = parse_quantity(quantity)
        if value.numerator < 0:
            raise InvalidInputError(f"{name} is negative: {quantity}")
        units = units_per_whole(name.removeprefix("requests.").removeprefix("limits."))
        amounts[name] = min(-(-value.numerator * units // value.denominator), LARGEST_AMOUNT)
    return amounts


def effective_request(spec: PodSpec, status: PodStatus | None = None) -> Amounts:
    """Compute what the pod holds on its node. `status` matters while a container is being resized."""
    statuses = (*status.container_statuses, *status.init_container_statuses) if status else ()
    resized = {each.name: each for each in statuses if each.resources is not None}
    infeasible = status is not None and any(
        each.type == "PodResizePending" and each.reason == "Infeasible" for each in status.conditions
    )
    sidecars: Amounts = {}
    peak: Amounts = {}
    for container in spec.init_containers:
        if container.restart_policy == "Always":
            sidecars = _total(
                (sidecars, _running_request(container, resized.get(container.name), infeasible))
            )
        else:
            peak = _largest((peak, _total((sidecars, _requested(container.resources)))))
    regular = (_running_request(each, resized.get(each.name), infeasible) for each in spec.containers)
    request = _largest((peak, _total((sidecars, *regular))))
    if spec.resources:
        # A pod-level limit stands in only where no container asks, as the API server defaults it.
        limits = {name: amount for name, amount in spec.resources.limits.items() if name not in request}
        own = read_amounts({**limits, **spec.resources.requests})
        if status and status.resources:
            actual = (read_amounts(status.resources.requests), read_amounts(status.allocated_resources))
            held = _largest(actual if infeasible else (own, *actual))
            own = {name: held.get(name, amount) for name, amount in own.items()}
        for name, amount in own.items():
            if name in (CPU, MEMORY) or name.startswith("hugepages-"):
                request[name] = amount
    request = _total((request, read_amounts(spec.overhead)))
    return {name: min(amount, LARGEST_AMOUNT) for name, amount in request.items() if amount}


def _requested(resources: Resources | None) -> Amounts:
    return read_amounts({**resources.limits, **resources.requests}) if resources else {}


def _running_request(container: Container, status: ContainerStatus | None, infeasible: bool) -> Amounts:
    if status is None or status.resources is None:
        return _requested(container.resources)
    actual = (read_amounts(status.resources.requests), read_amounts(status.allocated_resources))
    return _largest(actual if infeasible else (_requested(container.resources), *actual))


def _total(parts: Iterable[Amounts]) -> Amounts:
    total: Amounts = {}
    for part in parts:
        for name, amount in part.items():
            total[name] = total.get(name, 0) + amount
    return total


def _largest(parts: Iterable[Amounts]) -> Amounts:
    largest: Amounts = {}
    for part in parts:
        for name, amount in part.items():
            largest[name] = max(largest.get(name, 0), amount)
    return largest


def as_pod(pod: Pod | Mapping[str, Any]) -> Pod:
    """Return a typed Pod, given one or a manifest as the API server writes it."""
    try:
        return pod if isinstance(pod, Pod) else msgspec.convert({"metadata": {"name": ""}, **pod}, Pod)
    except msgspec.ValidationError as error:
        raise InvalidInputError(f"invalid Pod: {error}") from None


def get_pod_resource_request(pod: Pod | Mapping[str, Any]) -> Resource:
    """The effective request: containers, sidecars, the init peak, pod-level requests and overhead."""
    found = as_pod(pod)
    return Resource.of(effective_request(found.spec, found.status))


def get_pod_resource_without_init_containers(pod: Pod | Mapping[str, Any]) -> Resource:
    """The request once ordinary init containers have exited. Sidecars go on running, so they count."""
    found = as_pod(pod)
    sidecars = [each for each in found.spec.init_containers if each.restart_policy == "Always"]
    spec = msgspec.structs.replace(found.spec, init_containers=sidecars)
    return Resource.of(effective_request(spec, found.status))


def pod_key(pod: Pod | Mapping[str, Any]) -> str:
    """Return `namespace/name`. Re-created pods share it, so slotstream itself keys by UID."""
    metadata = as_pod(pod).metadata
    return f"{metadata.namespace}/{metadata.name}" if metadata.namespace else metadata.name
