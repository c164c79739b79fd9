"""Asks the API server whether, and in which version, it serves a kind."""

from dataclasses import dataclass

from streams.connector.client.rest import ApiError, KubeClient, api_path
from streams.errors import UnreachableError
from streams.kube.kinds import Kind


@dataclass(frozen=True, slots=True)
class Served:
    api_version: str
    status_subresource: bool


async def discover(client: KubeClient, kind: Kind) -> Served | None:
    """Return how a kind is served, or None if it is not.

    Discovery needs no permission. Listing an absent kind without permission would answer 403 instead of 404.
    """
    for version in kind.versions:
        api_version = f"{kind.group}/{version}".lstrip("/")
        if not kind.optional:
            return Served(api_version, status_subresource=True)
        try:
            resources = (await client.request("GET", api_path(api_version)))["resources"]
        except ApiError as error:
            if error.status == 404:
                continue
            raise
        names = {resource["name"] for resource in resources or ()}
        if kind.plural in names:
            return Served(api_version, f"{kind.plural}/status" in names)
    return None


async def listing_failure(client: KubeClient, kind: Kind) -> str:
    """Return why a kind cannot be listed. It is empty if the kind can, or is merely absent or forbidden."""
    try:
        if served := await discover(client, kind):
            path = api_path(served.api_version, kind.plural, kind.namespace)
            await client.request("GET", path, query={"limit": 1}, timeout=10)
    except ApiError as error:
        return "" if error.status == 403 else str(error)
    except UnreachableError as error:
        return str(error)
    return ""
