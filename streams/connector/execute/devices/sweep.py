"""Frees the devices that a connector allocated for pods which it did not live to bind."""

import asyncio
import logging
from functools import partial

from streams.connector.client.discovery import Served, discover
from streams.connector.client.rest import ApiError, KubeClient, api_path
from streams.connector.client.retries import retrying, warn
from streams.connector.execute.devices.claims import CLAIMS, ClaimWriter
from streams.connector.execute.devices.manifests import extended_owner, holders
from streams.connector.execute.steps import NotReadyError
from streams.connector.execute.writer import FencedWriter
from streams.errors import UnreachableError
from streams.settings import Settings

log = logging.getLogger(__name__)
_SEARCH_SECONDS = 30
_Held = list[tuple[str, str, set[str]]]


async def release_abandoned_claims(client: KubeClient, writer: FencedWriter, settings: Settings) -> bool:
    """Call it with no decision in flight. The engine counts what is left as in use. Returns whether it could look."""
    try:
        # Jobs without claims must not wait for an API that is broken.
        async with asyncio.timeout(_SEARCH_SECONDS):
            served: Served | None = await retrying(_is_unanswered)(discover, client, CLAIMS)
            if served is None:
                return True
            abandoned: _Held = await retrying(_is_unanswered)(_search, client, served.api_version, settings)
    except (ApiError, TimeoutError) as error:
        warn(f"cannot look for claims that unbound pods hold: {str(error) or 'no answer in time'}")
        return False
    claims = ClaimWriter(
        writer, client.clock, settings.kubernetes.concurrent_binds, lambda: served.api_version
    )

    async def release(namespace: str, name: str, pods: set[str]) -> None:
        try:
            refusal = await writer.write_until_certain(partial(claims.release, namespace, name, pods))
        except NotReadyError as error:
            refusal = str(error)
        if refusal:
            warn(f"cannot release the claim {namespace}/{name}: {refusal}")
        else:
            log.info("released the claim %s/%s from pods that were never bound", namespace, name)

    await asyncio.gather(*(release(*each) for each in abandoned))
    return True


async def _search(client: KubeClient, api_version: str, settings: Settings) -> _Held:
    """Return the namespace and name of each claim that unbound pods of ours hold, and those pods' UIDs."""
    page: dict[str, str | int] = {"limit": settings.kubernetes.page_size}
    held = []
    async for claim in client.items(api_path(api_version, CLAIMS.plural), page):
        if pods := set(filter(None, (extended_owner(claim), *(each["uid"] for each in holders(claim))))):
            held.append((claim["metadata"]["namespace"], claim["metadata"]["name"], pods))
    if not held:
        return []
    unbound = {
        pod["metadata"]["uid"]
        async for pod in client.items(api_path("v1", "pods"), page | {"fieldSelector": "spec.nodeName="})
        if pod["spec"].get("schedulerName") in settings.scheduling.scheduler_names
    }
    return [(namespace, name, pods & unbound) for namespace, name, pods in held if pods & unbound]


def _is_unanswered(error: BaseException) -> bool:
    return isinstance(error, UnreachableError) or (isinstance(error, ApiError) and error.status == 429)
