"""The step that gives a gang its DRA devices."""

import asyncio

from streams.connector.client.rest import ApiError, Manifest, api_path
from streams.connector.client.retries import is_transient, retrying, warn
from streams.connector.execute.devices import manifests
from streams.connector.execute.devices.claims import ClaimWriter
from streams.connector.execute.steps import NotReadyError, poll
from streams.messages.events import ClaimAllocation, Placement


class DeviceStep:
    """Allocates and reserves each claim, then waits for the devices' binding conditions."""

    def __init__(
        self,
        claims: ClaimWriter,
        namespace: str,
        placements: list[Placement],
        timeout: float,
        abandoned: asyncio.Event,
    ) -> None:
        self._claims = claims
        self._namespace = namespace
        self._timeout = timeout
        self._abandoned = abandoned
        self._wanted: dict[str, ClaimAllocation] = {}
        self._pods: dict[str, list[Placement]] = {}
        self._unready: dict[str, str] = {}
        """The UIDs, by name, of the claims with binding conditions to wait for."""
        self._begun = False
        for pod in placements:
            for claim in pod.resource_claims:
                name = claim.name or manifests.extended_claim_name(pod)
                if claim.results or name not in self._wanted:
                    self._wanted[name] = claim
                if pod not in self._pods.setdefault(name, []):
                    self._pods[name].append(pod)

    async def write(self) -> None:
        self._begun = True
        refusals = await asyncio.gather(*map(self._write, self._wanted))
        if refusal := next(filter(None, refusals), None):
            raise NotReadyError(refusal)

    async def wait(self) -> None:
        await poll(list(self._unready), self._is_ready, self._timeout, "ready")

    async def undo(self, unbound: list[Placement]) -> None:
        if self._begun:
            found = await asyncio.gather(*map(self._is_unbound, unbound))
            uids = {pod.uid for pod, is_unbound in zip(unbound, found, strict=True) if is_unbound}
            held = (name for name, pods in self._pods.items() if any(pod.uid in uids for pod in pods))
            await asyncio.gather(*(self._release(name, uids) for name in held))

    async def _write(self, name: str) -> str | None:
        """Return the cause of a failure. Raising would leave the other claims' writes in flight."""
        wanted, pods = self._wanted[name], self._pods[name]

        async def attempt() -> None:
            if wanted.extended_requests:
                claim = await self._claims.create(self._namespace, wanted, pods[0])
            else:
                claim = await self._claims.reserve(self._namespace, wanted, pods)
            if not manifests.is_ready(claim):
                self._unready[name] = claim["metadata"]["uid"]

        try:
            return await self._claims.writer.write_until_certain(attempt)
        except NotReadyError as error:
            return str(error)

    async def _is_ready(self, name: str) -> bool:
        claim = await self._claims.read(self._namespace, name, self._unready[name])
        if claim is None:
            raise NotReadyError(f"the claim {name} was deleted")
        return manifests.is_ready(claim)

    async def _is_unbound(self, pod: Placement) -> bool:
        """A Binding is also refused when the pod is on another node, where it may be using the claim."""
        path = api_path("v1", "pods", self._namespace, pod.pod)
        try:
            found: Manifest | None = await retrying()(self._claims.writer.read, path, pod.uid)
        except ApiError as error:
            warn(
                f"cannot tell whether {self._namespace}/{pod.pod} is bound, so it keeps its devices: {error}"
            )
            return False
        return found is None or not found["spec"].get("nodeName")

    async def _release(self, name: str, uids: set[str]) -> None:
        def is_worth_retrying(error: BaseException) -> bool:
            # A broken webhook answers 500 for ever. A new epoch waits for this undo, and then sweeps up after it.
            gives_way = self._abandoned.is_set() and isinstance(error, ApiError) and error.status >= 500
            return is_transient(error) and not gives_way

        try:
            await retrying(is_worth_retrying)(self._claims.release, self._namespace, name, uids)
        except (ApiError, NotReadyError) as error:
            if not (isinstance(error, ApiError) and error.status == 404):
                warn(f"cannot release the claim {self._namespace}/{name}: {error}")
