"""The names of the scheduling events, and each in one line."""

from typing import get_args

from streams.answers.explanations import describe_amount, describe_budget_use
from streams.answers.interventions import (
    Intervention,
    describe_intervention,
    describe_maintenance,
    describe_pods,
)
from streams.messages import events
from streams.messages.events import Event

_SHORT_TYPES: dict[type, str] = {
    kind: kind.__struct_config__.tag.rpartition(".")[2] for kind in get_args(Event)
}
FULL_TYPES: dict[str, str] = {
    name: kind.__struct_config__.tag
    for kind in get_args(Event)
    for name in (_SHORT_TYPES[kind], kind.__struct_config__.tag)
}
EVENT_TYPES: tuple[str, ...] = tuple(_SHORT_TYPES.values())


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
