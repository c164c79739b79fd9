"""What a worker and its consumer group ask of each other."""

from typing import Any, Protocol

from aiokafka import TopicPartition

from streams.agents.assignment import Share


class Member(Protocol):
    def built(self) -> list[int]:
        """Return the partitions that have engines. It may be called from another thread."""

    async def on_rebalance(self) -> None:
        """The group is about to share out the partitions, and delivers nothing until it has."""

    def on_assigned(self, share: Share) -> None: ...

    async def on_record(self, record: Any) -> None:
        """Take a record of `cluster-events`. After a rebalance they begin again at the committed offset."""


class Group(Protocol):
    async def run(self, member: Member) -> None:
        """Stay in the group until cancelled, and then leave it."""

    async def commit(self, source: TopicPartition, offset: int) -> bool:
        """Commit exactly this offset. Return False during a rebalance, and if the partition is not ours."""

    def end_offset(self, source: TopicPartition) -> int:
        """Return the partition's end as last seen, or 0."""

    def rebalance(self) -> None:
        """Have the partitions shared out again."""
