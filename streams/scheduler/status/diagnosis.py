"""Says why an ask does not fit: what is short, by how much, on how many of the nodes that it could use."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from streams.messages.records import Shortfall
from streams.model import FitErrors, Resource, TaskInfo
from streams.model.resource import CARD, GPUS, format_amount, units_per_whole
from streams.scheduler.cache.node_table import PODS, Mask
from streams.scheduler.framework.reasons import Reason
from streams.scheduler.framework.session import Session
from streams.scheduler.pending.request import PodSetRequest
from streams.scheduler.placement.attempt import Attempt
from streams.scheduler.placement.topology import domains_large_enough
from streams.scheduler.reservation.planner import ReservationPlanner


@dataclass(slots=True)
class Diagnosis:
    reason: str
    message: str
    errors: FitErrors = field(default_factory=FitErrors)
    usable_nodes: int = 0
    shortfalls: list[Shortfall] = field(default_factory=list)
    expected_start: int | None = None
    closest: dict[str, Resource] = field(default_factory=dict)
    """The node that came closest, with its room less the request."""


def unresolvable_reason(session: Session, ask: PodSetRequest) -> str:
    """Why the ask would not fit even an empty cluster, if it would not."""
    if not ask.is_rigid:
        return ""
    for shape, members in ask.groups:
        usable = session.fits.usable(shape)
        if not usable.any():
            return Reason.NO_MATCHING_NODES
        if session.fits.demand(shape).slots(session.columns.allocatable[usable]).sum() < members:
            return Reason.TOO_LARGE
    return "" if domains_large_enough(session, ask) else Reason.TOO_LARGE


def explain(attempt: Attempt, reason: str, forecast: ReservationPlanner) -> Diagnosis:
    """Place as much of the ask as fits, describe the pod that does not, and undo it all."""
    session, ask = attempt.session, attempt.ask
    if ask.pipelined:
        nodes = sorted({task.node_name for task in ask.mandatory})
        more = f" and {len(nodes) - 3} more" if len(nodes) > 3 else ""
        return Diagnosis(reason, f"waiting for terminating pods to leave {', '.join(nodes[:3])}{more}")
    limit = session.policy.limit(ask.job, ask.charge(session), future=False)
    domains = domains_large_enough(session, ask)
    attempt.allowed = domains[0] if domains else None
    ask.fill(lambda task: attempt.put(task, future=False), session.policy.job_ready)
    placed, limit = attempt.transaction.mark(), limit or attempt.limit
    explanation = _survey(attempt, attempt.unplaced or ask.lead, reason)
    attempt.transaction.roll_back()
    parts = []
    if limit and reason == Reason.QUEUE_LIMIT:
        explanation.shortfalls.insert(0, limit)
        parts.append(f"it needs {_amounts(limit, 'more ')}, and {limit.limit} has {_available(limit)} left")
    elif not domains:
        parts.append(f"no domain of {', '.join(ask.job.topology)} is large enough for its {ask.count} pod(s)")
    elif reason == Reason.PLUGIN_REFUSED:
        parts.append("a plugin holds it back")
    else:
        if ask.count > 1:
            parts.append(f"{placed} of the {ask.count} pods that must start together fit")
        parts += [_describe(each, explanation.usable_nodes) for each in explanation.shortfalls]
        parts.append(str(explanation.errors).removesuffix("."))
    explanation.message = "; ".join(parts)
    if reason == Reason.NOT_ENOUGH_RESOURCES and forecast.has_limits and domains:
        allowed = session.columns.present.copy() if domains[0] is None else domains[0].copy()
        for reservation in attempt.reservations:
            allowed[reservation.rows] = False
        prospect = forecast.prospect(ask, allowed)
        explanation.expected_start = prospect.start if prospect else None
    return explanation


def _survey(attempt: Attempt, task: TaskInfo, reason: str) -> Diagnosis:
    """Each node is counted once, under the first cause that rules it out."""
    session, columns = attempt.session, attempt.session.columns
    fit, left = session.fits.of(task.shape), session.fits.usable(task.shape)
    explanation = Diagnosis(reason, "")
    errors = explanation.errors
    for cause, count in Counter(filter(None, fit.rules.causes)).items():
        errors.tally(cause, count)
    unserved = np.bincount(columns.inventory[np.isfinite(fit.rules.scores) & ~left])
    for inventory, count in enumerate(unserved.tolist()):
        errors.tally(fit.demand.takes[inventory].refusal, count)

    def rule_out(cause: str, rows: Mask) -> None:
        errors.tally(cause, int(np.count_nonzero(left & rows)))
        left[rows] = False

    if attempt.allowed is not None:
        rule_out("node(s) were outside its best topology domain", ~attempt.allowed)
    explanation.usable_nodes = int(np.count_nonzero(left))
    _note_closest(session, task, left, explanation)
    for cause, rows, shortfall in _shortages(session, task, left.copy()):
        explanation.shortfalls.append(shortfall)
        rule_out(cause, rows)
    for each in session.policy.filters:
        for cause, rows in each.rejections(task, future=False):
            rule_out(cause, rows)
    for reservation in attempt.reservations:
        rows = attempt.reserved_rows(fit.demand, future=False) & np.isin(
            np.arange(len(left)), reservation.rows
        )
        rule_out(f"node(s) were reserved for {reservation.job.namespace}/{reservation.job.name}", rows)
    for name, error in attempt.refusals.items():
        errors.set_node_error(name, error)
    return explanation


def _shortages(session: Session, task: TaskInfo, usable: Mask) -> list[tuple[str, Mask, Shortfall]]:
    """GPUs come first, as they are what people wait for."""
    columns, demand = session.columns, session.fits.demand(task.shape)
    shortages = []
    for name, amount in (*reversed(task.init_resreq.amounts().items()), (PODS, 1)):
        room = columns.room[:, columns.column(name)]
        short = usable & (room < amount)
        if short.any():
            units = 1 if name == PODS else units_per_whole(name)
            shortfall = Shortfall(
                name, amount / units, max(0, int(room[short].max())) / units, int(short.sum())
            )
            shortages.append(("Too many pods" if name == PODS else f"Insufficient {name}", short, shortfall))
    if demand.uses_cards:
        plain = np.logical_or.reduce([~usable, *(short for _, short, _ in shortages)])
        short = ~plain & ~demand.fits(np.arange(len(usable)), future=False)
        if short.any():
            take = demand.take_at(int(short.argmax()))
            cards = columns.cards[short]
            free = int(cards.max()) if take.share < CARD else int((cards == CARD).sum(axis=1).max()) * CARD
            needed = take.share * (1 if take.share < CARD else take.cards)
            shortfall = Shortfall(GPUS, needed / CARD, free / CARD, int(short.sum()))
            shortages.append(("node(s) had no cards with enough room", short, shortfall))
    return shortages


def _note_closest(session: Session, task: TaskInfo, usable: Mask, explanation: Diagnosis) -> None:
    columns, demand = session.columns, session.fits.demand(task.shape)
    rows = np.flatnonzero(usable)
    if len(rows):
        node = columns.node_at(
            rows[(columns.room[rows][:, demand.asked] / demand.amounts).min(axis=1).argmax()]
        )
        explanation.closest = {node.name: node.idle.fit_delta(task.init_resreq)}


def _describe(shortfall: Shortfall, usable: int) -> str:
    return (
        f"a pod needs {_amounts(shortfall)}, and {shortfall.nodes} of the {usable} node(s) it could use "
        f"have at most {_available(shortfall)} free"
    )


def _amounts(shortfall: Shortfall, qualifier: str = "") -> str:
    return f"{format_amount(shortfall.resource, shortfall.needed)} {qualifier}{shortfall.resource}"


def _available(shortfall: Shortfall) -> str:
    return format_amount(shortfall.resource, shortfall.available)
