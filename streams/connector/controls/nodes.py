"""Plans and cancels nodes' maintenance. Each returns its note and the nodes as they were."""

from collections.abc import Sequence
from contextlib import suppress

from streams.connector.client.rest import KubeClient, api_path
from streams.connector.controls.annotations import Carrier, annotate, sign
from streams.errors import InvalidInputError
from streams.kube.controls import MAINTENANCE, MAINTENANCE_NOTE, Note, format_window, read_window
from streams.timestamps import LATEST, MINUTE, SECOND, format_time


async def plan_maintenance(
    client: KubeClient, names: Sequence[str], start: int | None, length: int, reason: str
) -> tuple[Note, list[Carrier]]:
    """A `start` of None is the API server's present."""
    nodes, now = await _nodes(client, names), client.clock.now()
    start = now // SECOND * SECOND if start is None else start
    # A mistyped date must not evict at once. A window that is under way may be given another length.
    if start < now - MINUTE and any(_planned_start(node) != start for node in nodes):
        raise InvalidInputError(
            f"--at {format_time(start)} has passed, as it is {format_time(now)}: to evict at once, say --at now"
        )
    if not now < start + length < LATEST or not length:
        raise InvalidInputError(
            "--for must be above 0, and the window must end in the future and before 2262"
        )
    note = await sign(client, "maintain", reason, format_window(start, start + length))
    await annotate(client, nodes, {MAINTENANCE: note.target, MAINTENANCE_NOTE: str(note)})
    return note, nodes


async def cancel_maintenance(
    client: KubeClient, names: Sequence[str], reason: str
) -> tuple[Note, list[Carrier]]:
    nodes = [node for node in await _nodes(client, names) if MAINTENANCE in node.annotations]
    if not nodes:
        raise InvalidInputError(f"no maintenance is planned for {', '.join(names)}")
    note = await sign(client, "cancel-maintenance", reason)
    await annotate(client, nodes, {MAINTENANCE: None, MAINTENANCE_NOTE: str(note)})
    return note, nodes


async def _nodes(client: KubeClient, names: Sequence[str]) -> list[Carrier]:
    paths = [api_path("v1", "nodes", name=name) for name in dict.fromkeys(names)]
    return [Carrier("Node", path, (await client.request("GET", path))["metadata"]) for path in paths]


def _planned_start(node: Carrier) -> int | None:
    with suppress(InvalidInputError):
        if window := read_window(node.annotations):
            return window.start
    return None
