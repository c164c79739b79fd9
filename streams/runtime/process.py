"""Assembles the parts that a `run` process needs for its role."""

import asyncio
import logging
import signal
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractContextManager, AsyncExitStack, nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from prometheus_client import REGISTRY, CollectorRegistry

from streams.api import Health, serve
from streams.connector import Connector, KubeClient
from streams.connector.trail import EndOffsets
from streams.data_folder import has_history
from streams.errors import UnreachableError
from streams.forecast.forecaster import Forecaster, LocalState
from streams.gpu_metrics import Sampler
from streams.messages.base import Mode
from streams.messages.frames import Frame
from streams.notifications.notifier import Feed, Notifier
from streams.notifications.webhook import check_webhooks
from streams.pipeline.backends import Backends
from streams.pipeline.driver import check_policy
from streams.pipeline.gc_tuning import relax_garbage_collection
from streams.pipeline.live_settings import LiveSettings
from streams.pipeline.retry import Retrier
from streams.pipeline.sqlite_store import SqliteStore
from streams.pipeline.tasks import in_background, run_together
from streams.pipeline.warehouse_calls import query_with_retry
from streams.runtime.config_file import ConfigFile
from streams.runtime.embedded import EmbeddedTransport
from streams.runtime.identity import HistoryCheck
from streams.runtime.periodic import (
    expire_history,
    log_config_problems,
    send_usage_snapshots,
    settle_history,
    store_changed_billing,
)
from streams.runtime.reloader import Reloader
from streams.warehouse import Warehouse
from streams.warehouse.backends.lazy import LazyWarehouse
from streams.warehouse.queries.clusters import identity, live_clusters

if TYPE_CHECKING:
    from streams.kafka.client import KafkaClient

log = logging.getLogger(__name__)
Role = Literal["all", "connector", "worker", "sink"]
Check = Callable[[], Sequence[str]]


@dataclass(frozen=True, slots=True)
class ClusterOptions:
    """The cluster to watch, and what to do in it."""

    kubeconfig: Path | None
    context: str | None
    mode: Mode


