"""The stored scheduling events, as the CloudEvents that were published."""

from collections.abc import Iterable
from typing import get_args

import msgspec

from streams.errors import InvalidInputError
from streams.messages import events
from streams.messages.events import Event, Placement
from streams.reports.explanations import describe_amount
from streams.timestamps import format_time
from streams.warehouse import Row, Warehouse
from streams.warehouse.queries.jobs import (
    JobFilter,
    query_event_positions,
    query_last_events,
    query_new_events,
)

_PREFIX = "slotstream.job."
_SHORT_TYPES: dict[type, str] = {
    kind: kind.__struct_config__.tag.removeprefix(_PREFIX) for kind in get_args(Event)
}
EVENT_TYPES: tuple[str, ...] = tuple(_SHORT_TYPES.values())
_PAGE = 10_000


class EventFeed:
    """Reads the latest events, and then each new one once. It keeps its position across connections."""

    def __init__(self, job_filter: JobFilter, types: Iterable[str] = ()) -> None:
        names = [name.removeprefix(_PREFIX) for name in types]
        if unknown := set(names) - set(EVENT_TYPES):
            raise InvalidInputError(f"{min(unknown)[:80]!r} is not one of {', '.join(EVENT_TYPES)}")
        self._job_filter = job_filter
        self._types = [_PREFIX + name for name in names]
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
        return [_event(row) for row in rows]


def short_type(event: Event) -> str:
    return _SHORT_TYPES[type(event)]


def describe_event(event: Event) -> str:
    """Summarize an event in one line."""
    match data := event.data:
        case events.Ending():
            return f"{data.outcome} after {describe_amount(data.gpu_hours)} GPU-hours"
        case events.Description():
            phase = f", {data.training['phase']}" if data.training and "phase" in data.training else ""
            gpus = describe_amount(data.gpus)
            return f"{data.kind} of {data.user} in queue {data.queue}, GPUs: {gpus}{phase}"
        case events.FailedDecision():
            return data.message
        case events.Decision():
            return _pods(data.placements)
        case events.Wait():
            return f"{data.reason}: {data.message}"
        case events.Eviction():
            winner = f" for {data.beneficiary}" if data.beneficiary else ""
            nodes = ", ".join(sorted({victim.to for victim in data.victims} - {""}))
            return f"{_pods(data.victims)}{winner}: {data.reason}{f' to {nodes}' if nodes else ''}"
        case events.Idleness():
            return f"{_pods(data.pods)} idle since {data.idle_since}, evictable from {data.evictable_from}"
        case events.NodeRejections():
            return (
                f"{data.node} keeps rejecting pods ({data.reason}), and is the last resort until {data.until}"
            )
        case events.BudgetUse():
            used, limit = describe_amount(data.gpu_hours), describe_amount(data.limit_gpu_hours)
            return f"{used} of the {limit} {data.period} GPU-hours of {data.budget}"


def _pods(placements: list[Placement]) -> str:
    nodes = sorted({placement.node for placement in placements})
    where = ", ".join(nodes) if len(nodes) <= 3 else f"{len(nodes)} nodes"
    return f"{placements[0].pod if len(placements) == 1 else f'{len(placements)} pods'} on {where}"


def _event(row: Row) -> Event:
    envelope = {name: row[name] for name in ("type", "id", "source", "subject")}
    content = {"time": format_time(row["time_ms"]), "data": msgspec.Raw(row["data"])}
    return events.decode_event(msgspec.json.encode(envelope | content))
