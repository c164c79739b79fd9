"""Finds the last states of pods that were deleted while no watch was open.

A watch can resume only from the API server's cache, which a restart empties. etcd keeps its revisions for some
minutes more, and a list can be read at any of them. So a pod's last state is found by bisection.
"""

import asyncio
from collections.abc import Callable, Container, Iterator
from contextlib import suppress

from streams.connector.client.rest import ApiError, KubeClient, Manifest, api_path
from streams.errors import UnreachableError

# Scheduling waits for the list that this search is part of.
_SEARCH_SECONDS = 5
_CONCURRENT_READS = 16

Name = tuple[str, str]


class VanishedPods:
    """Knows the pods that existed at the watch's last version."""

    def __init__(self, client: KubeClient, page_size: int, version: int) -> None:
        self.version = version
        self._client = client
        self._page_size = page_size
        self._names: dict[str, Name] = {}
        # A watch that was resumed has seen only the pods that changed.
        self._knows_all = False

    def note(self, metadata: Manifest) -> None:
        self._names[metadata["uid"]] = metadata["namespace"], metadata["name"]

    def forget(self, uid: str) -> None:
        self._names.pop(uid, None)

    async def search(self, listed: Container[str], version: int, found: Callable[[Manifest], None]) -> None:
        """Call `found` with the last state of each pod that a list at this version lacks, as far as time allows."""
        if 0 < self.version < version:
            with suppress(TimeoutError, ApiError, UnreachableError):
                async with asyncio.timeout(_SEARCH_SECONDS):
                    if not self._knows_all:
                        await self._note_all()
                    missing = iter([each for each in self._names.items() if each[0] not in listed])
                    await asyncio.gather(
                        *(self._work(missing, version, found) for _ in range(_CONCURRENT_READS))
                    )
        self._names = {uid: name for uid, name in self._names.items() if uid in listed}
        self.version, self._knows_all = version, True

    async def _note_all(self) -> None:
        query = _at(self.version)
        while True:
            page = await self._client.request(
                "GET", api_path("v1", "pods"), query=query | {"limit": self._page_size}
            )
            for item in page["items"] or ():
                self.note(item["metadata"])
            if not page["metadata"].get("continue"):
                return
            query = {"continue": page["metadata"]["continue"]}

    async def _work(
        self, missing: Iterator[tuple[str, Name]], gone: int, found: Callable[[Manifest], None]
    ) -> None:
        # After a failure the rest would fail too: most often, etcd has dropped those revisions.
        with suppress(ApiError, UnreachableError):
            for uid, name in missing:
                if last := await self._last_state(uid, name, gone):
                    found(last)

    async def _last_state(self, uid: str, name: Name, gone: int) -> Manifest | None:
        path, selector = api_path("v1", "pods", name[0]), {"fieldSelector": f"metadata.name={name[1]}"}
        present, last = self.version, None
        while gone - present > 1:
            middle = (present + gone) // 2
            items = (await self._client.request("GET", path, query=_at(middle) | selector))["items"]
            if items and items[0]["metadata"]["uid"] == uid:
                present, last = middle, items[0]
            else:
                gone = middle
        return last


def _at(version: int) -> dict[str, str | int]:
    return {"resourceVersion": version, "resourceVersionMatch": "Exact"}
