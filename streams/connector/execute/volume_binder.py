"""Triggers the provisioning of WaitForFirstConsumer claims on the nodes that a decision chose."""

import asyncio
from functools import partial

from streams.connector.client.rest import ApiError, api_path
from streams.connector.client.retries import retrying
from streams.connector.execute.writer import FencedWriter, describe
from streams.kubetypes.storage import SELECTED_NODE
from streams.messages.events import Placement

_POLL_SECONDS = 0.5


class NotProvisionedError(Exception):
    """A claim will not be bound for this decision."""


async def provision(
    writer: FencedWriter, namespace: str, placements: list[Placement], timeout: float
) -> None:
    """Select a node for each claim and wait until all are bound. A shared claim gets its first pod's node."""
    nodes = {claim: placement.node for placement in reversed(placements) for claim in placement.claims}
    waiting, selected = sorted(nodes), set[str]()
    try:
        async with asyncio.timeout(timeout):
            while True:
                for claim in list(waiting):
                    if await retrying()(partial(_advance, writer, namespace, claim, nodes[claim], selected)):
                        waiting.remove(claim)
                if not waiting:
                    return
                await asyncio.sleep(_POLL_SECONDS)
    except TimeoutError:
        raise NotProvisionedError(f"the claim {waiting[0]} was not bound within {timeout:g} s") from None
    except ApiError as error:
        raise NotProvisionedError(describe(error)) from None


async def _advance(writer: FencedWriter, namespace: str, name: str, node: str, selected: set[str]) -> bool:
    """Set a claim's selected node if it has none, and return whether the claim is bound."""
    path = api_path("v1", "persistentvolumeclaims", namespace, name)
    claim = await writer.read(path)
    if claim is None:
        raise NotProvisionedError(f"the claim {name} was deleted")
    annotations = claim["metadata"].setdefault("annotations", {})
    if annotations.get(SELECTED_NODE) == node:
        selected.add(name)
        return bool(claim["status"].get("phase") == "Bound")
    if SELECTED_NODE in annotations or claim["spec"].get("volumeName"):
        raise NotProvisionedError(f"the claim {name} has meanwhile been given another node or volume")
    if name in selected:
        # Removing the annotation is how a provisioner asks for another node.
        raise NotProvisionedError(f"the claim {name} could not be provisioned for the node {node}")
    annotations[SELECTED_NODE] = node
    try:
        await writer.write("PUT", path, claim)
        selected.add(name)
    except ApiError as error:
        if error.status != 409:
            raise
    return False
