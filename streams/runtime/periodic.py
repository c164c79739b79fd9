"""Periodic work of a process that has the warehouse."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from functools import partial

from streams.messages.frames import Frame
from streams.pipeline.retry import Retrier
from streams.pipeline.warehouse_calls import query_with_retry
from streams.settings import Settings
from streams.warehouse import Warehouse
from streams.warehouse.admin.retention import apply_retention
from streams.warehouse.queries.past_usage import usage_snapshot

_SNAPSHOT_SECONDS = 60
_RETENTION_SECONDS = 3600


async def send_usage_snapshots(
    warehouse: Warehouse,
    settings: Settings,
    retrier: Retrier,
    clusters: Callable[[], Iterable[str]],
    send: Callable[[Frame], Awaitable[object]],
) -> None:
    """Tell each cluster's engine its past use, for fair share and budgets. Runs until cancelled."""
    while True:
        for cluster in await query_with_retry(retrier, clusters):
            read = partial(usage_snapshot, warehouse, cluster, settings.scheduling)
            snapshot = await query_with_retry(retrier, read)
            if snapshot:
                await send(Frame(cluster=cluster, term=0, sequence=0, time=snapshot.until, events=[snapshot]))
        await asyncio.sleep(_SNAPSHOT_SECONDS)


async def expire_history(warehouse: Warehouse, settings: Settings, retrier: Retrier) -> None:
    """Apply the retention settings every hour, until cancelled."""
    while True:
        await query_with_retry(retrier, partial(apply_retention, warehouse, settings.warehouse.retention))
        await asyncio.sleep(_RETENTION_SECONDS)
