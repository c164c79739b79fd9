"""Turns `placed` events into Bindings."""

import asyncio
from collections.abc import Coroutine
from dataclasses import dataclass, field

from streams.connector.client.clock import ServerClock
from streams.connector.client.rest import ApiError, api_path
from streams.connector.client.retries import is_transient
from streams.connector.execute.devices.claims import ClaimWriter
from streams.connector.execute.devices.step import DeviceStep
from streams.connector.execute.status_writer import StatusWriter
from streams.connector.execute.steps import NotReadyError, Step
from streams.connector.execute.volume_binder import VolumeStep
from streams.connector.execute.writer import FencedWriter, abridged
from streams.connector.watch.reflector import WatchContext
from streams.messages.events import Placed, Placement
from streams.messages.frames import BindResult, Refusal
from streams.timestamps import parse_time

_EXPIRED = "the decision expired before binding began"
_NOT_TRIED = "not tried: another member of the gang was refused"


@dataclass(slots=True)
class Gang:
    """The progress of one decision."""

    namespace: str
    clock: ServerClock
    expires: int | None
    abandoned: asyncio.Event
    begun: bool = False
    expired: bool = False
    refused: list[Refusal] = field(default_factory=list)
    unresolved_errors: list[asyncio.Event] = field(default_factory=list)
    """One for each member that met an error, set once it is known whether that was a refusal."""

    async def may_go_on(self) -> bool:
        """Whether another member may be bound. It first waits until the errors of other members are resolved."""
        for resolved in self.unresolved_errors:
            await resolved.wait()
        return not (self.refused or self.is_stale())

    def is_stale(self) -> bool:
        """Whether the decision expired or was abandoned before its first binding."""
        if not self.begun and (
            self.abandoned.is_set() or (self.expires is not None and self.clock.now() > self.expires)
        ):
            self.expired = True
        return self.expired


class Binder:
    def __init__(
        self, context: WatchContext, writer: FencedWriter, status_writer: StatusWriter, claims: ClaimWriter
    ) -> None:
        self._settings = context.settings.kubernetes
        self._batcher = context.batcher
        self._clock = context.client.clock
        self._writer = writer
        self._status_writer = status_writer
        self._claims = claims
        self._preparing = asyncio.Semaphore(self._settings.concurrent_binds)
        self._slots = asyncio.Semaphore(self._settings.concurrent_binds)
        self._bound, self._refused, self._expired = (
            context.metrics.binds.labels(result) for result in ("bound", "refused", "expired")
        )

    async def execute(self, event: Placed, abandoned: asyncio.Event) -> None:
        """Bind a gang. Once `abandoned` is set, one that has not begun never does."""
        placements = event.data.placements
        expires = parse_time(event.data.expires) if event.data.expires else None
        gang = Gang(event.subject.partition("/")[0], self._clock, expires, abandoned)
        steps = self._steps(gang, placements)
        if steps:
            await self._prepare(gang, placements, steps)
        if len(placements) == 1 and not gang.refused:
            await self._bind(gang, placements[0])
        elif not gang.refused:
            await asyncio.gather(*(self._bind(gang, placement) for placement in placements))
        if gang.refused:
            # The engine gives the devices to others as soon as it reads the result, so the undo comes first.
            refused = {refusal.uid for refusal in gang.refused}
            for step in reversed(steps):
                await step.undo([placement for placement in placements if placement.uid in refused])
            (self._expired if gang.expired else self._refused).inc(len(gang.refused))
            self._batcher.add(BindResult(event.id, abridged(gang.refused), gang.expired))

    def _steps(self, gang: Gang, placements: list[Placement]) -> list[Step]:
        """Volumes come last, because a volume that is being made cannot be called off."""
        steps: list[Step] = []
        if any(placement.resource_claims for placement in placements):
            timeout = self._settings.device_timeout.seconds
            steps.append(DeviceStep(self._claims, gang.namespace, placements, timeout, gang.abandoned))
        if any(placement.claims for placement in placements):
            steps.append(
                VolumeStep(self._writer, gang.namespace, placements, self._settings.volume_timeout.seconds)
            )
        return steps

    async def _prepare(self, gang: Gang, placements: list[Placement], steps: list[Step]) -> None:
        """Make all the writes and then wait for them all, so that drivers and provisioners work side by side."""
        try:
            async with self._preparing:
                await self._writer.wait_for_lease()
                for step in steps:
                    if gang.is_stale():
                        return
                    # From here on only a new epoch or a step's own timeout ends the decision.
                    gang.expires = None
                    with self._status_writer.binds:
                        await step.write()
            for step in steps:
                await _unless_set(gang.abandoned, step.wait())
        except NotReadyError as error:
            gang.refused = [Refusal(placement.uid, str(error)) for placement in placements]

    async def _bind(self, gang: Gang, placement: Placement) -> None:
        tried = False
        resolved = asyncio.Event()

        async def attempt() -> None:
            nonlocal tried
            # The slot is free between attempts, so that a failing bind holds up no other.
            with self._status_writer.binds:
                async with self._slots:
                    await self._writer.wait_for_lease()
                    if tried or await gang.may_go_on():
                        tried = gang.begun = True
                        await post()

        async def post() -> None:
            path = api_path("v1", "pods", gang.namespace, placement.pod, "binding")
            try:
                await self._writer.write("POST", path, _binding(placement))
            except ApiError as error:
                if not is_transient(error):
                    gang.unresolved_errors.append(resolved)
                raise

        async def is_on_its_node() -> bool:
            pod = await self._writer.read(
                api_path("v1", "pods", gang.namespace, placement.pod), placement.uid
            )
            return pod is not None and pod["spec"].get("nodeName") == placement.node

        refusal = await self._writer.write_until_certain(attempt, is_on_its_node)
        resolved.set()
        if not tried:
            gang.refused.append(Refusal(placement.uid, _EXPIRED if gang.expired else _NOT_TRIED))
        elif refusal is not None:
            gang.refused.append(Refusal(placement.uid, refusal))
        else:
            self._bound.inc()
            self._status_writer.scheduled(gang.namespace, placement)


async def _unless_set(abandoned: asyncio.Event, work: Coroutine[None, None, None]) -> None:
    working, abandoning = asyncio.create_task(work), asyncio.create_task(abandoned.wait())
    try:
        await asyncio.wait([working, abandoning], return_when=asyncio.FIRST_COMPLETED)
        if working.done():
            working.result()
    finally:
        working.cancel()
        abandoning.cancel()


def _binding(placement: Placement) -> dict[str, object]:
    return {
        "apiVersion": "v1",
        "kind": "Binding",
        "metadata": {"name": placement.pod, "uid": placement.uid, "annotations": placement.annotations},
        "target": {"kind": "Node", "name": placement.node},
    }
