"""One partition of a table, with its changelog."""

import logging
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable, Iterator

from aiokafka import TopicPartition

from streams.agents.broker import Broker
from streams.engine.outputs import TableWrite

log = logging.getLogger(__name__)


class Shard:
    """Keeps a hash of each value and not the value, which the engine holds already."""

    def __init__(self, broker: Broker, changelog: TopicPartition) -> None:
        self._broker = broker
        self._changelog = changelog
        self._loaded: defaultdict[str, dict[str, bytes]] = defaultdict(dict)
        """By cluster, the rows that no engine has taken yet."""
        self.hashes: dict[str, int] = {}
        self.end = 0
        """The offset up to which the changelog is known to agree with the hashes."""
        self.intruded = False
        """Someone else has written since `end`: a deposed worker that had not yet noticed."""

    async def load(self) -> None:
        self.end = await self._broker.end_offset(self._changelog)
        async for writes in self._read(0, self.end):
            for key, value in self._note(writes):
                rows = self._loaded[key.partition("/")[0]]
                if value is None:
                    del rows[key]
                else:
                    rows[key] = value

    def clusters(self) -> set[str]:
        return {key.partition("/")[0] for key in self.hashes}

    def keys_of(self, cluster: str) -> list[str]:
        prefix = f"{cluster}/"
        return [key for key in self.hashes if key.startswith(prefix)]

    async def take(self, cluster: str) -> Iterator[tuple[str, bytes]]:
        """A cluster's rows, each let go as it is read. A second taker has them read from the changelog."""
        rows = self._loaded.pop(cluster, None) or await self._recall(self.keys_of(cluster))
        return ((key, rows.pop(key)) for key in list(rows))

    def forget(self, cluster: str) -> None:
        """For a table whose rows nobody will take."""
        self._loaded.pop(cluster, None)

    async def write(self, writes: Iterable[TableWrite]) -> None:
        """In order, and confirmed. Those that change nothing are left out."""
        if changes := self._note(writes):
            await self._append(changes)

    async def repair(self) -> None:
        """Overrule what others have written. Only for a worker that has just proved it is the owner."""
        end, logged = await self._broker.end_offset(self._changelog), {}
        async for writes in self._read(self.end, end):
            logged.update((key, None if value is None else hash(value)) for key, value in writes)
        self.end, self.intruded = end, False
        if wrong := [key for key in logged if logged[key] != self.hashes.get(key)]:
            log.warning(
                "Restoring %d keys that a former owner wrote to %s", len(wrong), self._changelog.topic
            )
            deleted = [(key, None) for key in wrong if key not in self.hashes]
            restored = await self._recall([key for key in wrong if key in self.hashes])
            await self._append([*restored.items(), *deleted])

    def _note(self, writes: Iterable[TableWrite]) -> list[TableWrite]:
        """Returns the writes that make a difference."""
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

    async def _recall(self, keys: list[str]) -> dict[str, bytes]:
        """Our own values of these keys, whatever was written after them."""
        wanted, rows = {key: self.hashes[key] for key in keys}, {}
        async for writes in self._read(0, await self._broker.end_offset(self._changelog) if keys else 0):
            rows.update((key, value) for key, value in writes if value and wanted.get(key) == hash(value))
        return rows

    async def _read(self, start: int, end: int) -> AsyncIterator[list[TableWrite]]:
        async for records in self._broker.read(self._changelog, start, end):
            yield [(record.key.decode(errors="replace"), record.value) for record in records if record.key]

    async def _append(self, changes: list[TableWrite]) -> None:
        offsets = await self._broker.write(self._changelog, ((key.encode(), value) for key, value in changes))
        if offsets == range(self.end, self.end + len(changes)):
            self.end = offsets.stop
        else:
            self.intruded = True
