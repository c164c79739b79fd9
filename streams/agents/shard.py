"""One partition of a table, with its changelog."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass, field

from aiokafka import TopicPartition

from streams.agents.broker import Broker
from streams.engine.outputs import TableWrite

log = logging.getLogger(__name__)


@dataclass(slots=True)
class Shard:
    broker: Broker
    changelog: TopicPartition
    rows: dict[str, bytes] = field(default_factory=dict)
    end: int = 0
    """The offset up to which the changelog is known to agree with the rows."""
    intruded: bool = False
    """Someone else has written since `end`: a deposed worker that had not yet noticed."""

    async def load(self) -> None:
        self.end = await self.broker.end_offset(self.changelog)
        async for records in self.broker.read(self.changelog, 0, self.end):
            self.apply((record.key.decode(), record.value) for record in records)

    def apply(self, writes: Iterable[TableWrite]) -> list[TableWrite]:
        """Change the rows in memory, and return the writes that made a difference."""
        rows, changes = self.rows, []
        for write in writes:
            key, value = write
            if rows.get(key) != value:
                changes.append(write)
                if value is None:
                    del rows[key]
                else:
                    rows[key] = value
        return changes

    def of_cluster(self, cluster: str) -> list[tuple[str, bytes]]:
        prefix = f"{cluster}/"
        return [row for row in self.rows.items() if row[0].startswith(prefix)]

    async def write(self, writes: Iterable[TableWrite]) -> None:
        """In order, and confirmed."""
        if changes := self.apply(writes):
            await self._append(changes)

    async def repair(self) -> None:
        """Overrule what others have written. Only for a worker that has just proved it is the owner."""
        logged: dict[str, bytes | None] = {}
        end = await self.broker.end_offset(self.changelog)
        async for records in self.broker.read(self.changelog, self.end, end):
            logged.update((record.key.decode(), record.value) for record in records)
        self.end, self.intruded = end, False
        if wrong := [(key, self.rows.get(key)) for key in logged if logged[key] != self.rows.get(key)]:
            log.warning("Restoring %d keys that a former owner wrote to %s", len(wrong), self.changelog.topic)
            await self._append(wrong)

    async def _append(self, changes: list[TableWrite]) -> None:
        offsets = await self.broker.write(self.changelog, ((key.encode(), value) for key, value in changes))
        if offsets == range(self.end, self.end + len(changes)):
            self.end = offsets.stop
        else:
            self.intruded = True
