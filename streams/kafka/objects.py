"""The `objects` changelog, from which engines are built, and how it is kept safe from a deposed worker.

A worker that takes a partition over first writes a fence, and each of its rows names that fence's offset. Readers
pass over a row that comes after a later fence. Each checkpoint ends with a record that tells a standby which
frames it covers. Both kinds of record are tombstones, of keys that belong to no cluster.
"""

import uuid
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable, Iterator
from typing import NamedTuple

from streams.engine.outputs import TableWrite
from streams.kafka.changelog import ChangelogPartition, pack_rows
from streams.kafka.client import ConsumerRecord, Headers, KafkaClient, TopicPartition

_WRITER_HEADER = "slotstream-writer"
_FENCE = "fence "
_CHECKPOINT = "checkpoint "

_Writer = tuple[int, int]
"""The offset of a worker's fence, and the number of its write. The latter exposes a retry that lands late."""


class CheckpointEnd(NamedTuple):
    offset: int
    """Of the first frame that the checkpoint does not cover."""
    profile: str
    """Stands for the writer's version and settings."""


class ObjectsChangelog(ChangelogPartition):
    def __init__(self, kafka: KafkaClient, changelog: TopicPartition) -> None:
        super().__init__(kafka, changelog)
        self._loaded: defaultdict[str, list[bytes]] = defaultdict(list)
        """By cluster, the rows that no engine has taken yet."""
        self._newest: _Writer = (-1, 0)
        self._ours: _Writer | None = None
        self.overwritten: set[str] = set()
        """The keys whose last row is a deposed worker's. Compaction may have dropped the right one."""
        self._unfinished: dict[str, bytes | None] = {}

    async def load(self, end: int | None = None) -> None:
        """Read the partition, up to an offset or whole. The rows are kept until `take` asks for them."""
        async for records in self._read_on(end):
            writes = [write for record in records if (write := self._accepted(record))]
            self.note(writes)
            pack_rows(writes, self._loaded)

    async def take(self, cluster: str) -> Iterator[tuple[str, bytes]]:
        """Return a cluster's rows and release their memory. A later call reads them from Kafka again."""
        keys = self.keys_of(cluster)
        packs = self._loaded.pop(cluster, None)
        return self._current(keys, packs) if packs else await self.values(keys)

    async def last_checkpoint(self, end: int) -> CheckpointEnd | None:
        """Return the checkpoint that ends just before this offset, if one does."""
        found = None
        async for records in self._kafka.read(self.changelog, max(end - 1, 0), end):
            found = _checkpoint_end(records[0]) if records else found
        return found

    async def checkpoints(self) -> AsyncIterator[tuple[CheckpointEnd, dict[str, bytes | None]]]:
        """Yield each checkpoint that has been completed since the last call. The caller must `note` its rows."""
        async for records in self._read_on():
            for record in records:
                if write := self._accepted(record):
                    if ending := _checkpoint_end(record):
                        rows, self._unfinished = self._unfinished, {}
                        yield ending, rows
                    elif "/" in write[0]:
                        self._unfinished[write[0]] = write[1]

    def is_midway(self) -> bool:
        """Whether `checkpoints` has read changes that no completed checkpoint covers."""
        return any(self.differs(*write) for write in self._unfinished.items())

    @property
    def unfinished_rows(self) -> int:
        return len(self._unfinished)

    def forget_loaded(self, cluster: str) -> None:
        self._loaded.pop(cluster, None)

    async def write_fence(self) -> None:
        """Make all that earlier owners write from now on void. Read what they have written only afterwards."""
        offsets = await self._kafka.write(self.changelog, [(f"{_FENCE}{uuid.uuid4().hex}".encode(), None)])
        self._ours = (offsets.start, 0)

    async def is_fenced_off(self) -> bool:
        """Whether another worker has written its fence since ours."""
        if self._ours is None:
            return False
        async for records in self._kafka.read(
            self.changelog, self.end, await self._kafka.end_offset(self.changelog)
        ):
            if any(_is_fence(record) and record.offset > self._ours[0] for record in records):
                return True
        return self._newest[0] > self._ours[0]

    async def write_checkpoint(self, writes: Iterable[TableWrite], ending: CheckpointEnd) -> None:
        await self._append([*self.note(writes), (f"{_CHECKPOINT}{ending.offset} {ending.profile}", None)])

    async def restore_overwritten(self) -> None:
        keys, self.overwritten = sorted(self.overwritten), set()
        await self._restore(keys)

    def _headers(self) -> Headers:
        if self._ours is None:
            return ()
        self._ours = (self._ours[0], self._ours[1] + 1)
        return [(_WRITER_HEADER, b"%d %d" % self._ours)]

    def _accepted(self, record: ConsumerRecord) -> TableWrite | None:
        """Return a record's write, unless it is void. Those of release 0.1.0 and of a replay name no writer."""
        if not record.key:
            return None
        key = record.key.decode(errors="replace")
        if _is_fence(record):
            self._newest = (record.offset, 0)
        for name, value in record.headers:
            if name == _WRITER_HEADER:
                fence, number = value.split()
                # A fence that lies ahead was in a topic that has been deleted.
                if (writer := (int(fence), int(number))) < self._newest or writer[0] >= record.offset:
                    if "/" in key:
                        self.overwritten.add(key)
                    return None
                self._newest = writer
        self.overwritten.discard(key)
        return key, record.value


def _is_fence(record: ConsumerRecord) -> bool:
    return record.value is None and (record.key or b"").startswith(_FENCE.encode()) and b"/" not in record.key


def _checkpoint_end(record: ConsumerRecord) -> CheckpointEnd | None:
    if (
        record.value is None
        and (record.key or b"").startswith(_CHECKPOINT.encode())
        and b"/" not in record.key
    ):
        _, offset, profile = record.key.decode().split()
        return CheckpointEnd(int(offset), profile)
    return None
