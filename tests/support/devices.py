"""Manifests of Dynamic Resource Allocation, and the writes that a connector makes for a decision."""

import msgspec

from streams.messages import events
from tests.support.builders import manifest, pod

API = "resource.k8s.io/v1"
NVIDIA = "gpu.nvidia.com"
PCIE_ROOT = "resource.kubernetes.io/pcieRoot"
A100 = "NVIDIA A100-SXM4-40GB"
# For each profile of that card: its multiprocessors, its memory slices, and the slices at which it may start.
PROFILES = {
    "1g.5gb": (14, 1, range(7)),
    "2g.10gb": (28, 2, (0, 2, 4)),
    "3g.20gb": (42, 4, (0, 4)),
    "4g.20gb": (56, 4, (0,)),
    "7g.40gb": (98, 8, (0,)),
}


def cel(*expressions):
    return [{"cel": {"expression": each}} for each in expressions]


def device_class(name="gpu", *selectors, **spec):
    return manifest(API, "DeviceClass", name, spec={"selectors": cel(*selectors), **spec})


def device(name, attributes=None, memory="40Gi", **fields):
    def typed(value):
        kinds = {bool: "bool", int: "int", str: "string"}
        return value if isinstance(value, dict) else {kinds[type(value)]: value}

    values = {key: typed(value) for key, value in (attributes or {}).items()}
    return {"name": name, "attributes": values, "capacity": {"memory": {"value": memory}}, **fields}


def resource_slice(pool, devices, *, name=None, driver=NVIDIA, generation=1, slices=1, **spec):
    """It is for the node of the pool's name, unless `spec` gives another reach."""
    local = spec.keys().isdisjoint(("nodeName", "nodeSelector", "allNodes", "perDeviceNodeSelection"))
    spec |= {"nodeName": pool} if local else {}
    spec |= {"driver": driver, "devices": devices}
    spec["pool"] = {"name": pool, "generation": generation, "resourceSliceCount": slices}
    return manifest(API, "ResourceSlice", name or f"{pool}-{driver}", spec=spec)


def cards(node_name, count, model=A100):
    devices = [device(f"gpu-{i}", {"productName": model, "uuid": f"{node_name}-{i}"}) for i in range(count)]
    return resource_slice(node_name, devices)


def mig_cards(node_name, count, profiles=PROFILES):
    """One slice for each card, which offers every placement of every profile."""

    def counters(multiprocessors, slices):
        memory = {f"memory-slice-{each}": {"value": "1"} for each in slices}
        return {"multiprocessors": {"value": str(multiprocessors)}, **memory}

    return [
        resource_slice(
            node_name,
            [
                device(
                    f"gpu-{card}-{profile[:2]}-{start}",
                    {"productName": A100, "profile": profile, "parentUUID": f"{node_name}-{card}"},
                    f"{profile[3:-2]}Gi",
                    consumesCounters=[
                        {"counterSet": f"gpu-{card}", "counters": counters(sms, range(start, start + size))}
                    ],
                )
                for profile, (sms, size, starts) in profiles.items()
                for start in starts
            ],
            name=f"{node_name}-card-{card}",
            slices=count,
            sharedCounters=[{"name": f"gpu-{card}", "counters": counters(98, range(8))}],
        )
        for card in range(count)
    ]


def exactly(count=1, *selectors, name="gpu", of="gpu", **fields):
    amount = {"allocationMode": "All"} if count == "All" else {"count": count}
    return {
        "name": name,
        "exactly": {"deviceClassName": of, "selectors": cel(*selectors), **amount, **fields},
    }


def has_profile(profile):
    return f"device.attributes['{NVIDIA}'].profile == '{profile}'"


PROFILE_MEANINGS = {
    has_profile(profile): lambda device, profile=profile: device.attribute("profile") == {"string": profile}
    for profile in PROFILES
}
"""For `DeviceCheck`."""


def mig(profile, name="gpu", count=1):
    return exactly(count, has_profile(profile), name=name)


def first_available(name, *requests):
    return {"name": name, "firstAvailable": [{"name": each["name"], **each["exactly"]} for each in requests]}


def claim(name, *requests, constraints=(), namespace="ml"):
    spec = {"devices": {"requests": list(requests or [exactly()]), "constraints": list(constraints)}}
    return manifest(API, "ResourceClaim", name, namespace, spec=spec)


def naming(*claim_names):
    """Keywords for `pod` and `gang`."""
    return {"resourceClaims": [{"name": each, "resourceClaimName": each} for each in claim_names]}


def claimant(name, *requests, constraints=(), **options):
    """A claim, and a pod of the same name that uses it."""
    own = claim(name, *requests, constraints=constraints, namespace=options.get("namespace", "ml"))
    return [own, pod(name, 0, **naming(name), **options)]


def gang_with_claims(name, size, *requests, **options):
    marks = {"slotstream/gang": name, "slotstream/gang-size": str(size)}
    return [
        each for i in range(size) for each in claimant(f"{name}-{i}", *requests, annotations=marks, **options)
    ]


def placements(outcome):
    return {each.pod: each for event in outcome.of(events.Placed) for each in event.data.placements}


def given(outcome):
    """Device names by pod name."""
    return {
        name: [result.device for each in placement.resource_claims for result in each.results]
        for name, placement in placements(outcome).items()
    }


def allocation_of(decided):
    """A claim's `status.allocation`, from its part of a placement."""
    return msgspec.to_builtins(
        {"devices": {"results": decided.results}, "nodeSelector": decided.node_selector}
    )


def without_uid(made):
    """For a real API server, which gives its own."""
    return {**made, "metadata": {**made["metadata"], "uid": None}}


def written_claims(cluster, outcome):
    """The named claims of an outcome's decisions, allocated and reserved."""
    written = {}
    for placement in placements(outcome).values():
        for each in (each for each in placement.resource_claims if each.uid):
            found = written.get(each.uid) or cluster.objects[each.uid]
            status = found.get("status") or {"reservedFor": []}
            holder = {"resource": "pods", "name": placement.pod, "uid": placement.uid}
            status = {"allocation": allocation_of(each), **status}
            written[each.uid] = {
                **found,
                "status": status | {"reservedFor": [*status["reservedFor"], holder]},
            }
    return list(written.values())


def start(cluster, *manifests):
    """Like `Scenario.start`, with the claims written first."""
    outcome = cluster.apply(*manifests)
    cluster.apply(written_claims(cluster, outcome))
    cluster.confirm(outcome)
    return outcome


def cleared(cluster, name, namespace="ml"):
    """A claim as the controller leaves it once its pods have gone."""
    return {**cluster.objects[f"resourceclaim-{namespace}-{name}"], "status": {}}
