"""Stores a replay's rows through the process that holds the data folder."""

from collections.abc import Iterable, Iterator
from itertools import chain

import msgspec

from streams.messages.base import encode
from streams.messages.events import Event
from streams.messages.records import DeadLetter, Record
from streams.warehouse.base import Change, Row, Warehouse

# The holder takes a request of 1 MiB.
_REQUEST_BYTES = 900_000


class StoreRows(Change):
    """The answer is the messages that became dead letters."""

    records: list[Record | DeadLetter] = []
    events: list[Event] = []

    def apply(self, warehouse: Warehouse) -> list[Row]:
        refused: list[Row] = msgspec.to_builtins(warehouse.store(self.records, self.events))
        return refused


def in_requests(records: Iterable[Record | DeadLetter], events: Iterable[Event]) -> Iterator[StoreRows]:
    """Split messages into changes that each fit a request. The events go first, since a mark vouches for them."""
    change, size = StoreRows(), 0
    for message in chain(events, records):
        length = len(encode(message)) + 1
        if size and size + length > _REQUEST_BYTES:
            yield change
            change, size = StoreRows(), 0
        size += length
        if isinstance(message, Event):
            change.events.append(message)
        else:
            change.records.append(message)
    if size:
        yield change
