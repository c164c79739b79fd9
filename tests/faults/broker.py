"""A Kafka in memory, behind the interfaces of KafkaClient and of the workers' group."""

import asyncio
import time
from bisect import bisect_left
from collections import defaultdict
from contextlib import asynccontextmanager, nullcontext
from typing import NamedTuple

from streams.agents.assignment import Holdings, Share, assign
from streams.kafka.client import TopicPartition
from streams.kafka.topics import Topics

_COMPACTED_AFTER_SECONDS = 30
_HEARTBEAT_SECONDS = 0.2


class Record(NamedTuple):
    topic: str
    partition: int
    offset: int
    key: bytes
    value: bytes | None
    headers: tuple
    writer: str
    time: float


class Broker:
    """Each topic has one partition."""

    def __init__(self, settings):
        self.topics = Topics(settings)
        self.logs = defaultdict(list)
        self.history = defaultdict(list)
        """The logs as they would be without compaction."""
        self.committed = 0
        self.grown = defaultdict(asyncio.Event)
        self.session_seconds = settings.session_timeout.seconds
        self.generation = 0
        self.members = {}
        """When each was last heard of."""
        self.joining = None
        """During a rebalance, the holdings of those that have joined."""
        self.shares = {}

    def append(self, topic, pairs, headers, writer):
        first = self.end(topic)
        for offset, pair in enumerate(pairs, first):
            record = Record(topic, 0, offset, *pair, tuple(headers), writer, time.monotonic())
            self.logs[topic].append(record)
            self.history[topic].append(record)
        for waiters in (topic, "any"):
            self.grown.pop(waiters, asyncio.Event()).set()
        return first

    def end(self, topic):
        return len(self.history[topic])

    def fetch(self, topic, start):
        log = self.logs[topic]
        return log[bisect_left(log, start, key=lambda record: record.offset) :]

    def compact(self):
        before = time.monotonic() - _COMPACTED_AFTER_SECONDS
        for topic in self.topics.changelogs:
            latest = {record.key: record.offset for record in self.logs[topic] if record.time < before}
            self.logs[topic] = [each for each in self.logs[topic] if each.offset >= latest.get(each.key, 0)]

    def table(self, topic):
        rows = {record.key.decode(): record.value for record in self.logs[topic]}
        return {key: value for key, value in rows.items() if value is not None}

    def rebalance(self):
        self.joining = self.joining or {}

    def coordinate(self):
        """Expel the silent members, and end a rebalance that all the others have joined."""
        for name, heard in list(self.members.items()):
            if time.monotonic() - heard > self.session_seconds and name not in (self.joining or ()):
                del self.members[name]
                self.rebalance()
        if self.joining and self.joining.keys() >= self.members.keys():
            self.shares, self.joining = assign(self.joining, 1), None
            self.members = dict.fromkeys(self.shares, time.monotonic())
            self.generation += 1


