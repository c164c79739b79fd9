"""Assembles the parts that a `run` process needs for its role."""

import asyncio
import logging
import signal
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from prometheus_client import REGISTRY, CollectorRegistry

from streams.api import Health, serve
from streams.connector import Connector, KubeClient, Resume
from streams.errors import UnreachableError
from streams.gpu_metrics import Sampler
from streams.messages.base import Mode
from streams.messages.frames import Frame
from streams.pipeline.backends import Backends
from streams.pipeline.driver import check_policy
from streams.pipeline.gc_tuning import relax_garbage_collection
from streams.pipeline.retry import Retrier
from streams.pipeline.sqlite_store import SqliteStore
from streams.pipeline.tasks import run_together
from streams.pipeline.warehouse_calls import query_with_retry
from streams.runtime.embedded import EmbeddedTransport
from streams.runtime.periodic import expire_history, send_usage_snapshots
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
    def __init__(self, source: ClusterOptions, to: Backends, role: Role) -> None:
        self._source = source
        self._to = to
        self._role = role
        self._patience = Retrier()
        self._parts: list[Callable[[], Awaitable[None]]] = []
        """Stopped in this order, so that each can finish what the one before has left."""
        self._started = False
        self._faults: list[Check] = []
        self._waiting: list[Check] = [self._patience.waiting_for]
        self._metrics = CollectorRegistry()
        self._metrics.register(REGISTRY)

    async def run(self, listen: str | None) -> None:
        """Until SIGTERM or SIGINT, or an error that retrying cannot cure."""
        check_policy(self._to.settings)
        relax_garbage_collection()
        stop = asyncio.Event()
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        await run_together(stop.wait(), self._serve(listen))
        log.info("Stopped")

    async def _serve(self, listen: str | None) -> None:
        to, source = self._to, self._source
        async with AsyncExitStack() as held:
            client = warehouse = None
            if self._role in ("all", "connector"):
                client = await held.enter_async_context(KubeClient(source.kubeconfig, source.context))
            if self._role in ("all", "sink"):
                warehouse = held.enter_context(await asyncio.to_thread(self._open_warehouse))
            health = Health(partial(_ask_all, self._faults), self._waiting_for, self._metrics)
            await held.enter_async_context(serve(warehouse, to.settings, listen, health))
            if to.kafka:
                from streams.kafka.client import KafkaClient

                broker = await held.enter_async_context(KafkaClient(to.kafka, to.settings, self._patience))
                await self._patience.retry("kafka", broker.connect)
                await self._add_kafka_parts(broker, client, warehouse)
            else:
                assert client and warehouse
                state = held.enter_context(SqliteStore(to.data_folder, to.cluster))
                await self._add_embedded_parts(state, client, warehouse)
            if warehouse:
                self._add_chores(warehouse)
            self._started = True
            await run_together(*(part() for part in self._parts))

    def _waiting_for(self) -> list[str]:
        return _ask_all(self._waiting) or ([] if self._started else ["the pipeline to start"])

    def _open_warehouse(self) -> Warehouse:
        try:
            return self._to.open_warehouse()
        except UnreachableError as error:
            if not self._to.clickhouse:
                raise
            log.warning("%s; rows will wait for it", error)
            return LazyWarehouse(self._to.open_warehouse)

    async def _add_embedded_parts(self, state: SqliteStore, client: KubeClient, warehouse: Warehouse) -> None:
        to, mode = self._to, self._source.mode
        pipeline = await asyncio.to_thread(EmbeddedTransport, to.cluster, to.settings, mode, state)
        connector = self._add_connector(client, pipeline.send, pipeline.resume)
        self._parts.append(partial(pipeline.receive, connector.handle))
        self._add_usage_feed(warehouse, pipeline.send)
        self._parts += [pipeline.keep_saving, partial(pipeline.keep_storing, warehouse, self._patience)]

    async def _add_kafka_parts(
        self, broker: "KafkaClient", client: KubeClient | None, warehouse: Warehouse | None
    ) -> None:
        from streams.kafka.sink import SinkConsumer
        from streams.kafka.transport import KafkaTransport

        to, retry = self._to, partial(self._patience.retry, "kafka")

        async def send(frame: Frame) -> None:
            await KafkaTransport(broker, frame.cluster, self._source.mode).send(frame)

        if client:
            link = KafkaTransport(broker, to.cluster, self._source.mode)

            async def resume() -> Resume | None:
                last = await link.last_position()
                return (
                    Resume(last.term, last.sequence, {} if last.replay else last.versions) if last else None
                )

            await link.subscribe()
            connector = self._add_connector(client, send, resume)
            self._parts.append(partial(retry, partial(link.receive, connector.handle)))
        if self._role in ("all", "worker"):
            self._add_worker(broker)
        if warehouse:

            async def store() -> None:
                group = broker.topics.sink_group(
                    await query_with_retry(self._patience, partial(identity, warehouse))
                )
                await retry(partial(SinkConsumer(broker, to.settings, warehouse).run, group))

            self._add_usage_feed(warehouse, send)
            self._parts.append(store)
        self._parts.append(broker.watch)

    def _add_worker(self, broker: "KafkaClient") -> None:
        from streams.agents.worker import Worker

        worker = Worker(broker, self._to.settings)

        async def work() -> None:
            nonlocal worker
            try:
                await worker.run()
            except UnreachableError:
                worker = Worker(broker, self._to.settings)  # A Faust application starts only once.
                raise

        self._parts.append(partial(self._patience.retry, "kafka", work))
        self._faults.append(lambda: worker.faults())
        self._waiting.append(lambda: worker.waiting_for())

    def _add_connector(
        self,
        client: KubeClient,
        send: Callable[[Frame], Awaitable[None]],
        resume: Callable[[], Awaitable[Resume | None]],
    ) -> Connector:
        to, mode = self._to, self._source.mode
        use_lease = bool(to.kafka) or mode == "bind"
        connector = Connector(client, to.cluster, to.settings, mode, send, resume, use_lease)
        log.info("Watching %s as cluster %s, in %s mode", client.server, to.cluster, mode)
        self._parts.append(connector.run)
        self._waiting.append(connector.waiting_for)
        self._metrics.register(connector.metrics)
        return connector

    def _add_usage_feed(self, warehouse: Warehouse, send: Callable[[Frame], Awaitable[None]]) -> None:
        """A sink on its own cannot know which clusters are scheduled, so it serves them all."""
        if self._role == "sink":
            clusters: Callable[[], list[str]] = partial(live_clusters, warehouse)
        elif self._source.mode != "observe":
            clusters = partial(list, [self._to.cluster])
        else:
            return
        self._parts.append(
            partial(send_usage_snapshots, warehouse, self._to.settings, self._patience, clusters, send)
        )

    def _add_chores(self, warehouse: Warehouse) -> None:
        self._parts.append(partial(expire_history, warehouse, self._to.settings, self._patience))
        if sampler := Sampler.configured(self._to.settings, warehouse, self._to.cluster):
            self._parts.append(sampler.run)


def _ask_all(checks: Sequence[Check]) -> list[str]:
    return [answer for check in checks for answer in check()]