class Process:
    def __init__(
        self, options: ClusterOptions, backends: Backends, role: Role, file: ConfigFile | None = None
    ) -> None:
        """`file` is where the backends' settings came from, if it can be read again."""
        self._options = options
        self._backends = backends
        self._role = role
        self._retrier = Retrier()
        self._parts: list[Callable[[], Awaitable[None]]] = []
        """They are stopped in this order, so that each can finish the work that the one before handed it."""
        self._started = False
        self._faults: list[Check] = []
        self._waiting: list[Check] = [self._retrier.waiting_for]
        self._warnings: list[Check] = []
        self._metrics = CollectorRegistry()
        self._metrics.register(REGISTRY)
        self._reloader = Reloader(file) if file else None
        self._live = self._reloader.live if self._reloader else LiveSettings(backends.settings)
        self._warnings.append(lambda: sorted(set(self._live.warnings.values())))

    async def run(self, listen: str | None) -> None:
        """Run until SIGTERM or SIGINT, or until an error that retrying cannot cure."""
        check_policy(self._backends.settings)
        check_webhooks(self._backends.settings.notifications)
        relax_garbage_collection()
        stop = asyncio.Event()
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        parts = [stop.wait(), self._serve(listen)]
        if self._reloader:
            parts.append(self._reloader.run())
            self._warnings.append(self._reloader.warnings)
        await run_together(*parts)
        log.info("Stopped")

    async def _serve(self, listen: str | None) -> None:
        backends, options = self._backends, self._options
        async with AsyncExitStack() as held:
            client = warehouse = None
            if self._role in ("all", "connector"):
                client = await held.enter_async_context(KubeClient(options.kubeconfig, options.context))
            if self._role in ("all", "sink"):
                warehouse = held.enter_context(await asyncio.to_thread(self._open_warehouse))
            forecaster = Forecaster(backends.settings, backends.kafka)
            health = Health(
                partial(_run_checks, self._faults),
                self._waiting_for,
                self._metrics,
                partial(_run_checks, self._warnings),
            )
            await held.enter_async_context(
                serve(warehouse, backends.settings, listen, health, lambda: self._live.current, forecaster)
            )
            if backends.kafka:
                from streams.kafka.client import KafkaClient

                kafka = await held.enter_async_context(
                    KafkaClient(backends.kafka, backends.settings, self._retrier)
                )
                await held.enter_async_context(in_background(kafka.avoid_lost_brokers()))
                await self._retrier.retry("kafka", kafka.connect)
                await self._add_kafka_parts(kafka, client, warehouse)
            else:
                assert client and warehouse
                store = held.enter_context(SqliteStore(backends.data_folder, backends.cluster))
                await self._add_embedded_parts(store, client, warehouse)
                forecaster.local = LocalState(backends.cluster, options.mode, store)
            if warehouse:
                self._add_periodic_work(warehouse)
            if client:
                self._parts.append(partial(log_config_problems, client, backends.cluster, self._live))
            self._started = True
            await run_together(*(part() for part in self._parts))

    def _waiting_for(self) -> list[str]:
        return _run_checks(self._waiting) or ([] if self._started else ["the pipeline to start"])

    def _open_warehouse(self) -> Warehouse:
        try:
            return self._backends.open_warehouse()
        except UnreachableError as error:
            if not self._backends.clickhouse:
                raise
            log.warning("%s; rows will wait for it", error)
            return LazyWarehouse(self._backends.open_warehouse)

    async def _add_embedded_parts(self, store: SqliteStore, client: KubeClient, warehouse: Warehouse) -> None:
        backends, mode = self._backends, self._options.mode
        transport = await asyncio.to_thread(EmbeddedTransport, backends.cluster, self._live, mode, store)
        connector = self._add_connector(
            HistoryCheck(
                backends.cluster,
                client,
                transport,
                self._history(warehouse),
                data_folder=backends.data_folder,
            )
        )
        self._parts.append(partial(transport.receive, connector.handle))
        self._warnings.append(lambda: transport.warnings)
        self._add_usage_snapshots(warehouse, transport.send)
        self._parts += [
            transport.checkpoint_periodically,
            partial(transport.drain_outbox, warehouse, self._retrier),
        ]
        self._add_notifier(transport.feed)

    async def _add_kafka_parts(
        self, kafka: "KafkaClient", client: KubeClient | None, warehouse: Warehouse | None
    ) -> None:
        from streams.kafka.clusters import names_watched_as
        from streams.kafka.monitor import TopicMonitor
        from streams.kafka.sink import SinkConsumer
        from streams.kafka.transport import KafkaTransport
        from streams.notifications.kafka_feed import KafkaFeed

        backends, retry = self._backends, partial(self._retrier.retry, "kafka")

        async def send(frame: Frame) -> None:
            await KafkaTransport(kafka, frame.cluster, self._options.mode).send(frame)

        if client:
            transport = KafkaTransport(kafka, backends.cluster, self._options.mode)
            await transport.subscribe()
            names = partial(names_watched_as, kafka)
            connector = self._add_connector(
                HistoryCheck(backends.cluster, client, transport, self._history(warehouse), names),
                transport.end_offsets,
            )
            self._parts.append(partial(retry, partial(transport.receive, connector.handle)))
        if self._role in ("all", "worker"):
            self._add_worker(kafka)
        if warehouse:

            async def run_sink() -> None:
                group = kafka.topics.sink_group(
                    await query_with_retry(self._retrier, partial(identity, warehouse))
                )
                await retry(partial(SinkConsumer(kafka, backends.settings, warehouse).run, group))

            self._add_usage_snapshots(warehouse, send)
            self._parts.append(run_sink)
            self._add_notifier(KafkaFeed(kafka))
        monitor = TopicMonitor(kafka)
        self._parts.append(monitor.run)
        self._warnings.append(lambda: monitor.warnings)

    def _add_worker(self, kafka: "KafkaClient") -> None:
        from streams.agents.worker import Worker

        worker = Worker(kafka, self._live)

        async def work() -> None:
            nonlocal worker
            try:
                await worker.run()
            except UnreachableError:
                worker = Worker(kafka, self._live)  # A Faust application starts only once.
                raise

        self._parts.append(partial(self._retrier.retry, "kafka", work))
        self._faults.append(lambda: worker.faults())
        self._waiting.append(lambda: worker.waiting_for())

    def _history(self, held: Warehouse | None) -> Callable[[], AbstractContextManager[Warehouse]] | None:
        """How the connector reads the history. On its own, it opens one only for the length of a query."""
        if held:
            return lambda: nullcontext(held)
        if self._backends.clickhouse or has_history(self._backends.data_folder):
            return partial(self._backends.open_warehouse, write=False)
        return None

    def _add_connector(self, check: HistoryCheck, end_offsets: EndOffsets | None = None) -> Connector:
        backends, mode, client = self._backends, self._options.mode, check.client
        use_lease = bool(backends.kafka) or mode == "bind"
        connector = Connector(
            client,
            backends.cluster,
            backends.settings,
            mode,
            check.transport.send,
            check.resume,
            use_lease,
            check.check_name,
            end_offsets,
        )
        log.info("Watching %s as cluster %s, in %s mode", client.server, backends.cluster, mode)
        self._parts.append(connector.run)
        self._waiting.append(connector.waiting_for)
        self._warnings.append(connector.unavailable_kinds)
        self._metrics.register(connector.metrics)
        return connector

    def _add_usage_snapshots(self, warehouse: Warehouse, send: Callable[[Frame], Awaitable[None]]) -> None:
        """Send past use to the engines. A lone sink cannot know which clusters are scheduled, so it serves all."""
        if self._role == "sink":
            clusters: Callable[[], list[str]] = partial(live_clusters, warehouse)
        elif self._options.mode != "observe":
            clusters = partial(list, [self._backends.cluster])
        else:
            return
        self._parts.append(
            partial(send_usage_snapshots, warehouse, self._live, self._retrier, clusters, send)
        )

    def _add_notifier(self, feed: Feed) -> None:
        notifier = Notifier(self._live, feed)
        self._parts.append(notifier.run)
        self._warnings.append(notifier.warnings)

    def _add_periodic_work(self, warehouse: Warehouse) -> None:
        self._parts.append(
            partial(store_changed_billing, warehouse, self._backends, self._live, self._retrier)
        )
        self._parts.append(partial(expire_history, warehouse, self._backends.settings, self._retrier))
        self._parts.append(partial(settle_history, warehouse))
        if sampler := Sampler.configured(self._backends.settings, warehouse, self._backends.cluster):
            self._parts.append(sampler.run)


def _run_checks(checks: Sequence[Check]) -> list[str]:
    return [answer for check in checks for answer in check()]
