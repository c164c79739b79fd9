"""Renames and deletes a cluster wherever it is kept: in the history, in the data folder's state and on Kafka."""

import asyncio
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext

from streams.errors import InvalidInputError
from streams.pipeline.backends import Backends
from streams.pipeline.retry import Retrier
from streams.pipeline.sqlite_store import SqliteStore, StateInUseError, state_path
from streams.timestamps import MINUTE
from streams.warehouse import Warehouse
from streams.warehouse.admin.clusters import DeleteCluster, RenameCluster, has_rows
from streams.warehouse.invoices.guards import refuse_deleting_invoiced
from streams.warehouse.queries.clusters import cluster_marks, query_clusters

# A watched cluster's mark advances every few seconds. One that is older than this has stopped, whatever the skew.
_RECENT = 10 * MINUTE
_MARK_SECONDS = 10
_KAFKA_OUTAGE_SECONDS = 20


class LiveError(InvalidInputError):
    def __init__(self, cluster: str) -> None:
        super().__init__(f"cluster {cluster} is live: first stop the `slotstream run` that watches it")


def delete_cluster(backends: Backends, warehouse: Warehouse, confirm: Callable[[], None]) -> None:
    """`confirm` is called once the deletion is known to be possible, and raises to call it off."""
    with _stopped(backends, warehouse) as state:
        refuse_deleting_invoiced(warehouse, backends.cluster)
        confirm()
        _release_on_kafka(backends)
        if state:
            state.delete()
        warehouse.change(DeleteCluster(backends.cluster))


def rename_cluster(backends: Backends, warehouse: Warehouse, new: str) -> None:
    change = RenameCluster(backends.cluster, new)
    with _stopped(backends, warehouse) as state:
        change.check(warehouse)
        _release_on_kafka(backends)
        with SqliteStore(backends.data_folder, new) if state else nullcontext() as renamed:
            warehouse.change(change)
            if state and renamed:
                state.copy_to(renamed)
                state.delete()


@contextmanager
def _stopped(backends: Backends, warehouse: Warehouse) -> Iterator[SqliteStore | None]:
    """Refuse a cluster that is unknown or still watched. Yield its state, if it has any, and hold that meanwhile."""
    cluster, folder = backends.cluster, backends.data_folder
    with ExitStack() as held:
        state = None
        if state_path(folder, cluster).exists():
            try:
                state = held.enter_context(SqliteStore(folder, cluster))
            except StateInUseError:
                raise LiveError(cluster) from None
        if not has_rows(warehouse, cluster):
            known = ", ".join(sorted(cluster_marks(warehouse))) or "none"
            raise InvalidInputError(f"the history has no cluster {cluster}; it has {known}")
        # While this process holds the folder, nothing else can move a mark.
        if warehouse.folder is None and _mark_advances(warehouse, cluster):
            raise LiveError(cluster)
        yield state


def _mark_advances(warehouse: Warehouse, cluster: str) -> bool:
    mark = next(
        (row["mark_ms"] for row in query_clusters(warehouse) if row["cluster"] == cluster and row["live"]), 0
    )
    if mark < time.time() * 1000 - _RECENT:
        return False
    for _ in range(_MARK_SECONDS):
        time.sleep(1)
        if cluster_marks(warehouse).get(cluster) != mark:
            return True
    return False


def _release_on_kafka(backends: Backends) -> None:
    async def release(hosts: str) -> None:
        from streams.kafka.client import KafkaClient
        from streams.kafka.clusters import is_sending, release_name

        async with KafkaClient(hosts, backends.settings, Retrier(_KAFKA_OUTAGE_SECONDS)) as kafka:
            await kafka.connect()
            if await is_sending(kafka, backends.cluster):
                raise LiveError(backends.cluster)
            await release_name(kafka, backends.cluster)

    if backends.kafka:
        asyncio.run(release(backends.kafka))
