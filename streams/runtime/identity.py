"""Holds a starting connector against the history: its name must be the cluster's, and its state current."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from streams.connector import KubeClient
from streams.connector.watch.identity import sample_uids
from streams.engine.store import read_cursor
from streams.errors import InvalidInputError, SlotstreamError
from streams.pipeline.sqlite_store import SqliteStore, stored_clusters
from streams.pipeline.transport import Resume, Transport
from streams.warehouse import Warehouse
from streams.warehouse.queries.clusters import cluster_marks, clusters_holding, query_clusters

log = logging.getLogger(__name__)
T = TypeVar("T")
_HISTORY_SECONDS = 20


@dataclass(frozen=True, slots=True)
class HistoryCheck:
    cluster: str
    client: KubeClient
    transport: Transport
    open_history: Callable[[], AbstractContextManager[Warehouse]] | None
    names_in_topics: Callable[[str], Awaitable[list[str]]] | None = None
    """Given a cluster's UID, returns its names on Kafka."""
    data_folder: Path | None = None
    """Without Kafka, its state files stand in for a history that does not answer."""

    async def check_name(self, uid: str) -> None:
        """Refuse to watch the cluster with this UID if it is known by another name only."""
        names = await self._names_in_history(uid)
        if not names and (names is None or self.names_in_topics):
            names = await self._names_in_state(uid)
        if names and self.cluster not in names:
            raise InvalidInputError(
                f"the cluster at {self.client.server} is already known as {names[0]}, and a second name would"
                f" split its history: start with --cluster {names[0]}, or first run"
                f" `slotstream cluster rename {names[0]} {self.cluster}`"
            )

    async def resume(self) -> Resume | None:
        """Return where the stream ended. If the history does not match the engine's state, start over."""
        last = await self.transport.resume()
        marks = await self._ask(cluster_marks) if last else None
        if last is None or marks is None:
            return last
        mark = marks.get(self.cluster, 0)
        # A mark in the future came from a wrong clock, and says nothing of who wrote last.
        if last.stored_mark <= mark <= last.time or mark > self.client.clock.now():
            return last
        log.warning(
            "The history of cluster %s is %s the engine's state, which is rebuilt from the cluster",
            self.cluster,
            "newer than" if mark > last.time else "behind",
        )
        return last._replace(versions={}, start_over=True)

    async def _names_in_state(self, uid: str) -> list[str]:
        last = await self.transport.resume()
        if last and last.cluster_uid == uid:
            return [self.cluster]
        if self.names_in_topics:
            return await self.names_in_topics(uid)
        return await asyncio.to_thread(_names_in_folder, self.data_folder, uid) if self.data_folder else []

    async def _names_in_history(self, uid: str) -> list[str] | None:
        """None if it does not answer. A replay does not count: a recording may be stored under any name."""
        if (clusters := await self._ask(query_clusters)) is None:
            return None
        watched = {row["cluster"]: row["uid"] for row in clusters if row["live"]}
        names = [name for name in watched if watched[name] == uid]
        unidentified = [name for name in watched if not watched[name]]
        if unidentified and self.cluster not in names:
            uids = await sample_uids(self.client)
            names += await self._ask(lambda history: clusters_holding(history, unidentified, uids)) or ()
        return names

    async def _ask(self, query: Callable[[Warehouse], T]) -> T | None:
        """Return None if there is no answer, because scheduling must go on while ClickHouse is down."""
        if (open_history := self.open_history) is None:
            return None

        def ask() -> T:
            with open_history() as warehouse:
                return query(warehouse)

        try:
            return await asyncio.wait_for(asyncio.to_thread(ask), _HISTORY_SECONDS)
        except (SlotstreamError, TimeoutError) as error:
            log.warning("Cannot check cluster %s against its history: %s", self.cluster, error)
            return None


def _names_in_folder(data_folder: Path, uid: str) -> list[str]:
    names = []
    for name in stored_clusters(data_folder):
        # A file that a process holds cannot be read, and a damaged one is no reason to refuse another cluster.
        with suppress(SlotstreamError), SqliteStore(data_folder, name) as state:
            cursor = read_cursor(name, state.objects())
            if cursor.live and cursor.cluster_uid == uid:
                names.append(name)
    return names
