"""What `doctor` says of a cluster's DRA devices."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Literal

from streams.connector.client.discovery import Served
from streams.connector.client.permissions import TO_ALLOCATE, denied
from streams.connector.client.rest import ApiError, KubeClient, Manifest, api_path
from streams.errors import UnreachableError
from streams.messages.base import Mode

_SLICES, _CLASSES = "ResourceSlice.resource.k8s.io", "DeviceClass.resource.k8s.io"
_PAGE = {"limit": 500}


async def check_devices(
    client: KubeClient, served: Mapping[str, Served], mode: Mode
) -> tuple[Literal["ok", "warning", "failed"], str] | None:
    """Return None if no driver has published devices, or if they cannot be read, which other checks report."""
    if _SLICES not in served:
        return None
    pools: dict[tuple[str, str], list[Manifest]] = defaultdict(list)
    try:
        async for each in client.items(api_path(served[_SLICES].api_version, "resourceslices"), _PAGE):
            spec = each["spec"]
            summary = spec["pool"] | {"devices": len(spec.get("devices") or ())}
            pools[spec["driver"], spec["pool"]["name"]].append(summary)
        has_class = mode == "observe" or await _has_class(client, served)
    except (ApiError, UnreachableError):
        return None
    if not pools:
        return None
    if mode == "bind" and (missing := await denied(client, TO_ALLOCATE)):
        return "failed", f"pods with claims cannot be bound: may not {', '.join(map(str, missing))}"
    devices, incomplete = Counter[str](), []
    for (driver, name), slices in sorted(pools.items()):
        newest = max(each["generation"] for each in slices)
        current = [each for each in slices if each["generation"] == newest]
        devices[driver] += sum(each["devices"] for each in current)
        if len(current) != current[0]["resourceSliceCount"]:
            incomplete.append(f"{driver}/{name}")
    found = ", ".join(f"{count} devices of {driver}" for driver, count in devices.items())
    if not has_class:
        return "warning", f"{found}; no claim can be allocated, because there is no DeviceClass"
    if incomplete:
        more = f" and {len(incomplete) - 1} more" if incomplete[1:] else ""
        return "warning", f"{found}; slices are missing from the pool {incomplete[0]}{more}"
    return "ok", found


async def _has_class(client: KubeClient, served: Mapping[str, Served]) -> bool:
    path = api_path(served[_SLICES].api_version, "deviceclasses")
    return _CLASSES in served and bool((await client.request("GET", path, query={"limit": 1}))["items"])
