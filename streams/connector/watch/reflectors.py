"""All watchers of one cluster, started in the order that the accounting needs."""

import asyncio
from collections.abc import Iterable, Mapping
from contextlib import suppress

from streams.connector.client.discovery import Served
from streams.connector.watch.pod_reflector import PodReflector
from streams.connector.watch.reflector import Reflector, WatchContext
from streams.kube.kinds import Kind

ESSENTIAL_KINDS = ("Namespace", "Node", "Pod")
_PATIENCE_SECONDS = 30


class ReflectorSet:
    """Pods are always watched. Unless `strict`, only the essential kinds must be permitted."""

    def __init__(
        self,
        feed: WatchContext,
        tasks: asyncio.TaskGroup,
        kinds: Iterable[Kind],
        strict: bool,
        versions: Mapping[str, str],
    ) -> None:
        self._pods = PodReflector(feed, versions.get("Pod"))
        self._others = {
            kind.name: Reflector(feed, kind, strict or kind.name in ESSENTIAL_KINDS, versions.get(kind.name))
            for kind in kinds
            if kind.name != "Pod"
        }
        if namespaces := self._others.get("Namespace"):
            # The configured user keys may have changed, and with them what pruning keeps of a Namespace.
            namespaces.forget()
        self._tasks = tasks
        self._running: dict[Reflector, asyncio.Task[None]] = {}

    async def sync(self, afresh: bool) -> None:
        """Return once every kind is listed, or else resumed where that is allowed and possible."""
        others = self._others.values()
        for watcher in others:
            await self._restart(watcher, afresh)
        # A pod's user, pool and queue are fixed when it is first seen, so pods come last. A broken
        # custom resource may delay the accounting, but not stop it.
        await _all_synced(watcher for watcher in others if watcher.kind.name in ESSENTIAL_KINDS)
        with suppress(TimeoutError):
            await asyncio.wait_for(_all_synced(others), _PATIENCE_SECONDS)
        await self._restart(self._pods, afresh)
        await _all_synced((*others, self._pods))

    def served(self, kind: str) -> Served | None:
        watcher = self._pods if kind == "Pod" else self._others.get(kind)
        return watcher.served if watcher else None

    def waiting_for(self) -> list[str]:
        waits = {
            watcher.failure or "the cluster's objects to be listed"
            for watcher in (*self._others.values(), self._pods)
            if not watcher.synced.is_set() or (watcher is self._pods and watcher.failure)
        }
        return sorted(waits)

    async def _restart(self, watcher: Reflector, afresh: bool) -> None:
        if running := self._running.get(watcher):
            running.cancel()
            await asyncio.wait([running])
        if afresh:
            watcher.forget()
        watcher.synced.clear()
        self._running[watcher] = self._tasks.create_task(watcher.run())


async def _all_synced(watchers: Iterable[Reflector]) -> None:
    for watcher in watchers:
        await watcher.synced.wait()
