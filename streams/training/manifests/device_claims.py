"""Asks for a job's GPUs by DRA claims.

The jobs of a namespace share one ResourceClaimTemplate for each class and count, whose name says both.
"""

import re

from streams.training.manifests.frameworks import Manifest, replica_specs
from streams.training.manifests.rules import check_object_name, require

API = "resource.k8s.io/v1"
_CLAIM = "slotstream-gpus"
_TEMPLATE_NAME = re.compile(r"slotstream-([1-9][0-9]?)x-(.+)")
_MOST_DEVICES = 32


def claimed_devices(pod: Manifest) -> tuple[str, int]:
    """Return the class and count that `claim_devices` put into a pod's spec, or "" and 0."""
    for claim in pod.get("resourceClaims", ()):
        named = _TEMPLATE_NAME.fullmatch(claim.get("resourceClaimTemplateName", ""))
        if named and claim.get("name") == _CLAIM:
            return named[2], int(named[1])
    return "", 0


def claim_devices(pod: Manifest, container: Manifest, device_class: str, count: int) -> None:
    """Give the container that many devices of the class, in place of those of an earlier call."""
    check_object_name("device class", device_class)
    require(count <= _MOST_DEVICES, f"a claim holds at most {_MOST_DEVICES} devices, not {count}")
    name = f"slotstream-{count}x-{device_class}"
    check_object_name("claim template", name)
    for parent, field, entry in (
        (pod, "resourceClaims", {"name": _CLAIM, "resourceClaimTemplateName": name}),
        (container.setdefault("resources", {}), "claims", {"name": _CLAIM}),
    ):
        others = [each for each in parent.pop(field, ()) if each.get("name") != _CLAIM]
        if entries := [*others, entry] if count else others:
            parent[field] = entries


def devices_of(job: Manifest) -> list[tuple[str, int, int]]:
    """Return the class, the devices for each replica, and the replicas, of each role that claims any."""
    roles = replica_specs(job)
    found = (
        (*claimed_devices(each.get("template", {}).get("spec", {})), each.get("replicas", 1))
        for each in roles.values()
    )
    return [each for each in found if each[1]]


def claimed_gpus(job: Manifest) -> int:
    return sum(count * replicas for _, count, replicas in devices_of(job))


def claim_templates(job: Manifest) -> list[Manifest]:
    """Return the ResourceClaimTemplates that a generated job needs."""
    return [
        {
            "apiVersion": API,
            "kind": "ResourceClaimTemplate",
            "metadata": {
                "name": f"slotstream-{count}x-{device_class}",
                "namespace": job["metadata"]["namespace"],
            },
            "spec": {"spec": {"devices": {"requests": [_request(device_class, count)]}}},
        }
        for device_class, count in sorted({each[:2] for each in devices_of(job)})
    ]


def _request(device_class: str, count: int) -> Manifest:
    return {
        "name": "gpus",
        "exactly": {"deviceClassName": device_class, "allocationMode": "ExactCount", "count": count},
    }
