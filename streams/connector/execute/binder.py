"""Turns `placed` events into Bindings."""

import asyncio
from dataclasses import dataclass, field

from streams.connector.client.clock import ServerClock
from streams.connector.client.rest import ApiError, api_path
from streams.connector.client.retries import is_transient
from streams.connector.execute.status_writer import StatusWriter
from streams.connector.execute.volume_binder import NotProvisionedError, provision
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
    def __init__(self, context: WatchContext, writer: FencedWriter, status_writer: StatusWriter) -> None:
        self._settings = context.settings.kubernetes
        self._batcher = context.batcher
        self._clock = context.client.clock
        self._writer = writer
        self._status_writer = status_writer
        self._slots = asyncio.Semaphore(self._settings.concurrent_binds)
        self._bound, self._refused, self._expired = (
            context.metrics.binds.labels(result) for result in ("bound", "refused", "expired")
        )

    async def execute(self, event: Placed, abandoned: asyncio.Event) -> None:
        """Bind a gang. Once `abandoned` is set, one that has not begun never does."""
        placements = event.data.placements
        expires = parse_time(event.data.expires) if event.data.expires else None
        gang = Gang(event.subject.partition("/")[0], self._clock, expires, abandoned)
        if any(placement.claims for placement in placements) and not gang.is_stale():
            await self._provision(gang, placements)
        if len(placements) == 1 and not gang.refused:
            await self._bind(gang, placements[0])
        elif not gang.refused:
            await asyncio.gather(*(self._bind(gang, placement) for placement in placements))
        if gang.refused:
            (self._expired if gang.expired else self._refused).inc(len(gang.refused))
            self._batcher.add(BindResult(event.id, abridged(gang.refused), gang.expired))

    async def _provision(self, gang: Gang, placements: list[Placement]) -> None:
        timeout = self._settings.volume_timeout.seconds
        provisioning = asyncio.create_task(provision(self._writer, gang.namespace, placements, timeout))
        abandoning = asyncio.create_task(gang.abandoned.wait())
        try:
            await asyncio.wait([provisioning, abandoning], return_when=asyncio.FIRST_COMPLETED)
            if provisioning.done():
                provisioning.result()
        except NotProvisionedError as error:
            gang.refused = [Refusal(placement.uid, str(error)) for placement in placements]
        finally:
            provisioning.cancel()
            abandoning.cancel()

    async def _bind(self, gang: Gang, placement: Placement) -> None:
        tried = False
        resolved = asyncio.Event()

        async def attempt() -> None:
            nonlocal tried
            # The slot is free between attempts, so that a failing bind holds up no other.
            with self._status_writer.deferred():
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


def _binding(placement: Placement) -> dict[str, object]:
    return {
        "apiVersion": "v1",
        "kind": "Binding",
        "metadata": {"name": placement.pod, "uid": placement.uid, "annotations": placement.annotations},
        "target": {"kind": "Node", "name": placement.node},
    }
