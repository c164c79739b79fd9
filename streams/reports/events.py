"""The stored scheduling events, as the CloudEvents that were published."""

from collections.abc import Iterable

from streams.answers.events import EVENT_TYPES, FULL_TYPES
from streams.errors import InvalidInputError
from streams.messages.events import Event
from streams.reports.stored_events import stored_event
from streams.warehouse import Row, Warehouse
from streams.warehouse.queries.jobs import (
    JobFilter,
    query_event_positions,
    query_last_events,
    query_new_events,
)

_PAGE = 10_000


class EventFeed:
    """Reads the latest events, and then each new one once. It keeps its position across connections."""

    def __init__(self, job_filter: JobFilter, types: Iterable[str] = ()) -> None:
        names = set(types)
        if unknown := names - FULL_TYPES.keys():
            raise InvalidInputError(f"{min(unknown)[:80]!r} is not one of {', '.join(EVENT_TYPES)}")
        self._job_filter = job_filter
        self._types = [FULL_TYPES[name] for name in names]
        self.positions: dict[str, int] = {}

    def last(self, warehouse: Warehouse, limit: int) -> list[Event]:
        """Read the last `limit` events, the oldest first."""
        self.positions = query_event_positions(warehouse)
        return self._take(query_last_events(warehouse, self._job_filter, self._types, limit)[::-1])

    def new(self, warehouse: Warehouse) -> list[Event]:
        """Read one page of the events stored since the last call. Repeat until it is empty."""
        return self._take(query_new_events(warehouse, self._job_filter, self._types, self.positions, _PAGE))

    def _take(self, rows: list[Row]) -> list[Event]:
        # One position for each cluster, because one cluster's sink may lag behind another's.
        for row in rows:
            self.positions[row["cluster"]] = max(row["position"], self.positions.get(row["cluster"], 0))
        return [stored_event(row) for row in rows]
