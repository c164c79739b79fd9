"""Watches pods, and works out the healthy time: the time up to which no pod event is missing.

Open allocations are billed that far, so an open connection is not proof enough. A probe reads the server's
resourceVersion at a known time. That time becomes healthy once the watch has passed that version, or has run to
its timeout without an event. Watches are short, so that this happens every few seconds on a quiet cluster.
"""

import asyncio
from collections import deque
from contextlib import suppress
from typing import NamedTuple

from streams.connector.client.rest import ApiError, Manifest, api_path
from streams.connector.watch.reflector import SILENCE_GRACE_SECONDS, Reflector, WatchContext
from streams.connector.watch.vanished import VanishedPods
from streams.errors import UnreachableError
from streams.kube.kinds import KINDS
from streams.timestamps import SECOND

_WATCH_SECONDS = 2
# While the watch works, the healthy time trails the clock by less than this.
MAX_HEALTHY_LAG = 4 * _WATCH_SECONDS * SECOND
# Reads one key that need not exist, however many pods there are.
_PROBE_PATH = api_path("v1", "pods", "default")
_PROBE_QUERY = {"fieldSelector": "metadata.name=slotstream-probe"}


class Probe(NamedTuple):
    time: int
    version: int


class PodReflector(Reflector):
    def __init__(self, context: WatchContext, version: str | None) -> None:
        super().__init__(context, KINDS["Pod"], required=True, version=version)
        self._probes: deque[Probe] = deque(maxlen=1000)
        self._check_identity = context.check_identity
        self._on_pod = context.on_pod
        self._vanished = VanishedPods(self._client, self._settings.page_size, version_number(version or ""))

    async def _list(self, path: str) -> None:
        # A list moves the healthy time on, and a replaced cluster's nodes must not count up to it.
        if self._check_identity:
            await self._check_identity()
        began = self._client.clock.now()
        await super()._list(path)
        # Pods missing from the list end at the old healthy time, so the new one must go in a later frame.
        self._batcher.cut()
        self._probes.clear()
        self._mark_healthy(began)

    async def _list_past(self, path: str) -> None:
        time = self.past[0].time
        await super()._list_past(path)
        self._batcher.cut()
        self._batcher.healthy = max(self._batcher.healthy, time)

    async def _before_end_of_list(self, version: str) -> None:
        await self._vanished.search(self._digests, version_number(version), self._delete)

    def _put(self, manifest: Manifest, always: bool) -> None:
        self._vanished.note(manifest["metadata"])
        super()._put(manifest, always)
        self._on_pod(manifest, False)

    def _is_urgent(self, manifest: Manifest) -> bool:
        # A pod that is bound or starts frees no room. Whatever the engine decides on next comes after it.
        has_ended = (manifest.get("status") or {}).get("phase") in ("Succeeded", "Failed")
        return has_ended or not manifest["spec"].get("nodeName")

    def _delete(self, manifest: Manifest) -> None:
        self._vanished.forget(manifest["metadata"]["uid"])
        super()._delete(manifest)
        self._on_pod(manifest, True)

    async def _follow(self, path: str) -> None:
        began, start = self._client.clock.now(), version_number(self._batcher.versions[self._name])
        probing = asyncio.create_task(self._probe(began))
        try:
            quiet = await self._watch(path, _WATCH_SECONDS)
            probe = probing.result() if probing.done() else None
        finally:
            probing.cancel()
        if probe and probe.version < start:
            # etcd was restored from a backup. A watch from a version that it has not reached would stay silent.
            self.forget_version()
        elif probe and quiet:
            self._probes.clear()
            self._mark_healthy(began)

    async def _probe(self, began: int) -> Probe | None:
        with suppress(ApiError, UnreachableError):
            answer = await self._client.request(
                "GET", _PROBE_PATH, query=_PROBE_QUERY, timeout=SILENCE_GRACE_SECONDS
            )
            probe = Probe(began, version_number(answer["metadata"]["resourceVersion"]))
            if probe.version:
                self._probes.append(probe)
            return probe
        return None

    def _advance_version(self, version: str) -> None:
        super()._advance_version(version)
        self._vanished.version = version_number(version)
        while self._probes and self._probes[0].version <= version_number(version):
            self._mark_healthy(self._probes.popleft().time)

    def _last_seen(self) -> int | None:
        # A watch that is catching up tells of deletions, but not when they happened.
        healthy = self._batcher.healthy
        return healthy if healthy and self._client.clock.now() - healthy > MAX_HEALTHY_LAG else None

    def _mark_healthy(self, time: int) -> None:
        self._batcher.healthy = max(self._batcher.healthy, time)
        self.synced.set()


def version_number(version: str) -> int:
    """Return a resourceVersion as a number that can be compared, or 0 if it is not decimal."""
    return int(version) if version.isdecimal() else 0
