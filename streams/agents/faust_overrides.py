"""Every use of a private Faust name. Check this file when Faust is upgraded."""

from typing import Any

import faust
from faust.tables import TableManager
from faust.transport.drivers import aiokafka as kafka_driver
from faust.types import TP

from streams.agents.store import BatchStore
from streams.kafka.aiokafka_overrides import set_fetch_wait, stop_consumer

_LONG_POLL_MS = 200


class _ConsumerThread(kafka_driver.AIOKafkaConsumerThread):
    def _create_worker_consumer(self, transport: kafka_driver.Transport) -> Any:
        consumer = super()._create_worker_consumer(transport)
        # Faust's 1.5 s would delay each step of recovery, and a busy partition beside idle ones.
        set_fetch_wait(consumer, _LONG_POLL_MS)
        return consumer

    async def on_thread_stop(self) -> None:
        """Stop as Faust does, but without hanging while Kafka is down."""
        await super(kafka_driver.AIOKafkaConsumerThread, self).on_thread_stop()
        if self._consumer is not None:
            await stop_consumer(self._consumer)


class Consumer(kafka_driver.Consumer):
    def _new_consumer_thread(self) -> _ConsumerThread:
        return _ConsumerThread(self, loop=self.loop, beacon=self.beacon)

    async def commit_offset(self, partition: TP, offset: int) -> bool:
        """Commit exactly this offset. Return False if the partition is no longer ours.

        Faust's own commits follow acknowledgements, and can pass a record that has none.
        """
        return partition in self.assignment() and await self._commit({partition: offset})

    def on_buffer_full(self, tp: TP) -> None:
        """Do nothing. A full queue already holds the fetcher back, and Faust's pause would idle it for a second."""


class _Transport(kafka_driver.Transport):
    Consumer = Consumer


class BatchTable(faust.Table[str, bytes]):
    def _new_store(self) -> BatchStore:
        return BatchStore("batch://changelog", self.app, self, options=self.options, loop=self.loop)


class PromptTableManager(TableManager):
    async def on_start(self) -> None:
        """Start recovery without Faust's one-second wait for more tables to be declared."""
        await self._update_channels()
        await self.recovery.start()


class BaseApp(faust.App):
    def _new_transport(self) -> _Transport:
        return _Transport(self.conf.broker_consumer, self, loop=self.loop)

    def _create_directories(self) -> None:
        """Create none: the worker keeps nothing on disk."""
