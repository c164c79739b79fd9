"""Reads and writes one partition of a compacted changelog topic."""

import logging
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable, Iterator
from itertools import chain

import cramjam
import msgspec
from aiokafka import TopicPartition

from streams.engine.outputs import TableWrite
from streams.errors import SlotstreamError
from streams.kafka.client import ConsumerRecord, Headers, KafkaClient

log = logging.getLogger(__name__)
_unpack = msgspec.msgpack.Decoder(list[tuple[str, bytes]]).decode


class ChangelogPartition:
    """Tracks the current value of each key by its hash alone, because the engine holds the values."""

    def __init__(self, kafka: KafkaClient, changelog: TopicPartition) -> None:
        self._kafka = kafka
        self.changelog = changelog
        self.hashes: dict[str, int] = {}
        self.end = 0
        """The offset up to which the changelog is known to agree with the hashes."""
        self.has_foreign_writes = False
        """Our last write found that someone else has written since `end`."""

    async def load(self, end: int | None = None) -> None:
        """Read on from `end`, up to an offset or as far as there are records."""
        async for records in self._read_on(end):
            self.note(_writes(records))

    def clusters(self) -> set[str]:
        return {key.partition("/")[0] for key in self.hashes}

    def keys_of(self, cluster: str) -> list[str]:
        prefix = f"{cluster}/"
        return [key for key in self.hashes if key.startswith(prefix)]

    def differs(self, key: str, value: bytes | None) -> bool:
        return self.hashes.get(key) != (None if value is None else hash(value))

    def note(self, writes: Iterable[TableWrite]) -> list[TableWrite]:
        """Record the writes, and return those that change a value."""
        hashes, changes = self.hashes, []
        for write in writes:
            key, value = write
            if value is None:
                if hashes.pop(key, None) is not None:
                    changes.append(write)
            elif hashes.get(key) != (new := hash(value)):
                hashes[key] = new
                changes.append(write)
        return changes

    async def values(self, keys: list[str]) -> Iterator[tuple[str, bytes]]:
        """Read the current values of these keys from Kafka, which takes a pass over the whole partition."""
        wanted, packs = set(keys), defaultdict[str, list[bytes]](list)
        async for records in self._kafka.read(
            self.changelog, 0, await self._kafka.end_offset(self.changelog) if keys else 0
        ):
            pack_rows((write for write in _writes(records) if write[0] in wanted), packs)
        return self._current(keys, list(chain(*packs.values())))

    async def write(self, writes: Iterable[TableWrite]) -> None:
        """Append the writes that change something, in order, and wait until Kafka confirms them."""
        await self._append(self.note(writes))

    async def repair(self) -> None:
        """Restore our values over any that a former owner wrote. Call it only just after a successful commit."""
        logged: dict[str, bool] = {}
        async for records in self._read_on():
            logged.update((key, self.differs(key, value)) for key, value in _writes(records))
        self.has_foreign_writes = False
        await self._restore([key for key, is_wrong in logged.items() if is_wrong])

    async def _restore(self, keys: list[str]) -> None:
        if keys:
            log.warning("Restoring %d keys that a former owner wrote to %s", len(keys), self.changelog.topic)
            deleted = [(key, None) for key in keys if key not in self.hashes]
            await self._append([*await self.values([key for key in keys if key in self.hashes]), *deleted])

    def _current(self, keys: list[str], packs: list[bytes]) -> Iterator[tuple[str, bytes]]:
        """Yield the value of each key that matches our hash, ignoring older and foreign ones."""
        wanted = {key: self.hashes[key] for key in keys}
        for pack in packs:
            for key, value in _unpack(cramjam.zstd.decompress(pack)):
                if wanted.get(key) == hash(value):
                    del wanted[key]
                    yield key, value

    async def _read_on(self, end: int | None = None) -> AsyncIterator[list[ConsumerRecord]]:
        end = await self._kafka.end_offset(self.changelog) if end is None else end
        async for records in self._kafka.read(self.changelog, self.end, end):
            yield records
        self.end = max(self.end, end)

    def _headers(self) -> Headers:
        return ()

    async def _append(self, changes: list[TableWrite]) -> None:
        if not changes:
            return
        pairs = ((key.encode(), value) for key, value in changes)
        offsets = await self._kafka.write(self.changelog, pairs, self._headers())
        if offsets.start < self.end:
            # Alone in the topic, these rows would pass for a whole checkpoint.
            await self._kafka.write(self.changelog, ((key.encode(), None) for key, _ in changes))
            raise SlotstreamError(
                f"{self.changelog.topic} was deleted and made again; start slotstream again"
            )
        if offsets == range(self.end, self.end + len(changes)):
            self.end = offsets.stop
        else:
            self.has_foreign_writes = True


def _writes(records: list[ConsumerRecord]) -> list[TableWrite]:
    return [(record.key.decode(errors="replace"), record.value) for record in records if record.key]


def pack_rows(writes: Iterable[TableWrite], packs: defaultdict[str, list[bytes]]) -> None:
    """Compress rows by cluster. Python would not give back the memory that they take uncompressed."""
    by_cluster = defaultdict(list)
    for write in writes:
        if write[1] is not None:
            by_cluster[write[0].partition("/")[0]].append(write)
    for cluster, rows in by_cluster.items():
        packs[cluster].append(bytes(cramjam.zstd.compress(msgspec.msgpack.encode(rows), level=1)))