class Client:
    def __init__(self, broker, process):
        self._broker, self._process, self._faults = broker, process, process.faults
        self.topics = broker.topics

    def partition_count(self, topic):
        return 1

    def partition_of(self, topic, cluster):
        return TopicPartition(topic, 0)

    def translate_errors(self):
        return nullcontext()

    async def write(self, partition, pairs, headers=()):
        pairs, offsets = list(pairs), []
        while pairs:
            is_split = self._faults.happens("a write takes several batches", 0.3)
            size = self._faults.chance.randint(1, len(pairs)) if is_split else len(pairs)
            batch, pairs = pairs[:size], pairs[size:]
            self._strike(partition.topic)
            await self._process.step()
            sending = (partition.topic, batch, headers, self._process.name)
            if self._faults.happens("a batch is written twice", 0.03):
                delay = self._faults.chance.choice((0, 0.5, 3))
                asyncio.get_running_loop().call_later(delay, self._broker.append, *sending)
            first = self._broker.append(*sending)
            offsets += [first, first + size]
            self._strike(partition.topic)
            await self._process.step()
        return range(offsets[0], offsets[-1]) if offsets else range(0)

    async def read(self, source, start, end):
        while start < end:
            await self._process.step()
            records = self._broker.fetch(source.topic, start)[: self._faults.chance.choice((3, 1000, 1000))]
            start = records[-1].offset + 1
            yield [record for record in records if record.offset < end]

    async def end_offset(self, source):
        end = self._broker.end(source.topic)
        await self._process.step()
        return end

    async def committed(self, group, source):
        offset = self._broker.committed
        await self._process.step()
        return offset

    @asynccontextmanager
    async def consumer(self, **_):
        yield _Consumer(self._broker, self._process)

    def _strike(self, topic):
        """The worst moments for a fault are between two writes."""
        where = topic.partition(".")[2]
        if self._faults.happens(f"death while writing {where}", 0.015):
            self._process.kill()
        elif self._faults.happens(f"pause while writing {where}", 0.02):
            self._process.pause()


class _Consumer:
    def __init__(self, broker, process):
        self._broker, self._process = broker, process
        self._positions = {}

    def assign(self, sources):
        self._positions = dict.fromkeys(sources, 0)

    def seek(self, source, offset):
        self._positions[source] = offset

    async def getmany(self, timeout_ms):
        broker = self._broker
        while not (ready := [each for each, at in self._positions.items() if at < broker.end(each.topic)]):
            await broker.grown["any"].wait()
        # Nothing keeps two topics in order.
        source = self._process.faults.chance.choice(ready)
        records = broker.fetch(source.topic, self._positions[source])
        self._positions[source] = records[-1].offset + 1
        await self._process.step()
        return {source: records}


class Group:
    def __init__(self, broker, process):
        self._broker, self._process, self._name = broker, process, process.name
        self._generation, self._share, self._position = -1, Share(), None

    async def run(self, member):
        broker, name = self._broker, self._name
        delivering = asyncio.create_task(self._deliver(member))
        try:
            while True:
                await self._process.step()
                if self._is_current() and broker.joining is None:
                    broker.members[name] = time.monotonic()
                else:
                    await self._join(member)
                broker.coordinate()
                await asyncio.sleep(_HEARTBEAT_SECONDS)
        finally:
            delivering.cancel()
            if self._process.alive and broker.members.pop(name, None):
                broker.rebalance()
                broker.joining.pop(name, None)

    async def commit(self, source, offset):
        await self._process.step()
        if accepted := self._position is not None and self._is_current() and bool(self._share.owned):
            self._broker.committed = offset
        await self._process.step()
        return accepted

    def end_offset(self, source):
        return self._broker.end(source.topic)

    def rebalance(self):
        self._broker.rebalance()

    def _is_current(self):
        return self._name in self._broker.members and self._generation == self._broker.generation

    async def _join(self, member):
        broker, self._position = self._broker, None
        await member.on_rebalance()
        broker.rebalance()
        broker.members[self._name], before = time.monotonic(), broker.generation
        broker.joining[self._name] = Holdings(self._generation, self._share.owned, member.built())
        while broker.generation == before:
            await asyncio.sleep(0.05)
            broker.coordinate()
        self._generation, self._share = broker.generation, broker.shares[self._name]
        await self._process.step()
        self._position = broker.committed
        member.on_assigned(self._share)

    async def _deliver(self, member):
        broker, topic = self._broker, self._broker.topics.frames
        while True:
            if self._position is None or not self._share.owned or self._position >= broker.end(topic):
                await broker.grown[topic].wait()
                continue
            record, self._position = broker.logs[topic][self._position], self._position + 1
            if self._process.faults.happens("the worker lags", 0.1):
                await asyncio.sleep(self._process.faults.chance.uniform(0, 3))
            await self._process.step()
            await member.on_record(record)
