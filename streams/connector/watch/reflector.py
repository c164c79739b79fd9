"""Lists and watches one kind, and turns what it reads into frame events."""

import asyncio
import time
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import msgspec
import orjson

from streams.connector.client.discovery import Served, discover
from streams.connector.client.rest import ApiError, KubeClient, Manifest, api_path
from streams.connector.client.retries import is_outage, retrying, warn
from streams.connector.metrics import ConnectorMetrics
from streams.connector.watch.batcher import FrameBatcher
from streams.errors import InvalidInputError, SlotstreamError, UnreachableError
from streams.kube.kinds import Kind
from streams.kube.pruning import Pruner
from streams.messages.frames import Delete, ListBegin, ListEnd, Put, Unreadable
from streams.settings import Settings

SILENCE_GRACE_SECONDS = 5
_LIST_PAGE_SECONDS = 75
_MAX_CAUSE_CHARACTERS = 500
_FAILING_SECONDS = 2
_SILENT_SECONDS = 10


class PastVersion(NamedTuple):
    version: str
    time: int
    """No pod event before this time is missing from that resourceVersion."""


@dataclass(frozen=True, slots=True)
class WatchContext:
    """What all reflectors share."""

    client: KubeClient
    settings: Settings
    batcher: FrameBatcher
    metrics: ConnectorMetrics
    check_identity: Callable[[], Awaitable[None]] | None = None
    """Raises if the cluster has been replaced."""
    on_pod: Callable[[Manifest, bool], None] = lambda pod, deleted: None
    """Called for each pod that is passed on."""


