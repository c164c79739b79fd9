"""Frees the devices that a connector allocated for pods which it did not live to bind."""

import asyncio
import logging
from collections.abc import AsyncIterator
from functools import partial

from streams.connector.client.discovery import discover
from streams.connector.client.rest import KubeClient, Manifest, api_path
from streams.connector.client.retries import warn
from streams.connector.execute.devices.claims import CLAIMS, ClaimWriter
from streams.connector.execute.devices.manifests import extended_owner, holders
from streams.connector.execute.steps import NotReadyError
from streams.connector.execute.writer import FencedWriter
from streams.settings import Settings

log = logging.getLogger(__name__)


async def release_abandoned_claims(client: KubeClient, writer: FencedWriter, settings: Settings) -> None:
    """Call it with no decision in flight, and list afterwards: the engine then counts whatever is left as in use."""
    if refusal := await writer.write_until_certain(partial(_sweep, client, writer, settings)):
        warn(f"cannot look for claims that are held by unbound pods: {refusal}")


async def _sweep(client: KubeClient, writer: FencedWriter, settings: Settings) -> None:
    served = await discover(client, CLAIMS)
    if served is None:
        return
    page = {"limit": str(settings.kubernetes.page_size)}
    held: dict[tuple[str, str], set[str | None]] = {}
    async for claim in _items(client, api_path(served.api_version, CLAIMS.plural), page):
        if pods := {extended_owner(claim), *(each["uid"] for each in holders(claim))} - {None}:
            held[claim["metadata"]["namespace"], claim["metadata"]["name"]] = pods
    if not held:
        return
    unbound = {
        pod["metadata"]["uid"]
        async for pod in _items(client, api_path("v1", "pods"), page | {"fieldSelector": "spec.nodeName="})
        if pod["spec"].get("schedulerName") in settings.scheduling.scheduler_names
    }
    claims = ClaimWriter(
        writer, client.clock, settings.kubernetes.concurrent_binds, lambda: served.api_version
    )

    async def release(namespace: str, name: str) -> None:
        try:
            refusal = await writer.write_until_certain(partial(claims.release, namespace, name, unbound))
        except NotReadyError as error:
            refusal = str(error)
        if refusal:
            warn(f"cannot release the claim {namespace}/{name}: {refusal}")
        else:
            log.info("released the claim %s/%s from pods that were never bound", namespace, name)

    await asyncio.gather(*(release(*key) for key, pods in held.items() if not pods.isdisjoint(unbound)))


async def _items(client: KubeClient, path: str, query: dict[str, str]) -> AsyncIterator[Manifest]:
    while True:
        page = await client.request("GET", path, query=query)
        for item in page["items"] or ():
            yield item
        if not page["metadata"].get("continue"):
            return
        query = query | {"continue": page["metadata"]["continue"]}
