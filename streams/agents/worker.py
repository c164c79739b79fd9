"""The worker: it feeds each cluster's frames to its engine, and stands by for the partitions of others."""

import asyncio
import logging
import time
from typing import Any

from streams.agents.app import FaustGroup
from streams.agents.assignment import Share
from streams.agents.group import Group
from streams.agents.partition import Partition
from streams.agents.processor import PartitionProcessor
from streams.kafka.client import KafkaClient
from streams.pipeline.gc_tuning import collect_engines
from streams.pipeline.live_settings import LiveSettings
from streams.pipeline.tasks import run_together

log = logging.getLogger(__name__)

# While the worker lags, frames are applied for this long before a cycle runs.
_BATCH_SECONDS = 0.1
_LAST_CHECKPOINT_SECONDS = 5
# A live group admits a worker sooner than this. Otherwise it is waiting for a dead one's session to end.
_JOIN_SECONDS = 0.5
_BALANCE_SECONDS = 5
_STUCK_SECONDS = 180


class Worker:
    def __init__(self, kafka: KafkaClient, live: LiveSettings, group: Group | None = None) -> None:
        self._kafka = kafka
        self._live = live
        self._group = group or FaustGroup(kafka, live.current.kafka)
        self._partitions: dict[int, Partition] = {}
        self._tasks: dict[int, asyncio.Task[None]] = {}
        self._failure: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._has_joined = self._stopping = False
        self._rebalancing_since: float | None = time.monotonic()
        self._batch_began: float | None = None

    async def run(self) -> None:
        """Process frames until cancelled. Any error ends the worker, because an engine may be half-changed."""
        member = asyncio.create_task(self._group.run(self))
        try:
            await run_together(
                asyncio.shield(member), asyncio.shield(self._failure), self._look_after_share()
            )
        except asyncio.CancelledError:
            self._stopping = True
            await self._checkpoint_all()
            raise
        finally:
            self._stopping = True
            tasks = [member, *self._tasks.values()]
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    def waiting_for(self) -> list[str]:
        """Return what keeps the worker from being ready, for `/readyz`."""
        if self._rebalancing_since is not None:
            return ["the worker's partitions"]
        is_warm = all(each.is_ready for each in self._partitions.values())
        return [] if is_warm else ["the standby's engines to be built"]

    def faults(self) -> list[str]:
        """Return why the worker should be restarted, for `/healthz`."""
        now = time.monotonic()
        times = [each.progress_at for each in self._partitions.values() if each.has_engines or each.processor]
        idle = now - min([self._rebalancing_since or now, *times])
        return [f"the worker has made no progress for {idle:.0f} s"] if idle > _STUCK_SECONDS else []

    def built(self) -> list[int]:
        return [index for index, partition in list(self._partitions.items()) if partition.has_engines]

    async def on_rebalance(self) -> None:
        self._rebalancing_since = self._rebalancing_since or time.monotonic()
        for partition in self._partitions.values():
            # A rebalance waits for a dead member for up to a session. After two, the fault may be ours.
            partition.read_itself_for(2 * self._live.current.kafka.session_timeout.seconds)

    def on_assigned(self, share: Share) -> None:
        if self._stopping:
            return
        self._has_joined, self._rebalancing_since = True, None
        wanted = {*share.owned, *share.followed}
        for index in self._partitions.keys() - wanted:
            partition, task = self._partitions.pop(index), self._tasks.pop(index)
            if partition.has_engines:
                task.add_done_callback(lambda _: collect_engines())
            partition.set_owned(False)
            task.cancel()
        for index in sorted(wanted):
            self._partition(index).set_owned(index in share.owned)

    async def on_record(self, record: Any) -> None:
        partition = self._partitions.get(record.partition)
        if partition is None or self._stopping:
            return
        try:
            await partition.deliver(record)
            self._batch_began = self._batch_began or time.monotonic()
            if not partition.lag or time.monotonic() - self._batch_began > _BATCH_SECONDS:
                self._batch_began = None
                for processor in self._processors():
                    await processor.publish()
        except Exception as error:
            self._fail(error)

    def _partition(self, index: int) -> Partition:
        if index not in self._partitions:
            partition = self._partitions[index] = Partition(self._kafka, self._live, self._group, index)
            self._tasks[index] = asyncio.create_task(self._run_partition(partition))
        return self._partitions[index]

    async def _run_partition(self, partition: Partition) -> None:
        try:
            await partition.run()
        except Exception as error:
            self._fail(error)

    def _processors(self) -> list[PartitionProcessor]:
        return [each.processor for each in self._partitions.values() if each.processor]

    async def _look_after_share(self) -> None:
        """Build engines while the group keeps us waiting. Later, ask for partitions if others have many more."""
        await asyncio.sleep(_JOIN_SECONDS)
        if not self._has_joined:
            for index in range(self._kafka.partition_count(self._kafka.topics.frames)):
                self._partition(index)
        offered: set[int] = set()
        while True:
            await asyncio.sleep(_BALANCE_SECONDS)
            built = self.built()
            followed = {index for index in built if not self._partitions[index].is_ours}
            if (
                followed - offered
                and len(followed) > len(built) - len(followed) + 1
                and not self.waiting_for()
            ):
                offered = followed
                self._group.rebalance()

    async def _checkpoint_all(self) -> None:
        """Save a last time, so that the next owner repeats nothing."""
        try:
            async with asyncio.timeout(_LAST_CHECKPOINT_SECONDS):
                for processor in self._processors():
                    await processor.checkpoint_as_owner()
        except TimeoutError:
            log.warning("Could not save in time; the next owner will repeat the last frames")

    def _fail(self, error: Exception) -> None:
        self._stopping = True
        for partition in self._partitions.values():
            partition.set_owned(False)
        if not self._failure.done():
            self._failure.set_exception(error)
