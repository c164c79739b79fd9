"""Periodic work of a `run` process."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterable
from functools import partial

from streams.connector import KubeClient
from streams.errors import SlotstreamError
from streams.gpu_metrics.idleness import idle_snapshot
from streams.messages.frames import Frame
from streams.pipeline.backends import Backends
from streams.pipeline.live_settings import LiveSettings
from streams.pipeline.retry import Retrier
from streams.pipeline.warehouse_calls import in_thread, query_with_retry
from streams.runtime.config_check.facts import read_cluster
from streams.runtime.config_check.rules import Problem, check_settings
from streams.settings import Settings
from streams.warehouse import Warehouse
from streams.warehouse.admin.retention import apply_retention
from streams.warehouse.admin.settle import settle
from streams.warehouse.queries.past_usage import usage_snapshot

log = logging.getLogger(__name__)
_CHECK_SECONDS = 600
_SNAPSHOT_SECONDS = 60
_RETENTION_SECONDS = 3600
_SETTLE_SECONDS = 600


async def send_usage_snapshots(
    warehouse: Warehouse,
    live: LiveSettings,
    retrier: Retrier,
    clusters: Callable[[], Iterable[str]],
    send: Callable[[Frame], Awaitable[object]],
) -> None:
    """Tell each cluster's engine its past use, for fair share and budgets, and its idle pods. Runs until cancelled."""
    while True:
        settings = live.current
        for cluster in await query_with_retry(retrier, clusters):
            read = partial(usage_snapshot, warehouse, cluster, settings.scheduling)
            snapshot = await query_with_retry(retrier, read)
            if snapshot:
                await send(Frame(cluster=cluster, term=0, sequence=0, time=snapshot.until, events=[snapshot]))
            if idle := await query_with_retry(retrier, partial(idle_snapshot, warehouse, cluster, settings)):
                await send(Frame(cluster=cluster, term=0, sequence=0, time=idle.time, events=[idle]))
        sampled = settings.prometheus.sample_every.seconds if settings.scheduling.idle_reclaim.enabled else 0
        await live.wait_for_change(settings, min(sampled or _SNAPSHOT_SECONDS, _SNAPSHOT_SECONDS))


async def store_changed_billing(
    warehouse: Warehouse, backends: Backends, live: LiveSettings, retrier: Retrier
) -> None:
    """Store the `billing` section whenever it changes, as a start does. Runs until cancelled."""
    stored = backends.settings.billing
    while True:
        settings = live.current
        if settings.billing != stored:
            stored = settings.billing
            await query_with_retry(retrier, partial(backends.store_billing, warehouse, stored))
        await live.wait_for_change(settings)


async def expire_history(warehouse: Warehouse, settings: Settings, retrier: Retrier) -> None:
    """Apply the retention settings every hour, until cancelled."""
    while True:
        await query_with_retry(retrier, partial(apply_retention, warehouse, settings.warehouse.retention))
        await asyncio.sleep(_RETENTION_SECONDS)


async def settle_history(warehouse: Warehouse) -> None:
    """Keep the rollup up to date, until cancelled. Reports do without it, so a failure stops nothing."""
    while True:
        try:
            steps = settle(warehouse)
            while await in_thread(partial(next, steps, False)):
                pass
        except SlotstreamError as error:
            log.warning("The rollup was not updated, so reports may be slower: %s", error)
        await asyncio.sleep(_SETTLE_SECONDS)


async def log_config_problems(client: KubeClient, cluster: str, live: LiveSettings) -> None:
    """Hold the settings against the cluster, and log each problem when it appears. Runs until cancelled."""
    logged: set[Problem] = set()
    while True:
        settings = live.current
        try:
            facts = await read_cluster(client, cluster, settings)
        except SlotstreamError as error:
            log.debug("The configuration could not be checked: %s", error)
            await asyncio.sleep(_SNAPSHOT_SECONDS)
            continue
        problems = await asyncio.to_thread(check_settings, settings, facts)
        for problem in problems:
            if problem not in logged:
                log.warning("Configuration: %s: %s", problem.setting, problem.detail)
        logged = set(problems)
        await live.wait_for_change(settings, _CHECK_SECONDS)
