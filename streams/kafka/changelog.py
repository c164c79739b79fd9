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
from streams.kafka.client import KafkaClient

log = logging.getLogger(__name__)
_unpack = msgspec.msgpack.Decoder(list[tuple[str, bytes]]).decode


class ChangelogPartition:
    """Tracks the current value of each key by its hash alone, because the engine holds the values."""

    def __init__(self, kafka: KafkaClient, changelog: TopicPartition) -> None:
        self._kafka = kafka
        self._changelog = changelog
        self._keeps_rows = changelog.topic == kafka.topics.objects
        self._loaded: defaultdict[str, list[bytes]] = defaultdict(list)
        """By cluster, the rows that no engine has taken yet."""
        self.hashes: dict[str, int] = {}
        self.end = 0
        """The offset up to which the changelog is known to agree with the hashes."""
        self.has_foreign_writes = False
        """Someone else has written since `end`: a deposed worker that had not yet noticed."""

    async def find_end(self) -> None:
        self.end = await self._kafka.end_offset(self._changelog)

    async def load(self) -> None:
        """Read the whole partition. Rows of the objects changelog are kept until `take` asks for them."""
        await self.find_end()
        async for writes in self._read(0, self.end):
            self._update_hashes(writes)
            if self._keeps_rows:
                _pack(writes, self._loaded)

    def clusters(self) -> set[str]:
        return {key.partition("/")[0] for key in self.hashes}

    def keys_of(self, cluster: str) -> list[str]:
        prefix = f"{cluster}/"
        return [key for key in self.hashes if key.startswith(prefix)]

    async def take(self, cluster: str) -> Iterator[tuple[str, bytes]]:
        """Return a cluster's rows and release their memory. A later call reads them from Kafka again."""
        keys = self.keys_of(cluster)
        return self._current(keys, self._loaded.pop(cluster, []) or await self._reread(keys))

    async def write(self, writes: Iterable[TableWrite]) -> None:
        """Append the writes that change something, in order, and wait until Kafka confirms them."""
        if changes := self._update_hashes(writes):
            await self._append(changes)

    async def repair(self) -> None:
        """Restore our values over those that a former owner wrote. Call it only just after a successful commit."""
        end = await self._kafka.end_offset(self._changelog)
        logged: dict[str, int | None] = {}
        async for writes in self._read(self.end, end):
            logged.update((key, None if value is None else hash(value)) for key, value in writes)
        self.end, self.has_foreign_writes = end, False
        if wrong := [key for key in logged if logged[key] != self.hashes.get(key)]:
            log.warning(
                "Restoring %d keys that a former owner wrote to %s", len(wrong), self._changelog.topic
            )
            deleted = [(key, None) for key in wrong if key not in self.hashes]
            kept = [key for key in wrong if key in self.hashes]
            await self._append([*self._current(kept, await self._reread(kept)), *deleted])

    def _update_hashes(self, writes: Iterable[TableWrite]) -> list[TableWrite]:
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

    async def _reread(self, keys: list[str]) -> list[bytes]:
        wanted, packs = set(keys), defaultdict[str, list[bytes]](list)
        async for writes in self._read(0, await self._kafka.end_offset(self._changelog) if keys else 0):
            _pack((write for write in writes if write[0] in wanted), packs)
        return list(chain(*packs.values()))

    def _current(self, keys: list[str], packs: list[bytes]) -> Iterator[tuple[str, bytes]]:
        """Yield the value of each key that matches our hash, ignoring older and foreign ones."""
        wanted = {key: self.hashes[key] for key in keys}
        for pack in packs:
            for key, value in _unpack(cramjam.zstd.decompress(pack)):
                if wanted.get(key) == hash(value):
                    del wanted[key]
                    yield key, value

    async def _read(self, start: int, end: int) -> AsyncIterator[list[TableWrite]]:
        async for records in self._kafka.read(self._changelog, start, end):
            yield [(record.key.decode(errors="replace"), record.value) for record in records if record.key]

    async def _append(self, changes: list[TableWrite]) -> None:
        offsets = await self._kafka.write(self._changelog, ((key.encode(), value) for key, value in changes))
        if offsets.start < self.end:
            # Alone in the topic, these rows would pass for a whole checkpoint.
            await self._kafka.write(self._changelog, ((key.encode(), None) for key, _ in changes))
            raise SlotstreamError(
                f"{self._changelog.topic} was deleted and made again; start slotstream again"
            )
        if offsets == range(self.end, self.end + len(changes)):
            self.end = offsets.stop
        else:
            self.has_foreign_writes = True


def _pack(writes: Iterable[TableWrite], packs: defaultdict[str, list[bytes]]) -> None:
    """Compress rows by cluster. Python would not give back the memory that they take uncompressed."""
    by_cluster = defaultdict(list)
    for write in writes:
        if write[1] is not None:
            by_cluster[write[0].partition("/")[0]].append(write)
    for cluster, rows in by_cluster.items():
        packs[cluster].append(bytes(cramjam.zstd.compress(msgspec.msgpack.encode(rows), level=1)))
