"""The events in which a person, a limit or another job acted on a job or a node, in words."""

from collections.abc import Iterator, Sequence

from streams.messages import events
from streams.messages.controls import signed
from streams.messages.events import Placement

Intervention = (
    events.Held
    | events.Released
    | events.Bumped
    | events.BumpCancelled
    | events.Preempted
    | events.Drained
    | events.EvictionWarning
)

_HEADINGS: dict[type, str] = {
    events.Held: "Held",
    events.Released: "Released",
    events.Bumped: "Bumped",
    events.BumpCancelled: "Bump cancelled",
    events.Preempted: "Evicted",
    events.Drained: "Drained",
    events.EvictionWarning: "Warning",
}
_PODS_NAMED = 3


def explain_interventions(found: Sequence[Intervention], *, running: bool) -> Iterator[tuple[str, str]]:
    """Yield a heading and a sentence for each event, the oldest first. A warning is left out once it is outdated."""
    for index, event in enumerate(found):
        if isinstance(event, events.EvictionWarning):
            pods, later = {each.uid for each in event.data.victims}, found[index + 1 :]
            for each in later:
                if isinstance(each, events.Preempted | events.Drained) or (
                    isinstance(each, events.EvictionWarning) and each.data.reason == event.data.reason
                ):
                    pods -= {victim.uid for victim in each.data.victims}
            if running and pods and event.data.due:
                yield "Warning", describe_warning(event.data)
            continue
        in_shadow = isinstance(event, events.Preempted) and event.data.mode == "shadow"
        yield (
            "Would evict" if in_shadow else _HEADINGS[type(event)],
            f"at {event.time}, {describe_intervention(event)}",
        )


def describe_intervention(event: Intervention) -> str:
    match data := event.data:
        case events.JobControl():
            return _with_mode(signed(data.author or "an unnamed author", data.reason).strip(), data)
        case events.Drain():
            return f"{describe_pods(data.victims)}: evicted from outside, as by kubectl drain or a taint"
        case events.DueEviction():
            return describe_warning(data)
    # A gang that stays short of members is evicted for its own sake.
    winner = f" for {data.beneficiary}" if data.beneficiary not in ("", event.subject) else ""
    nodes = ", ".join(sorted({victim.to for victim in data.victims} - {""}))
    return _with_mode(
        f"{describe_pods(data.victims)}{winner}: {_cause(data)}{nodes and f' to {nodes}'}", data
    )


def describe_warning(data: events.DueEviction) -> str:
    pods = describe_pods(data.victims)
    if data.due is None:
        return f"{pods}: the warning of {data.reason} is withdrawn"
    obstacle = f"; it stays, because {data.obstacle}" if data.obstacle else ""
    return _with_mode(f"{pods}: eviction is due at {data.due} for {_cause(data)}{obstacle}", data)


def describe_maintenance(data: events.Maintenance) -> str:
    window = f" from {data.start} to {data.end}" if data.start else ""
    text = f"{data.phase}{window}{signed(data.author, data.reason)}"
    if data.left:
        named = [f"{pod} ({why})" for pod, why in data.left.items()]
        more = f" and {len(named) - _PODS_NAMED} more" if len(named) > _PODS_NAMED else ""
        text += f"; left running: {', '.join(named[:_PODS_NAMED])}{more}"
    return _with_mode(text, data)


def describe_pods(placements: list[Placement]) -> str:
    nodes = sorted({placement.node for placement in placements})
    where = ", ".join(nodes) if len(nodes) <= 3 else f"{len(nodes)} nodes"
    return f"{placements[0].pod if len(placements) == 1 else f'{len(placements)} pods'} on {where}"


def _cause(data: events.Eviction | events.DueEviction) -> str:
    return data.reason + (f" (planned{signed(data.author, data.note)})" if data.author or data.note else "")


def _with_mode(text: str, data: events.JobData) -> str:
    return text if data.mode == "bind" else f"{text} [{data.mode} mode: not carried out]"
