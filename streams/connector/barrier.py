"""Waits until the watches have shown every write of this connector, so that a new epoch needs no list.

Other writers' changes reach the engine late at any time. Only ours could make it hand out the same room twice.
"""

import asyncio
import logging
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from streams.connector.client.rest import JSON, ApiError, KubeClient, Manifest
from streams.connector.execute.devices.claims import CLAIMS
from streams.connector.execute.writer import FencedWriter
from streams.connector.leader_election import LeaderElector
from streams.connector.watch.batcher import FrameBatcher
from streams.connector.watch.pod_reflector import version_number
from streams.errors import UnreachableError
from streams.kube.kinds import KINDS
from streams.timestamps import SECOND

log = logging.getLogger(__name__)
_PATIENCE_SECONDS = 10
_POLL_SECONDS = 0.01
_CONCURRENT_READS = 16
# Longer than a write that we gave up on can take to land.
_KEPT_FOR = 60 * SECOND
_WATCHED_WHOLE = {
    (kind.group, kind.kind): name
    for name, kind in KINDS.items()
    if name != "Pod" and not (kind.namespace or kind.label_selector)
}


class _PodWrite(NamedTuple):
    path: str
    time: int


class BarrierWriter(FencedWriter):
    """A writer that knows which of its writes the watches have yet to show.

    Most answers give the object's new resourceVersion. Those to a Binding and an Eviction do not, so these are
    kept until the watch shows their effect, and the barrier reads the pods that are left.
    """

    def __init__(self, client: KubeClient, lease: LeaderElector | None, batcher: FrameBatcher) -> None:
        super().__init__(client, lease)
        self._batcher = batcher
        self._versions: dict[str, int] = {}
        """By kind, the version that the watch must reach."""
        self._unseen = OrderedDict[tuple[str, str], _PodWrite]()
        """By subresource and pod UID, oldest first."""
        self.may_have_left_claims = True
        """Whether an unbound pod may hold a claim: one of the last connector's, or one whose undo failed."""

    async def write(
        self, method: str, path: str, body: Manifest | bytes, content_type: str = JSON
    ) -> Manifest:
        pod_path, _, part = path.rpartition("/")
        if isinstance(body, dict) and body.get("kind") in ("Binding", "Eviction"):
            # The wait can be long, and the time must be that of the write.
            await self.wait_for_lease()
            options = body.get("deleteOptions", {})
            if not options.get("dryRun"):
                self._expect(part, options.get("preconditions", body["metadata"])["uid"], pod_path)
        with self._noting_failure(path):
            return self._note_version(await super().write(method, path, body, content_type))

    async def read(self, path: str, uid: str | None = None) -> Manifest | None:
        """A write whose answer was lost is found out by reading, so what is read counts too."""
        with self._noting_failure(path):
            found = await super().read(path, uid)
        return found and self._note_version(found)

    def note_pod(self, pod: Manifest, deleted: bool) -> None:
        """Take note of a pod that the watch has passed on."""
        if self._unseen:
            metadata = pod["metadata"]
            if deleted or pod.get("spec", {}).get("nodeName"):
                self._unseen.pop(("binding", metadata["uid"]), None)
            if deleted or "deletionTimestamp" in metadata:
                self._unseen.pop(("eviction", metadata["uid"]), None)

    async def barrier(self) -> bool:
        """Call it with no decision in flight. Return False if the watches do not catch up, and a list must."""
        versions = dict(self._versions)
        try:
            async with asyncio.timeout(_PATIENCE_SECONDS):
                await self._wait_for_pods()
                while any(self._reached(kind) < version for kind, version in versions.items()):
                    await asyncio.sleep(_POLL_SECONDS)
        except (ApiError, UnreachableError, TimeoutError) as error:
            log.warning("cannot tell that the watches show our writes: %s", str(error) or "they lag")
            return False
        return True

    def forget_versions(self) -> None:
        """Call it before a list of every kind, which shows all that came before it."""
        self._versions = {}

    async def _wait_for_pods(self) -> None:
        began, slots = self._client.clock.now(), asyncio.Semaphore(_CONCURRENT_READS)

        async def wait_for(key: tuple[str, str], path: str) -> None:
            async with slots:
                pod = await self.read(path, key[1]) if key in self._unseen else None
            version = version_number(pod["metadata"]["resourceVersion"]) if pod else 0
            # A pod that is gone has no version to wait for. The healthy time then shows that nothing is missing.
            while key in self._unseen and not (
                self._reached("Pod") >= version if version else self._batcher.healthy > began
            ):
                await asyncio.sleep(_POLL_SECONDS)

        waits = [asyncio.create_task(wait_for(key, write.path)) for key, write in self._unseen.items()]
        try:
            await asyncio.gather(*waits)
        finally:
            for wait in waits:
                wait.cancel()

    @contextmanager
    def _noting_failure(self, path: str) -> Iterator[None]:
        try:
            yield
        except (ApiError, UnreachableError):
            self.may_have_left_claims |= f"/{CLAIMS.plural}" in path
            raise

    def _reached(self, kind: str) -> int:
        return version_number(self._batcher.versions.get(kind, ""))

    def _expect(self, part: str, uid: str, path: str) -> None:
        unseen = self._unseen
        unseen[part, uid] = _PodWrite(path, self._client.clock.now())
        unseen.move_to_end((part, uid))
        while next(iter(unseen.values())).time + _KEPT_FOR < self._batcher.healthy:
            unseen.popitem(last=False)

    def _note_version(self, found: Manifest) -> Manifest:
        with suppress(KeyError):  # A Status, or an object of a kind that is not watched.
            kind = _WATCHED_WHOLE[found["apiVersion"].rpartition("/")[0], found["kind"]]
            # A version that is not a number cannot be waited for, which leaves the list.
            version = version_number(found["metadata"]["resourceVersion"]) or 1
            self._versions[kind] = max(self._versions.get(kind, 0), version)
        return found
