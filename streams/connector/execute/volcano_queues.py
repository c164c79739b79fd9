"""Does for Volcano's controller what Volcano's own scheduler would: it makes the Queues that the controller expects."""

from streams.connector.client.discovery import discover
from streams.connector.client.rest import ApiError, KubeClient, Manifest, api_path
from streams.connector.client.retries import warn
from streams.connector.execute.writer import FencedWriter
from streams.errors import UnreachableError
from streams.kube.kinds import Kind
from streams.kubetypes.meta import KubeObject

VOLCANO_QUEUE = "Queue.scheduling.volcano.sh"

_API = "scheduling.volcano.sh/v1beta1"
_JOBS = Kind("Job", "jobs", KubeObject, "batch.volcano.sh", ("v1alpha1",), optional=True)
_SPECS: dict[str, Manifest] = {"root": {"weight": 1, "reclaimable": False}, "default": {"weight": 1}}


async def missing_queues(client: KubeClient) -> list[str]:
    """Return the Queues without which Volcano's controller makes no pods. None is missing if it is not installed."""
    if await discover(client, _JOBS) is None:
        return []
    queues = await client.request("GET", api_path(_API, "queues"))
    present = {each["metadata"]["name"] for each in queues["items"] or ()}
    return [name for name in _SPECS if name not in present]


async def create_missing_queues(client: KubeClient, writer: FencedWriter) -> None:
    try:
        for name in await missing_queues(client):
            queue = {"apiVersion": _API, "kind": "Queue", "metadata": {"name": name}, "spec": _SPECS[name]}
            await writer.write("POST", api_path(_API, "queues"), queue)
    except (ApiError, UnreachableError) as error:
        warn(f"cannot create the Queues root and default, which Volcano's controller needs: {error}")


def without_our_claim_on_state(queue: Manifest) -> Manifest | None:
    """Return the Queue without our entry in `managedFields`, if that entry owns `status.state`.

    Volcano's controller cannot apply a field that another manager owns, and release 0.1.0 wrote this one.
    """
    entries = queue["metadata"].get("managedFields") or []
    kept = [
        each
        for each in entries
        if each.get("manager") != "slotstream"
        or "f:state" not in each.get("fieldsV1", {}).get("f:status", {})
    ]
    if len(kept) == len(entries):
        return None
    # The API server ignores an empty list, and takes one empty entry to mean no entries.
    return queue | {"metadata": queue["metadata"] | {"managedFields": kept or [{}]}}
