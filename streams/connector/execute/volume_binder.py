"""Triggers the provisioning of WaitForFirstConsumer claims on the nodes that a decision chose."""

from functools import partial

from streams.connector.client.rest import ApiError, Manifest, api_path
from streams.connector.execute.steps import NotReadyError, poll
from streams.connector.execute.writer import FencedWriter
from streams.kubetypes.storage import SELECTED_NODE
from streams.messages.events import Placement


class VolumeStep:
    """Selects a node for each claim and waits until all are bound. A shared claim gets its first pod's node."""

    def __init__(
        self, writer: FencedWriter, namespace: str, placements: list[Placement], timeout: float
    ) -> None:
        self._writer = writer
        self._namespace = namespace
        self._nodes = {claim: each.node for each in reversed(placements) for claim in each.claims}
        self._timeout = timeout

    async def write(self) -> None:
        for name in sorted(self._nodes):
            if refusal := await self._writer.write_until_certain(partial(self._select, name)):
                raise NotReadyError(refusal)

    async def wait(self) -> None:
        await poll(sorted(self._nodes), self._is_bound, self._timeout, "bound")

    async def undo(self, unbound: list[Placement]) -> None:
        """Leave the selected node, which only the provisioner may remove.

        It may be making the volume there, and the claim would then be bound to a volume that another node
        cannot reach.
        """

    async def _select(self, name: str) -> None:
        while True:
            claim = await self._read(name)
            annotations = claim["metadata"].setdefault("annotations", {})
            if SELECTED_NODE in annotations:
                return
            annotations[SELECTED_NODE] = self._nodes[name]
            try:
                await self._writer.write("PUT", self._path(name), claim)
                return
            except ApiError as error:
                if error.status != 409:
                    raise

    async def _is_bound(self, name: str) -> bool:
        claim = await self._read(name)
        if SELECTED_NODE not in claim["metadata"].get("annotations", {}):
            # Removing the annotation is how a provisioner asks for another node.
            raise NotReadyError(f"the claim {name} could not be provisioned for the node {self._nodes[name]}")
        return bool(claim["status"].get("phase") == "Bound")

    async def _read(self, name: str) -> Manifest:
        claim = await self._writer.read(self._path(name))
        if claim is None:
            raise NotReadyError(f"the claim {name} was deleted")
        selected = claim["metadata"].get("annotations", {}).get(SELECTED_NODE)
        if selected != self._nodes[name] and (selected is not None or claim["spec"].get("volumeName")):
            raise NotReadyError(f"the claim {name} has meanwhile been given another node or volume")
        return claim

    def _path(self, name: str) -> str:
        return api_path("v1", "persistentvolumeclaims", self._namespace, name)