class Reflector:
    def __init__(
        self,
        context: WatchContext,
        kind: Kind,
        required: bool,
        version: str | None,
        may_be_left_out: Callable[[], bool] = lambda: False,
    ) -> None:
        """`may_be_left_out` tells whether the others should go on without this kind if it keeps failing."""
        self.kind = kind
        self.required = required
        self.synced = asyncio.Event()
        """Set once the kind is listed, resumed, or known to be absent, forbidden or unavailable."""
        self.served: Served | None = None
        self.failure = ""
        self._client = context.client
        self._settings = context.settings.kubernetes
        self._batcher = context.batcher
        self._metrics = context.metrics
        self._pruner = Pruner(context.settings)
        self._name = kind.name
        self._selector = {"labelSelector": kind.label_selector} if kind.label_selector else {}
        self._digests: dict[str, int] = {}
        self._ever_read = False
        self._may_be_left_out = may_be_left_out
        self._failing_since: float | None = None
        self._pages = 0
        self.past: list[PastVersion] = []
        """While any is left, it is listed in place of the present, and the watch goes on from there."""
        self._sent, self._unchanged, self._unreadable = (
            context.metrics.objects.labels(kind.name, result)
            for result in ("sent", "unchanged", "unreadable")
        )
        if version:
            self._batcher.versions[self._name] = version

    def forget_version(self) -> None:
        """Drop the resourceVersion to resume from, so that a list comes next."""
        self._batcher.versions.pop(self._name, None)

    async def rewind(self, past: Sequence[PastVersion]) -> None:
        """Try once to list the first of these versions. Call it before `run`, which deals with failures."""
        self.past = list(past)
        with suppress(ApiError, UnreachableError):
            if served := await discover(self._client, self.kind):
                await self._list_past(api_path(served.api_version, self.kind.plural, self.kind.namespace))

    async def settle(self) -> None:
        """Wait until the kind is synced. If the server stays silent, report it as unavailable instead."""
        while not self.synced.is_set() and self._name not in self._batcher.unavailable:
            pages = self._pages
            with suppress(TimeoutError):
                # Not `wait_for`, which on Python 3.11 loses a cancellation that comes just as the wait ends.
                async with asyncio.timeout(_SILENT_SECONDS):
                    await self.synced.wait()
            if not self.synced.is_set() and pages == self._pages:
                self._leave_out(self.failure or f"the API server gave no answer in {_SILENT_SECONDS} s")
        self.synced.set()

    async def run(self) -> None:
        while True:
            await retrying(lambda error: isinstance(error, ApiError | UnreachableError))(self._step)

    async def _step(self) -> None:
        try:
            self.served = self.served or await discover(self._client, self.kind)
            if self.served is None:
                await self._wait_while_absent()
                return
            path = api_path(self.served.api_version, self.kind.plural, self.kind.namespace)
            if self._name not in self._batcher.versions:
                await (self._list_past(path) if self.past else self._list(path))
            await self._follow(path)
            self._note_success()
        except (ApiError, UnreachableError) as error:
            self.failure = str(error)
            self._metrics.watch_failures.labels(self._name).inc()
            try:
                if not isinstance(error, ApiError):
                    raise
                await self._recover(error)
            except (ApiError, UnreachableError):
                self._note_failure()
                raise

    def _note_failure(self) -> None:
        self._failing_since = self._failing_since or time.monotonic()
        if time.monotonic() - self._failing_since >= _FAILING_SECONDS and self._may_be_left_out():
            self._leave_out(self.failure)

    def _leave_out(self, cause: str) -> None:
        # The first cause is kept, since each new one would be announced to every job that waits.
        if self._name not in self._batcher.unavailable:
            warn(f"{self.kind.resource} cannot be read, and the jobs that need them wait: {cause}")
            self._batcher.unavailable[self._name] = cause[:_MAX_CAUSE_CHARACTERS]
        self.synced.set()

    def _note_success(self) -> None:
        self.failure, self._failing_since = "", None
        self._batcher.unavailable.pop(self._name, None)

    async def _recover(self, error: ApiError) -> None:
        causes = [cause.get("reason") for cause in error.details.get("causes") or ()]
        if error.status in (400, 404, 410, 422) or "ResourceVersionTooLarge" in causes:
            self.forget_version()
            self.served = None
        elif error.status == 403 and not self.required:
            if self._ever_read or not self.synced.is_set():
                warn(f"going on without {self._name} objects: {error}")
                if self.kind.evidence:
                    self._end_list(self._begin_list(), 0)
            self._ever_read = False
            self._note_success()
            self.synced.set()
            await asyncio.sleep(self._settings.discovery_interval.seconds)
            return
        elif error.status in (401, 403) and not self._ever_read and self.required:
            remedy = f"use credentials that may list and watch {self.kind.plural}"
            raise SlotstreamError(f"{error}; {remedy}") from None
        raise error

    async def _wait_while_absent(self) -> None:
        if self._digests or self._is_in_doubt():
            self._end_list(self._begin_list(), 0)
            self.synced.set()
        await asyncio.sleep(self._settings.discovery_interval.seconds)

    def _is_in_doubt(self) -> bool:
        return bool(self.failure) or not self.synced.is_set() or self._name in self._batcher.unavailable

    async def _list(self, path: str) -> None:
        list_id, count = "", 0
        async for page in self._read_pages(path):
            list_id = list_id or self._begin_list()
            for item in page["items"] or ():
                self._put(item, always=True)
                count += 1
        await self._before_end_of_list(page["metadata"]["resourceVersion"])
        self._end_list(list_id, count)
        self._batcher.versions[self._name] = page["metadata"]["resourceVersion"]
        self._metrics.lists.labels(self._name).inc()
        self._ever_read = True
        self.synced.set()

    async def _list_past(self, path: str) -> None:
        """The engine is not told that this is a list: its census would end all that has begun since."""
        past = self.past[0]
        self._digests.clear()
        try:
            async for page in self._read_pages(
                path, resourceVersion=past.version, resourceVersionMatch="Exact"
            ):
                for item in page["items"] or ():
                    self._put(item, always=True)
        except ApiError as error:
            if not is_outage(error):
                del self.past[0]
            raise
        await self._before_end_of_list(past.version)
        self._batcher.versions[self._name] = self.past.pop(0).version
        self._note_success()

    async def _read_pages(self, path: str, **at: str) -> AsyncIterator[Manifest]:
        query: dict[str, str | int] = {"limit": self._settings.page_size, **self._selector}
        while True:
            page = await self._client.request("GET", path, query=query | at, timeout=_LIST_PAGE_SECONDS)
            self._pages += 1
            yield page
            if not (rest := page["metadata"].get("continue")):
                return
            at = {"continue": rest}
            await self._batcher.wait_for_room()

    async def _before_end_of_list(self, version: str) -> None:
        """The last chance to say more of the objects that the list lacks."""

    def _begin_list(self) -> str:
        self.forget_version()
        self._digests.clear()
        list_id = uuid.uuid4().hex
        self._batcher.add(ListBegin(self._name, list_id))
        return list_id

    def _end_list(self, list_id: str, count: int) -> None:
        self._batcher.add(ListEnd(self._name, list_id, count))
        self._note_success()

    async def _follow(self, path: str) -> None:
        # A short first watch shows whether the resume point still holds, or a failure is over.
        await self._watch(path, 1 if self._is_in_doubt() else round(self._settings.watch_timeout.seconds))
        self.synced.set()

    async def _watch(self, path: str, duration: int) -> bool:
        """Apply the events of one watch request. Return True if it ran to its timeout without a change."""
        query: dict[str, str | int] = {
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": self._batcher.versions[self._name],
            "timeoutSeconds": duration,
            **self._selector,
        }
        began, changed, partial = time.monotonic(), False, b""
        async with self._client.stream(path, query, silence=duration + SILENCE_GRACE_SECONDS) as body:
            self._ever_read = True
            async for chunk in body.iter_any():
                *lines, partial = (partial + chunk).split(b"\n")
                for line in filter(None, lines):
                    changed |= self._apply(orjson.loads(line))
                await self._batcher.wait_for_room()
        if changed:
            return False
        if partial or time.monotonic() - began < duration / 2:
            # Ended early, as by a server that is shutting down: it proves nothing, and must not spin.
            await asyncio.sleep(0.5)
            return False
        return True

    def _apply(self, event: Manifest) -> bool:
        change, manifest = event["type"], event["object"]
        if change == "ERROR":
            raise ApiError(self._client.server, manifest.get("code") or 500, manifest)
        if change == "DELETED":
            self._delete(manifest)
        elif change != "BOOKMARK":
            self._put(manifest, always=False)
        self._advance_version(manifest["metadata"]["resourceVersion"])
        return bool(change != "BOOKMARK")

    def _advance_version(self, version: str) -> None:
        self._batcher.versions[self._name] = version

    def _put(self, manifest: Manifest, always: bool) -> None:
        uid = manifest["metadata"]["uid"]
        try:
            pruned = self._pruner.prune(self.kind, manifest)
        except InvalidInputError as error:
            cause = f"{manifest['metadata'].get('namespace', '')}/{manifest['metadata']['name']}: {error}"
            self._batcher.add(Unreadable(self._name, uid, cause.lstrip("/")[:_MAX_CAUSE_CHARACTERS]))
            self._digests[uid] = 0
            self._unreadable.inc()
            return
        digest = hash(pruned)
        if not always and self._digests.get(uid) == digest:
            self._unchanged.inc()
            return
        self._digests[uid] = digest
        self._batcher.add(Put(self._name, msgspec.Raw(pruned)), self._is_urgent(manifest))
        self._sent.inc()

    def _is_urgent(self, manifest: Manifest) -> bool:
        """Whether a job may be waiting for the engine to learn of this object."""
        return True

    def _delete(self, manifest: Manifest) -> None:
        metadata = manifest["metadata"]
        try:
            pruned = self._pruner.prune(self.kind, manifest)
        except InvalidInputError:
            identity = {key: metadata.get(key, "") for key in ("name", "namespace", "uid")}
            pruned = self._pruner.prune(self.kind, {"metadata": identity, "spec": {}})
        self._digests.pop(metadata["uid"], None)
        self._batcher.add(Delete(self._name, msgspec.Raw(pruned), self._last_seen()))
        self._sent.inc()

    def _last_seen(self) -> int | None:
        """Return when a deleted object was last known to exist, or None if its deletion has just happened."""
        return None
