"""The stored scheduling events, as the CloudEvents that were published."""

from collections.abc import Iterable
from typing import get_args

from streams.errors import InvalidInputError
from streams.messages import events
from streams.messages.events import Event
from streams.reports.explanations import describe_amount, describe_budget_use
from streams.reports.interventions import (
    Intervention,
    describe_intervention,
    describe_maintenance,
    describe_pods,
)
from streams.reports.stored_events import stored_event
from streams.warehouse import Row, Warehouse
from streams.warehouse.queries.jobs import (
    JobFilter,
    query_event_positions,
    query_last_events,
    query_new_events,
)

_SHORT_TYPES: dict[type, str] = {
    kind: kind.__struct_config__.tag.rpartition(".")[2] for kind in get_args(Event)
}
_FULL_TYPES: dict[str, str] = {
    name: kind.__struct_config__.tag
    for kind in get_args(Event)
    for name in (_SHORT_TYPES[kind], kind.__struct_config__.tag)
}
EVENT_TYPES: tuple[str, ...] = tuple(_SHORT_TYPES.values())
_PAGE = 10_000


class EventFeed:
    """Reads the latest events, and then each new one once. It keeps its position across connections."""

    def __init__(self, job_filter: JobFilter, types: Iterable[str] = ()) -> None:
        names = set(types)
        if unknown := names - _FULL_TYPES.keys():
            raise InvalidInputError(f"{min(unknown)[:80]!r} is not one of {', '.join(EVENT_TYPES)}")
        self._job_filter = job_filter
        self._types = [_FULL_TYPES[name] for name in names]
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


def short_type(event: Event) -> str:
    return _SHORT_TYPES[type(event)]


def describe_event(event: Event) -> str:
    """Summarize an event in one line."""
    if isinstance(event, Intervention):
        return describe_intervention(event)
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
            return describe_pods(data.placements)
        case events.Wait():
            return f"{data.reason}: {data.message}"
        case events.Maintenance():
            return describe_maintenance(data)
        case events.Idleness():
            return f"{describe_pods(data.pods)} idle since {data.idle_since}, evictable from {data.evictable_from}"
        case events.NodeRejections():
            return (
                f"{data.node} keeps rejecting pods ({data.reason}), and is the last resort until {data.until}"
            )
        case events.BudgetUse():
            return f"{data.budget} has used {describe_budget_use(data)} in {data.period}"
