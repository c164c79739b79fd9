"""A store for Faust's tables that loads and writes its changelog in batches, many times faster."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from aiokafka import TopicPartition
from faust.stores.base import Store
from faust.types import TP, EventT

from streams.kafka.changelog import ChangelogPartition


class BatchStore(Store[str, bytes]):
    """Holds a ChangelogPartition for each assigned partition.

    Faust's own recovery finds nothing to replay, because `persisted_offset` is the end of the changelog.
    """

    def __post_init__(self) -> None:
        self.changelogs: dict[int, ChangelogPartition] = {}

    async def on_rebalance(
        self, assigned: set[TP], revoked: set[TP], newly_assigned: set[TP], generation_id: int = 0
    ) -> None:
        """Start every assigned partition anew, even one that stays: another worker may have had it meanwhile.

        Loading comes later. No heartbeat is sent until this returns, so a long load would lose the partition.
        """
        assert self.options
        topic = self.table.changelog_topic.get_topic_name()
        self.changelogs = {
            partition: ChangelogPartition(self.options["kafka"], TopicPartition(topic, partition))
            for name, partition in assigned
            if name == topic
        }
        for changelog in self.changelogs.values():
            await changelog.find_end()

    def persisted_offset(self, tp: TP) -> int | None:
        return self.changelogs[tp.partition].end - 1

    def apply_changelog_batch(
        self, batch: Iterable[EventT[Any]], to_key: Callable[[Any], Any], to_value: Callable[[Any], Any]
    ) -> None:
        """Note that a former owner wrote to the changelog. Nobody else can have written after its end was found."""
        for event in batch:
            if changelog := self.changelogs.get(event.message.partition):
                changelog.has_foreign_writes = True

    def reset_state(self) -> None:
        self.changelogs = {}

    def __iter__(self) -> Iterator[str]:
        return (key for changelog in self.changelogs.values() for key in changelog.hashes)

    def __len__(self) -> int:
        return sum(len(changelog.hashes) for changelog in self.changelogs.values())

    def _refuse(self, *_: object, **__: object) -> Any:
        raise NotImplementedError("rows are read and written through a ChangelogPartition")

    __getitem__ = __setitem__ = __delitem__ = backup_partition = restore_backup = _refuse
