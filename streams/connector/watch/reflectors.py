"""All reflectors of one cluster, started in the order that the accounting needs."""

import asyncio
from collections.abc import Iterable, Mapping, Sequence
from functools import partial

from streams.connector.client.discovery import Served
from streams.connector.watch.pod_reflector import PodReflector
from streams.connector.watch.reflector import PastVersion, Reflector, WatchContext
from streams.kube.kinds import KINDS, Kind

ESSENTIAL_KINDS = ("Namespace", "Node", "Pod")


class ReflectorSet:
    """Pods are always watched. Unless `strict`, only the essential kinds must be permitted."""

    def __init__(
        self,
        context: WatchContext,
        tasks: asyncio.TaskGroup,
        kinds: Iterable[Kind],
        strict: bool,
        versions: Mapping[str, str],
    ) -> None:
        self._pods = PodReflector(context, versions.get("Pod"))
        self._others = {
            kind.name: Reflector(
                context,
                kind,
                (strict and not kind.dispensable) or kind.name in ESSENTIAL_KINDS,
                versions.get(kind.name),
                partial(self._may_be_left_out, kind),
            )
            for kind in kinds
            if kind.name != "Pod"
        }
        if namespaces := self._others.get("Namespace"):
            # The configured user keys may have changed, and with them what pruning keeps of a Namespace.
            namespaces.forget_version()
        self._tasks = tasks
        self._batcher = context.batcher
        self._running: dict[Reflector, asyncio.Task[None]] = {}

    async def sync(self, relist: bool) -> None:
        """Restart the reflectors and wait until all are synced. Without `relist`, they resume where they can."""
        others = self._others.values()
        for reflector in others:
            await self._restart(reflector, relist)
        # A pod's user, pool and queue are fixed when it is first seen, so pods come last.
        await _all_synced(reflector for reflector in others if reflector.kind.name in ESSENTIAL_KINDS)
        await asyncio.gather(*(reflector.settle() for reflector in others))
        await self._restart(self._pods, relist)
        await self._pods.synced.wait()

    async def rewind(self, past: Sequence[PastVersion]) -> None:
        """Send the cluster as it was, and catch up from there. Its pods may need objects that are gone by now."""
        self._batcher.healthy = past[0].time
        await asyncio.gather(*(reflector.rewind(past) for reflector in self._others.values()))
        await self._pods.rewind(past)
        await self.sync(relist=False)
        for reflector in (*self._others.values(), self._pods):
            reflector.past = []

    def served(self, kind: str) -> Served | None:
        reflector = self._pods if kind == "Pod" else self._others.get(kind)
        return reflector.served if reflector else None

    def waiting_for(self) -> list[str]:
        waits = {
            reflector.failure or "the cluster's objects to be listed"
            for reflector in (*self._others.values(), self._pods)
            if not reflector.synced.is_set() or (reflector is self._pods and reflector.failure)
        }
        return sorted(waits)

    def unavailable(self) -> list[str]:
        """Name each kind that the others go on without, and the cause."""
        causes = self._batcher.unavailable
        return [f"{KINDS[name].resource} cannot be read: {causes[name]}" for name in sorted(causes)]

    def _may_be_left_out(self, kind: Kind) -> bool:
        """An essential kind never is. If pods fail too, the fault is the whole server's."""
        return kind.name not in ESSENTIAL_KINDS and not self._pods.failure

    async def _restart(self, reflector: Reflector, relist: bool) -> None:
        if running := self._running.get(reflector):
            running.cancel()
            await asyncio.wait([running])
        if relist:
            reflector.forget_version()
        reflector.synced.clear()
        self._running[reflector] = self._tasks.create_task(reflector.run())


async def _all_synced(reflectors: Iterable[Reflector]) -> None:
    for reflector in reflectors:
        await reflector.synced.wait()
