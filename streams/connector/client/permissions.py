"""What the connector must be allowed in each mode, and whether it is."""

import asyncio
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from streams.connector.client.discovery import Served, discover
from streams.connector.client.rest import ApiError, KubeClient, api_path
from streams.kube.kinds import KINDS
from streams.kube.workloads.table import KAI_GROUP, SUSPENDABLE
from streams.messages.base import Mode

_REVIEWS = "authorization.k8s.io/v1"
_WHO_AM_I = "authentication.k8s.io/v1"
_TO_BIND = {
    "create": ("pods/binding", "pods/eviction", "events"),
    "get": ("pods", "persistentvolumeclaims"),
    "update": ("pods/status", "persistentvolumeclaims"),
}


class Permission(NamedTuple):
    verb: str
    group: str
    resource: str
    """With its subresource, such as `pods/binding`."""
    namespace: str = ""
    name: str = ""

    def __str__(self) -> str:
        resource, slash, part = self.resource.partition("/")
        qualified = f"{resource}.{self.group}".rstrip(".") + slash + part
        return f"{self.verb} {qualified}" + (f" in {self.namespace}" if self.namespace else "")


_TO_SUSPEND = {
    row.name: [Permission(verb, row.group, row.resource) for verb in ("get", "patch")] for row in SUSPENDABLE
}
_CREATE_QUEUES = Permission("create", "scheduling.volcano.sh", "queues")
_CLAIMS = "ResourceClaim.resource.k8s.io"
TO_ALLOCATE = [
    *(
        Permission(verb, "resource.k8s.io", "resourceclaims")
        for verb in ("get", "update", "patch", "create", "delete")
    ),
    *(Permission(verb, "resource.k8s.io", "resourceclaims/status") for verb in ("update", "patch")),
    # From Kubernetes 1.36 a write of an allocation is also checked against this name.
    *(Permission(verb, "resource.k8s.io", "resourceclaims/binding") for verb in ("update", "patch")),
    Permission("get", "resource.k8s.io", "deviceclasses"),
    Permission("patch", "", "pods/status"),
]


def is_dispensable(permission: Permission) -> bool:
    """Whether every mode runs without a permission, though it does less."""
    api = (permission.group, permission.resource.partition("/")[0])
    return (
        permission in (_CREATE_QUEUES, *TO_ALLOCATE)
        or any(permission in needed for needed in _TO_SUSPEND.values())
        or any(kind.dispensable and (kind.group, kind.plural) == api for kind in KINDS.values())
    )


async def kinds_not_to_suspend(client: KubeClient) -> list[str]:
    """Return the kinds of job that we lack the right to suspend and resume."""
    missing = await denied(client, [each for needed in _TO_SUSPEND.values() for each in needed])
    return [kind for kind, needed in _TO_SUSPEND.items() if any(each in missing for each in needed)]


async def served_kinds(client: KubeClient) -> dict[str, Served]:
    found = await asyncio.gather(*(discover(client, kind) for kind in KINDS.values()))
    return {name: served for name, served in zip(KINDS, found, strict=True) if served}


def needed_permissions(mode: Mode, served: Mapping[str, Served]) -> Iterator[Permission]:
    """Yield the permissions that a mode needs, except those on the Lease."""
    for name, api in served.items():
        kind = KINDS[name]
        if mode != "observe" or not kind.scheduling_only:
            yield from (
                Permission(verb, kind.group, kind.plural, kind.namespace) for verb in ("list", "watch")
            )
        if mode == "bind" and name in _TO_SUSPEND:
            yield from _TO_SUSPEND[name]
        if mode == "bind" and name == _CLAIMS:
            yield from TO_ALLOCATE
        if mode == "bind" and name == "Queue.scheduling.volcano.sh":
            yield _CREATE_QUEUES
        if mode == "bind" and kind.kind in ("PodGroup", "Queue") and name != KAI_GROUP.name:
            yield Permission("get", kind.group, kind.plural)
            yield Permission(
                "update", kind.group, kind.plural + ("/status" if api.status_subresource else "")
            )
    if mode == "bind":
        yield from (Permission(verb, "", resource) for verb, some in _TO_BIND.items() for resource in some)


def lease_permissions(namespace: str, name: str, mode: Mode) -> list[Permission]:
    names = {"get": name, "create": "", "update": name} | ({"list": ""} if mode == "bind" else {})
    return [Permission(verb, "coordination.k8s.io", "leases", namespace, names[verb]) for verb in names]


async def denied(client: KubeClient, permissions: Sequence[Permission]) -> list[Permission]:
    """Return the permissions that we lack, according to SelfSubjectAccessReviews."""

    async def allowed(permission: Permission) -> bool:
        resource, _, part = permission.resource.partition("/")
        attributes = permission._asdict() | {"resource": resource, "subresource": part}
        review = {
            "apiVersion": _REVIEWS,
            "kind": "SelfSubjectAccessReview",
            "spec": {"resourceAttributes": attributes},
        }
        answer = await client.request("POST", api_path(_REVIEWS, "selfsubjectaccessreviews"), review)
        return bool(answer["status"]["allowed"])

    verdicts = await asyncio.gather(*map(allowed, permissions))
    return [permission for permission, verdict in zip(permissions, verdicts, strict=True) if not verdict]


async def caller_name(client: KubeClient) -> str:
    """Return our name to the API server. It is empty if the server will not say, as before Kubernetes 1.28."""
    review = {"apiVersion": _WHO_AM_I, "kind": "SelfSubjectReview"}
    try:
        answer = await client.request("POST", api_path(_WHO_AM_I, "selfsubjectreviews"), review)
    except ApiError as error:
        if error.status not in (403, 404):
            raise
        return ""
    return str(answer["status"]["userInfo"]["username"])
