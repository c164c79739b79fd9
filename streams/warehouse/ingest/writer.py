"""Turns messages into rows."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import msgspec

from streams.errors import InvalidInputError
from streams.messages.events import Event
from streams.messages.records import (
    Allocation,
    Census,
    DeadLetter,
    Gap,
    IdleCauses,
    Mark,
    NodeChange,
    PolicyChange,
    QueueState,
    Record,
)
from streams.timestamps import parse_time
from streams.warehouse.base import QueryError, Warehouse
from streams.warehouse.ingest.census import apply_censuses
from streams.warehouse.ingest.nodes import without_rewrites
from streams.warehouse.ingest.twins import find_twins
from streams.warehouse.ingest.unknown_gpus import with_known_gpus

RECORD_TABLES: dict[type, str] = {
    Allocation: "ledger_allocations",
    NodeChange: "ledger_nodes",
    Gap: "ledger_gaps",
    QueueState: "ledger_queues",
    PolicyChange: "ledger_policies",
    IdleCauses: "ledger_idle_causes",
    DeadLetter: "ledger_dead_letters",
    # Last: a reader who sees a mark must see every row that it covers.
    Mark: "ledger_marks",
}
EVENT_TABLE = "ledger_events"

_BATCH_ROWS = 100_000
# ClickHouse's numbers for input that it cannot parse. Any other refusal is no fault of the message.
_BAD_DATA_CODES = {6, 25, 26, 27, 70, 72, 117, 130, 131}
_encode_lines = msgspec.json.Encoder().encode_lines


class LedgerWriter:
    def __init__(self, warehouse: Warehouse) -> None:
        self._warehouse = warehouse
        self._position: int | None = None
        self._storing = threading.Lock()

    def store(self, records: Iterable[Record | DeadLetter], events: Iterable[Event]) -> list[DeadLetter]:
        records = list(records)
        by_type: defaultdict[type, list[Any]] = defaultdict(list)
        for record in records:
            by_type[type(record)].append(record)
        with self._storing:
            by_type[NodeChange] = without_rewrites(self._warehouse, by_type[NodeChange])
            by_type[Allocation] = with_known_gpus(self._warehouse, by_type[Allocation])
            refused = self._insert(EVENT_TABLE, list(events), self._encode_events)
            for kind, table in RECORD_TABLES.items():
                if kind is Mark and by_type[Census]:
                    gaps, endings = apply_censuses(self._warehouse, records)
                    refused += self._insert(RECORD_TABLES[Gap], gaps, _encode_lines)
                    refused += self._insert(EVENT_TABLE, endings, self._encode_events)
                refused += self._insert(table, by_type[kind], _encode_lines)
                if kind is Allocation:
                    find_twins(self._warehouse, by_type[kind])
            self._insert(RECORD_TABLES[DeadLetter], refused, _encode_lines)
        return refused

    def _insert(
        self, table: str, messages: Sequence[Any], encode: Callable[[Sequence[Any]], bytes]
    ) -> list[DeadLetter]:
        """Insert messages, and return dead letters for those that ClickHouse refuses.

        A batch that is too large or is refused is halved, until the bad message is alone.
        """
        if not messages:
            return []
        if len(messages) <= _BATCH_ROWS:
            try:
                self._warehouse.insert(table, encode(messages))
                return []
            except (QueryError, InvalidInputError, UnicodeError, OverflowError) as error:
                if isinstance(error, QueryError) and error.code not in _BAD_DATA_CODES:
                    raise
                if len(messages) == 1:
                    return [_dead_letter(messages[0], table, error)]
        half = len(messages) // 2
        return self._insert(table, messages[:half], encode) + self._insert(table, messages[half:], encode)

    def _encode_events(self, events: Sequence[Event]) -> bytes:
        if self._position is None:
            self._position = self._warehouse.query(f"SELECT max(position) AS at FROM {EVENT_TABLE}")[0]["at"]
        # The clock keeps the positions of several sinks roughly in step.
        first = max(self._position + 1, time.time_ns() // 1000)
        self._position = first + len(events)
        return _encode_lines(
            {
                "cluster": event.data.cluster,
                "jobUid": event.data.job_uid,
                "id": event.id,
                "position": position,
                "time": parse_time(event.time),
                "type": event.__struct_config__.tag,
                "source": event.source,
                "subject": event.subject,
                "mode": event.data.mode,
                "queue": event.data.queue,
                "user": event.data.user,
                "data": event.data,
            }
            for position, event in enumerate(events, first)
        )


def _dead_letter(message: Any, table: str, error: Exception) -> DeadLetter:
    cluster = getattr(message, "data", message).cluster
    return DeadLetter(cluster=ascii(cluster)[1:-1], place=table, cause=str(error), content=ascii(message))
