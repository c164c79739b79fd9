"""Finds what a pod asks of Kubernetes versions after 1.34: fields that we do not know, and node features."""

from collections.abc import Iterator
from typing import Any

import msgspec

from streams.kubetypes import devices
from streams.kubetypes.pod import (
    Affinity,
    NodeAffinity,
    PodAffinity,
    PodSpec,
    PodTerm,
    SchedulingGroup,
    SpreadConstraint,
    Toleration,
    WorkloadReference,
)

# The other fields of a pod's spec, which have no bearing on where it runs.
_IGNORED = """
    automountServiceAccountToken dnsConfig dnsPolicy enableServiceLinks ephemeralContainers evictionResponders
    hostAliases hostIPC hostPID hostname hostnameOverride imagePullSecrets os readinessGates restartPolicy
    runtimeClassName securityContext serviceAccount serviceAccountName setHostnameAsFQDN shareProcessNamespace
    subdomain
"""
_MOST_REPORTED, _LONGEST_NAME = 5, 100
_OPERATORS = ("", "Equal", "Exists", "Gt", "Lt")


def _names(fields: type[msgspec.Struct]) -> frozenset[str]:
    return frozenset(fields.__struct_encode_fields__)


_SPEC = _names(PodSpec).union(_IGNORED.split())
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
# Each entry has the known fields of a part, and the parts within it that are checked too.
_Known = tuple[frozenset[str], dict[str, Any]]
_POD_AFFINITY: _Known = (_names(PodAffinity), {_REQUIRED: (_names(PodTerm), {})})
_KNOWN: _Known = (
    _SPEC,
    {
        "affinity": (
            _names(Affinity),
            {
                "nodeAffinity": (_names(NodeAffinity), {}),
                "podAffinity": _POD_AFFINITY,
                "podAntiAffinity": _POD_AFFINITY,
            },
        ),
        "tolerations": (_names(Toleration) | {"tolerationSeconds"}, {}),
        "topologySpreadConstraints": (_names(SpreadConstraint), {}),
        "schedulingGroup": (_names(SchedulingGroup), {}),
        "workloadRef": (_names(WorkloadReference), {}),
    },
)
_EXACT: _Known = (_names(devices.ExactRequest), {"selectors": (_names(devices.DeviceSelector), {})})
_DEVICES: _Known = (
    _names(devices.DeviceClaim) | {"config"},
    {
        "requests": (_names(devices.DeviceRequest), {"exactly": _EXACT, "firstAvailable": _EXACT}),
        "constraints": (_names(devices.DeviceConstraint), {}),
    },
)
CLAIM_SPEC: _Known = (_names(devices.ResourceClaimSpec), {"devices": _DEVICES})


def unknown_fields(spec: Any, known: _Known = _KNOWN) -> list[str]:
    """Return the paths of the unknown fields that the spec of a pod, or of a claim, sets in its manifest."""
    return sorted({path[:_LONGEST_NAME] for path in _unknown(spec, known, "spec")})[:_MOST_REPORTED]


def _unknown(part: Any, known: _Known, path: str) -> Iterator[str]:
    names, inner = known
    for each in part if isinstance(part, list) else (part,):
        if isinstance(each, dict):
            if not names.issuperset(each):
                yield from (f"{path}.{name}" for name in each.keys() - names if each[name] is not None)
            for name in inner:
                if name in each:
                    yield from _unknown(each[name], inner[name], f"{path}.{name}")


def unknown_requirement(spec: PodSpec) -> str:
    """Say what a pod asks for that this version cannot honour, if anything."""
    if spec.unknown_fields:
        return f"this version of slotstream does not know {', '.join(spec.unknown_fields)}"
    for toleration in spec.tolerations:
        if toleration.operator not in _OPERATORS:
            return (
                f"this version of slotstream does not know the toleration operator {toleration.operator[:40]}"
            )
    return ""


def required_node_features(spec: PodSpec) -> tuple[str, ...]:
    """Return what a node must list in `declaredFeatures` to run the pod."""
    containers = (*spec.containers, *spec.init_containers)
    needs = {
        "RestartAllContainersOnContainerExits": any(
            rule.action == "RestartAllContainers" for each in containers for rule in each.restart_policy_rules
        ),
        "UserNamespacesHostNetworkSupport": spec.host_network and not spec.host_users,
    }
    return tuple(feature for feature, needed in needs.items() if needed)
