"""Tells which cluster an API server belongs to, and notices when it is rebuilt or restored."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from streams.connector.client.rest import ApiError, KubeClient, api_path
from streams.connector.client.retries import is_outage, retrying
from streams.connector.watch.pod_reflector import version_number
from streams.errors import SlotstreamError

_CHECK_SECONDS = 5
_SAMPLE_SIZE = 100


class Identity(NamedTuple):
    uid: str
    """That of the kube-system Namespace. Empty until a new API server has made it."""
    version: int
    """The server's resourceVersion, which falls only if etcd is restored."""

    def continues(self, uid: str, versions: Mapping[str, str]) -> bool:
        """Whether watches can resume from versions that were read from the cluster with this UID."""
        reached = max(version_number(versions.get(kind, "")) for kind in ("Namespace", "Node"))
        return uid in ("", self.uid) and self.version >= reached


async def read_identity(client: KubeClient) -> Identity:
    """Ask until the API server answers."""
    page = await _list(client, "namespaces", {"fieldSelector": "metadata.name=kube-system"})
    uid = next((item["metadata"]["uid"] for item in page["items"] or ()), "")
    return Identity(uid, version_number(page["metadata"]["resourceVersion"]))


class ClusterReplacedError(Exception):
    """The API server now belongs to another cluster, or to an earlier state of this one."""


class IdentityGuard:
    def __init__(self, client: KubeClient, known: Identity) -> None:
        self._client = client
        self._known = known

    async def check(self) -> None:
        """Raise ClusterReplacedError if the versions that the watches hold no longer mean anything."""
        known = self._known
        with suppress(SlotstreamError):  # The reflectors report a refusal.
            found = await read_identity(self._client)
            if found.uid != known.uid or found.version < known.version:
                raise ClusterReplacedError
            self._known = found

    async def keep_checking(self) -> None:
        while True:
            await asyncio.sleep(_CHECK_SECONDS)
            await self.check()


async def sample_uids(client: KubeClient) -> list[str]:
    """Return the UIDs of some nodes and pods, by which a history without cluster UIDs can be recognized."""
    pages = [await _list(client, plural, {"limit": _SAMPLE_SIZE}) for plural in ("nodes", "pods")]
    return [item["metadata"]["uid"] for page in pages for item in page["items"] or ()]


async def _list(client: KubeClient, plural: str, query: Mapping[str, str | int]) -> Any:
    try:
        return await retrying(is_outage)(client.request, "GET", api_path("v1", plural), query=query)
    except ApiError as error:
        raise SlotstreamError(f"{error}; use credentials that may list and watch {plural}") from None
