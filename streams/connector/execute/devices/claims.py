"""Writes to one ResourceClaim at a time. Each write can be repeated, whatever came of the last try."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from contextlib import asynccontextmanager, suppress
from typing import TypeVar
from weakref import WeakValueDictionary

import tenacity

from streams.connector.client.clock import ServerClock
from streams.connector.client.rest import STRATEGIC_PATCH, ApiError, Manifest, api_path
from streams.connector.execute.devices import manifests, protobuf
from streams.connector.execute.devices.manifests import FINALIZER, allocation_of, holders
from streams.connector.execute.devices.protobuf import PROTOBUF
from streams.connector.execute.steps import NotReadyError
from streams.connector.execute.writer import FencedWriter
from streams.kube.kinds import KINDS
from streams.messages.events import ClaimAllocation, Placement
from streams.timestamps import SECOND, format_time

CLAIMS = KINDS["ResourceClaim.resource.k8s.io"]
_MOST_CONFLICTS = 20
_CLASS_CACHE_SECONDS = 1
_T = TypeVar("_T")


class ClaimWriter:
    """Raises ApiError for what the server refuses, and NotReadyError if a claim is not as the decision assumed."""

    def __init__(
        self, writer: FencedWriter, clock: ServerClock, at_once: int, api_version: Callable[[], str]
    ) -> None:
        self.writer = writer
        self._clock = clock
        self._api_version = api_version
        self._slots = asyncio.Semaphore(at_once)
        self._locks = WeakValueDictionary[tuple[str, str], asyncio.Lock]()
        self._classes: dict[str, tuple[float, Manifest]] = {}
        self._reading_class = asyncio.Lock()

    async def read(self, namespace: str, name: str, uid: str | None = None) -> Manifest | None:
        return await self.writer.read(self._path(namespace, name), uid)

    async def reserve(self, namespace: str, wanted: ClaimAllocation, pods: list[Placement]) -> Manifest:
        """Allocate a claim unless it is allocated, reserve it for the pods, and return it."""

        async def attempt() -> Manifest:
            claim = None
            if wanted.results:
                # The answer to this patch is the live claim, which saves a read. The slower way says what is wrong.
                with suppress(NotReadyError):
                    protect = {"metadata": {"uid": wanted.uid, "finalizers": [FINALIZER]}}
                    claim = await self._patch(self._path(namespace, wanted.name), protect)
            claim = claim or await self.read(namespace, wanted.name, wanted.uid)
            return await self._write_status(wanted.name, claim, wanted, pods)

        async with self._turn(namespace, wanted.name):
            return await _despite_conflicts(attempt)

    async def create(self, namespace: str, wanted: ClaimAllocation, pod: Placement) -> Manifest:
        """Make and allocate the claim for a pod's extended resources, name it in the pod, and return it."""
        name = manifests.extended_claim_name(pod)

        async def attempt() -> Manifest:
            new = manifests.extended_claim(self._api_version(), pod, wanted)
            try:
                claim: Manifest | None = await self.writer.write("POST", self._path(namespace), new)
            except ApiError as error:
                if error.status != 409:
                    raise
                claim = await self.read(namespace, name)
            if claim and manifests.extended_owner(claim) != pod.uid:
                raise NotReadyError(f"the claim {name} exists, and was not made for this pod")
            return await self._write_status(name, claim, wanted, [pod])

        async with self._turn(namespace, name):
            claim = await _despite_conflicts(attempt)
            status = manifests.extended_claim_status(pod, wanted)
            named = await self._name_in_pod(namespace, pod.pod, pod.uid, status)
        if "extendedResourceClaimStatus" not in named["status"]:
            raise NotReadyError("the API server's feature gate DRAExtendedResource is off")
        return claim

    async def release(self, namespace: str, name: str, pods: Collection[str]) -> None:
        """Take back what these unbound pods, given by UID, hold of a claim. Its last holder frees its devices."""

        async def attempt() -> None:
            claim = await self.read(namespace, name)
            if claim is None:
                return
            staying = [each for each in holders(claim) if each["uid"] not in pods]
            finalizers = claim["metadata"].get("finalizers", ())
            if staying != holders(claim):
                # Without the finalizer, the allocation is not a scheduler's.
                if staying or FINALIZER not in finalizers:
                    claim = await self._set_holders(claim, staying)
                else:
                    claim = await self._patch_status(
                        claim, dict.fromkeys(("reservedFor", "allocation", "devices"))
                    )
            if FINALIZER in finalizers and allocation_of(claim) is None:
                # The new version also bars an allocation that is still on its way to the server.
                claim = await self._set_finalizers(claim, [each for each in finalizers if each != FINALIZER])
            if manifests.extended_owner(claim) in pods:
                await self._delete_extended(claim)

        async with self._turn(namespace, name):
            await _despite_conflicts(attempt)

    async def _write_status(
        self, name: str, claim: Manifest | None, wanted: ClaimAllocation, pods: list[Placement]
    ) -> Manifest:
        if claim is None or claim["metadata"].get("deletionTimestamp"):
            raise NotReadyError(f"the claim {name} was deleted")
        joining = {pod.uid: {"resource": "pods", "name": pod.pod, "uid": pod.uid} for pod in pods}
        if (allocation := allocation_of(claim)) is not None:
            if not manifests.agrees(allocation, wanted, {pod.node for pod in pods}):
                raise NotReadyError(f"the claim {name} has meanwhile been given other devices")
            everyone = {each["uid"]: each for each in holders(claim)} | joining
            return await self._set_holders(claim, list(everyone.values()))
        if not wanted.results and claim["spec"].get("devices", {}).get("requests"):
            raise NotReadyError(f"the claim {name} has lost its devices")
        if FINALIZER not in (finalizers := claim["metadata"].get("finalizers", ())):
            claim = await self._set_finalizers(claim, [*finalizers, FINALIZER])
        classes = {each: await self._device_class(each) for each in manifests.classes_used(claim, wanted)}
        now = format_time(self._clock.now() // SECOND * SECOND)
        allocation = manifests.new_allocation(claim, wanted, classes, now)
        # One write, because an allocation that nobody has reserved is never freed.
        return await self._patch_status(
            claim, {"allocation": allocation, "reservedFor": list(joining.values())}
        )

    async def _delete_extended(self, claim: Manifest) -> None:
        metadata = claim["metadata"]
        owner = next(each for each in metadata["ownerReferences"] if each.get("controller"))
        if await self.writer.read(api_path("v1", "pods", metadata["namespace"], owner["name"]), owner["uid"]):
            await self._name_in_pod(metadata["namespace"], owner["name"], owner["uid"], None)
        await self.writer.write("DELETE", self._path_of(claim), {"preconditions": {"uid": metadata["uid"]}})

    async def _name_in_pod(self, namespace: str, name: str, uid: str, status: Manifest | None) -> Manifest:
        patch = {"metadata": {"uid": uid}, "status": {"extendedResourceClaimStatus": status}}
        return await self._patch(api_path("v1", "pods", namespace, name, "status"), patch)

    async def _device_class(self, name: str) -> Manifest:
        """Read a class whole, since the watch drops its configuration. A burst of claims shares one read."""
        async with self._reading_class:
            if name not in self._classes or self._classes[name][0] < time.monotonic():
                found = await self.writer.read(api_path(self._api_version(), "deviceclasses", name=name))
                if found is None:
                    raise NotReadyError(f"the DeviceClass {name} was deleted")
                self._classes[name] = (time.monotonic() + _CLASS_CACHE_SECONDS, found)
            return self._classes[name][1]

    async def _patch_status(self, claim: Manifest, status: Manifest) -> Manifest:
        """This and the next two change a claim only if it is still as it was read."""
        patch = {"metadata": {"resourceVersion": claim["metadata"]["resourceVersion"]}, "status": status}
        return await self._patch(f"{self._path_of(claim)}/status", patch)

    async def _set_finalizers(self, claim: Manifest, finalizers: list[str]) -> Manifest:
        stored = await self.writer.read_encoded(self._path_of(claim), PROTOBUF)
        changed = protobuf.with_finalizers(stored, claim["metadata"]["resourceVersion"], finalizers)
        return await self._write("PUT", self._path_of(claim), changed, PROTOBUF)

    async def _set_holders(self, claim: Manifest, everyone: list[Manifest]) -> Manifest:
        stored = await self.writer.read_encoded(self._path_of(claim), PROTOBUF)
        changed = protobuf.with_holders(stored, claim["metadata"]["resourceVersion"], everyone)
        return await self._write("PUT", f"{self._path_of(claim)}/status", changed, PROTOBUF)

    async def _patch(self, path: str, patch: Manifest) -> Manifest:
        return await self._write("PATCH", path, patch, STRATEGIC_PATCH)

    async def _write(self, method: str, path: str, body: Manifest | bytes, content_type: str) -> Manifest:
        try:
            return await self.writer.write(method, path, body, content_type)
        except ApiError as error:
            # The server quotes an invalid value, which may hold a driver's configuration. Refusals go to a topic.
            causes = error.details.get("causes") or ()
            if fields := [f"{each['field']} ({each.get('reason')})" for each in causes if each.get("field")]:
                name = error.details.get("name", "")
                raise NotReadyError(
                    f"the API server refused a write to {name}: {', '.join(fields[:3])}"
                ) from None
            raise

    @asynccontextmanager
    async def _turn(self, namespace: str, name: str) -> AsyncIterator[None]:
        """Decisions that share a claim write in their order, since the first one carries its devices."""
        lock = self._locks.setdefault((namespace, name), asyncio.Lock())
        async with lock, self._slots:
            yield

    def _path(self, namespace: str, name: str = "") -> str:
        return api_path(self._api_version(), CLAIMS.plural, namespace, name)

    def _path_of(self, claim: Manifest) -> str:
        return self._path(claim["metadata"]["namespace"], claim["metadata"]["name"])


async def _despite_conflicts(attempt: Callable[[], Awaitable[_T]]) -> _T:
    again = tenacity.AsyncRetrying(
        retry=tenacity.retry_if_exception(lambda error: isinstance(error, ApiError) and error.status == 409),
        stop=tenacity.stop_after_attempt(_MOST_CONFLICTS),
        reraise=True,
    )
    return await again(attempt)
