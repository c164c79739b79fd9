"""Every use of a private Faust name. Check this file when Faust is upgraded."""

from collections.abc import Callable
from typing import Any, cast

import faust
import msgspec
from faust.assignor.client_assignment import ClientAssignment
from faust.assignor.partition_assignor import PartitionAssignor
from faust.tables import TableManager
from faust.transport.drivers import aiokafka as kafka_driver
from faust.types import TP

from streams.agents.assignment import Holdings, Share, assign
from streams.agents.store import ChangelogOnlyStore
from streams.kafka.aiokafka_overrides import request_rejoin, set_fetch_wait, stop_consumer

_LONG_POLL_MS = 200


class _ConsumerThread(kafka_driver.AIOKafkaConsumerThread):
    def _create_worker_consumer(self, transport: kafka_driver.Transport) -> Any:
        consumer = super()._create_worker_consumer(transport)
        # Faust's 1.5 s would delay each step of recovery, and a busy partition beside idle ones.
        set_fetch_wait(consumer, _LONG_POLL_MS)
        return consumer

    def rejoin_group(self) -> None:
        self.thread_loop.call_soon_threadsafe(request_rejoin, self._ensure_consumer())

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

    def rejoin_group(self) -> None:
        cast(_ConsumerThread, self._thread).rejoin_group()

    def verify_event_path(self, now: float, tp: TP) -> None:
        """Do nothing. Faust would log an error for each changelog partition, which it is never to fetch."""

    def on_buffer_full(self, tp: TP) -> None:
        """Do nothing. A full queue already holds the fetcher back, and Faust's pause would idle it for a second."""


class _Transport(kafka_driver.Transport):
    Consumer = Consumer


class BatchTable(faust.Table[str, bytes]):
    def _new_store(self) -> ChangelogOnlyStore:
        return ChangelogOnlyStore("batch://changelog", self.app, self, loop=self.loop)


class _Joining(msgspec.Struct):
    """Our addition to the JSON with which a Faust worker joins."""

    holdings: Holdings | None = None


class Assignor(PartitionAssignor):
    """Speaks Faust's protocol, so that any member can lead the group, but moves no partition without need."""

    frames: str
    built: Callable[[], list[int]]
    generation = -1

    def share(self) -> Share:
        """Return this member's share, and note the generation in which it was given."""
        self.generation = self.app.consumer_generation_id
        actives, standbys = self._assignment.actives, self._assignment.standbys
        return Share(actives.get(self.frames, []), standbys.get(self.frames, []))

    def metadata(self, topics: set[str]) -> Any:
        joining = super().metadata(topics)
        holdings = Holdings(self.generation, self._assignment.actives.get(self.frames, []), self.built())
        joining.user_data = msgspec.json.encode(
            msgspec.json.decode(joining.user_data) | {"holdings": holdings}
        )
        return joining

    def assigned_actives(self) -> set[TP]:
        """Name none, so that Faust recovers no table."""
        return set()

    def assigned_standbys(self) -> set[TP]:
        return set()

    def _perform_assignment(self, cluster: Any, member_metadata: Any) -> Any:
        members = {name: self._get_client_metadata(each) for name, each in member_metadata.items()}
        self._update_member_urls(members)
        holdings = {
            name: msgspec.json.decode(member_metadata[name].user_data, type=_Joining).holdings
            or Holdings(owned=each.assignment.actives.get(self.frames, []))
            for name, each in members.items()
        }
        topics = [self.frames, *self._table_manager.changelog_topics]
        assignments = {
            name: ClientAssignment(
                actives=dict.fromkeys(topics, sorted(share.owned)), standbys={self.frames: share.followed}
            )
            for name, share in assign(holdings, len(cluster.partitions_for_topic(self.frames) or ())).items()
        }
        return self._protocol_assignments(assignments, {}, {}, dict.fromkeys(topics, 0))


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
