"""Signs a control, and writes it to objects' annotations."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from streams.connector.client.permissions import caller_name
from streams.connector.client.rest import KubeClient, Manifest
from streams.errors import InvalidInputError
from streams.kube.controls import LONGEST_REASON, Action, Note
from streams.timestamps import format_time

_MERGE_PATCH = "application/merge-patch+json"


class Carrier(NamedTuple):
    """An object that can carry a control."""

    kind: str
    path: str
    metadata: Manifest

    @property
    def annotations(self) -> Mapping[str, str]:
        return self.metadata.get("annotations") or {}

    def __str__(self) -> str:
        return f"{self.kind}/{self.metadata['name']}"


async def sign(client: KubeClient, action: Action, reason: str, target: str = "") -> Note:
    """Make a note with the caller's name and the time, both as the API server gives them."""
    if len(reason) > LONGEST_REASON:
        raise InvalidInputError(f"--reason has {len(reason):,} characters, and may have {LONGEST_REASON}")
    if reason != reason.encode(errors="replace").decode():
        raise InvalidInputError("--reason holds bytes that are not text")
    author = await caller_name(client)
    return Note(action, format_time(client.clock.now()), author, reason, target)


async def annotate(
    client: KubeClient, carriers: Sequence[Carrier], changes: Mapping[str, str | None]
) -> None:
    """Set annotations, and remove those given as None. If the server would refuse one object, none is changed."""
    for query in ({"dryRun": "All"}, None) if len(carriers) > 1 else (None,):
        for carrier in carriers:
            # A UID cannot change, so naming it keeps the patch off a namesake.
            patch = {"metadata": {"uid": carrier.metadata["uid"], "annotations": changes}}
            await client.request("PATCH", carrier.path, patch, query=query, content_type=_MERGE_PATCH)
