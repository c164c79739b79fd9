"""Holds, releases and bumps a job. Each returns its note and the objects that it wrote to."""

from streams.connector.client.rest import KubeClient, api_path
from streams.connector.controls.annotations import Carrier, annotate, sign
from streams.connector.controls.lookup import JobObjects, find_job_objects
from streams.errors import InvalidInputError
from streams.kube.controls import BUMPS_NAMESPACE, HOLD, HOLD_NOTE, Note, bump_key, read_bumps, read_note

Written = tuple[Note, list[Carrier]]

_BUMPS_KEPT = 50


async def hold(client: KubeClient, namespace: str, name: str, reason: str) -> Written:
    """Annotate the topmost object, since that outlives the pods."""
    found = await _waiting_job(client, namespace, name)
    note, carriers = (
        await sign(client, "hold", reason),
        found.controllers or found.groups or found.waiting_pods,
    )
    await annotate(client, carriers, {HOLD: reason, HOLD_NOTE: str(note)})
    return note, carriers


async def release(client: KubeClient, namespace: str, name: str, reason: str) -> Written:
    """Clear every object of the job, since controllers copy annotations to what they make."""
    found = await find_job_objects(client, namespace, name)
    carriers = [each for each in found.every if HOLD in each.annotations]
    if not carriers:
        raise InvalidInputError(f"{namespace}/{name} is not held: `slotstream explain` says why a job waits")
    note = await sign(client, "release", reason)
    await annotate(client, carriers, {HOLD: None, HOLD_NOTE: str(note)})
    return note, carriers


async def bump(client: KubeClient, namespace: str, name: str, reason: str, *, cancel: bool) -> Written:
    path, job = api_path("v1", "namespaces", name=BUMPS_NAMESPACE), f"{namespace}/{name}"
    carrier = Carrier("Namespace", path, (await client.request("GET", path))["metadata"])
    earlier = read_note(carrier.annotations.get(bump_key(job)))
    if not cancel:
        await _waiting_job(client, namespace, name)
    elif earlier is None or earlier.action != "bump":
        raise InvalidInputError(f"{job} has not been bumped")
    note = await sign(client, "cancel-bump" if cancel else "bump", reason, job)
    # An object's annotations may take only 256 KiB.
    newest_first = sorted(read_bumps(carrier.annotations), key=lambda each: -each[1].instant)
    dropped = dict.fromkeys(key for key, _ in newest_first[_BUMPS_KEPT - 1 :])
    await annotate(client, [carrier], {**dropped, bump_key(job): str(note)})
    return note, [carrier]


async def _waiting_job(client: KubeClient, namespace: str, name: str) -> JobObjects:
    found = await find_job_objects(client, namespace, name)
    if found.bound_pods and not found.waiting_pods:
        raise InvalidInputError(f"{namespace}/{name} has started, and none of its pods waits")
    return found
