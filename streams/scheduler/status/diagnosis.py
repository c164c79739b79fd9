"""Says why a request does not fit: what is short, by how much, on how many of the nodes that it could use."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from streams.messages.records import Shortfall
from streams.model import FitErrors, Resource, TaskInfo
from streams.model.resource import CARD, GPUS, format_amount, units_per_whole
from streams.scheduler.cache.node_table import PODS, Mask
from streams.scheduler.framework.fit_cache import FitCache
from streams.scheduler.framework.reasons import Reason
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


def unresolvable_reason(fits: FitCache, request: PodSetRequest) -> str:
    """Return why the request would not fit even an empty cluster, or "" if it would."""
    if not request.is_rigid:
        return ""
    for shape, members in request.groups:
        usable = fits.usable(shape)
        if not usable.any():
            return Reason.NO_MATCHING_NODES
        if fits.demand(shape).slots(fits.table.allocatable[usable]).sum() < members:
            return Reason.TOO_LARGE
    return "" if domains_large_enough(fits, request) else Reason.TOO_LARGE


def diagnose(attempt: Attempt, reason: str, planner: ReservationPlanner) -> Diagnosis:
    """Place as much of the request as fits, describe the pod that does not, and undo it all."""
    fits, request = attempt.fits, attempt.request
    if request.pipelined:
        nodes = sorted({task.node_name for task in request.mandatory})
        more = f" and {len(nodes) - 3} more" if len(nodes) > 3 else ""
        return Diagnosis(reason, f"waiting for terminating pods to leave {', '.join(nodes[:3])}{more}")
    limit = fits.policy.limit(request.job, request.charge(fits), future=False)
    domains = domains_large_enough(fits, request)
    attempt.allowed = domains[0] if domains else None
    request.fill(lambda task: attempt.put(task, future=False), fits.policy.job_ready)
    placed, limit = attempt.statement.mark(), limit or attempt.limit
    diagnosis = _survey(attempt, attempt.unplaced or request.first_task, reason)
    attempt.statement.roll_back()
    parts = []
    if limit and reason == Reason.QUEUE_LIMIT:
        diagnosis.shortfalls.insert(0, limit)
        parts.append(f"it needs {_amounts(limit, 'more ')}, and {limit.limit} has {_available(limit)} left")
    elif not domains:
        parts.append(
            f"no domain of {', '.join(request.job.topology)} is large enough for its {request.count} pod(s)"
        )
    elif reason == Reason.PLUGIN_REFUSED:
        parts.append("a plugin holds it back")
    else:
        if request.count > 1:
            parts.append(f"{placed} of the {request.count} pods that must start together fit")
        parts += [_describe(each, diagnosis.usable_nodes) for each in diagnosis.shortfalls]
        parts.append(str(diagnosis.errors).removesuffix("."))
    diagnosis.message = "; ".join(parts)
    if reason == Reason.NOT_ENOUGH_RESOURCES and planner.has_limits and domains:
        allowed = fits.table.present.copy() if domains[0] is None else domains[0].copy()
        for reservation in attempt.reservations:
            allowed[reservation.rows] = False
        plan = planner.plan(request, allowed)
        diagnosis.expected_start = plan.start if plan else None
    return diagnosis


def _survey(attempt: Attempt, task: TaskInfo, reason: str) -> Diagnosis:
    """Count each node once, under the first cause that rules it out."""
    fits, table = attempt.fits, attempt.fits.table
    fit, left = fits.of(task.shape), fits.usable(task.shape)
    diagnosis = Diagnosis(reason, "")
    errors = diagnosis.errors
    for cause, count in Counter(filter(None, fit.static.causes)).items():
        errors.tally(cause, count)
    unserved = np.bincount(table.inventory[np.isfinite(fit.static.scores) & ~left])
    for inventory, count in enumerate(unserved.tolist()):
        errors.tally(fit.demand.charges[inventory].refusal, count)

    def rule_out(cause: str, rows: Mask) -> None:
        errors.tally(cause, int(np.count_nonzero(left & rows)))
        left[rows] = False

    if attempt.allowed is not None:
        rule_out("node(s) were outside its best topology domain", ~attempt.allowed)
    diagnosis.usable_nodes = int(np.count_nonzero(left))
    _note_closest(fits, task, left, diagnosis)
    for cause, rows, shortfall in _shortages(fits, task, left.copy()):
        diagnosis.shortfalls.append(shortfall)
        rule_out(cause, rows)
    for each in fits.policy.filters:
        for cause, rows in each.rejections(task, future=False):
            rule_out(cause, rows)
    for reservation in attempt.reservations:
        rows = attempt.reserved_rows(fit.demand, future=False) & np.isin(
            np.arange(len(left)), reservation.rows
        )
        rule_out(f"node(s) were reserved for {reservation.job.namespace}/{reservation.job.name}", rows)
    for name, error in attempt.refusals.items():
        errors.set_node_error(name, error)
    return diagnosis


def _shortages(fits: FitCache, task: TaskInfo, usable: Mask) -> list[tuple[str, Mask, Shortfall]]:
    """List what is short, GPUs first, since they are what people wait for."""
    table, demand = fits.table, fits.demand(task.shape)
    shortages = []
    for name, amount in (*reversed(task.init_resreq.amounts().items()), (PODS, 1)):
        room = table.idle[:, table.column(name)]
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
            on_node = demand.charge_at(int(short.argmax()))
            cards = table.cards[short]
            free = int(cards.max()) if on_node.share < CARD else int((cards == CARD).sum(axis=1).max()) * CARD
            needed = on_node.share * (1 if on_node.share < CARD else on_node.cards)
            shortfall = Shortfall(GPUS, needed / CARD, free / CARD, int(short.sum()))
            shortages.append(("node(s) had no cards with enough room", short, shortfall))
    return shortages


def _note_closest(fits: FitCache, task: TaskInfo, usable: Mask, diagnosis: Diagnosis) -> None:
    table, demand = fits.table, fits.demand(task.shape)
    rows = np.flatnonzero(usable)
    if len(rows):
        node = table.node_at(rows[(table.idle[rows][:, demand.asked] / demand.amounts).min(axis=1).argmax()])
        diagnosis.closest = {node.name: node.idle.fit_delta(task.init_resreq)}


def _describe(shortfall: Shortfall, usable: int) -> str:
    return (
        f"a pod needs {_amounts(shortfall)}, and {shortfall.nodes} of the {usable} node(s) it could use "
        f"have at most {_available(shortfall)} free"
    )


def _amounts(shortfall: Shortfall, qualifier: str = "") -> str:
    return f"{format_amount(shortfall.resource, shortfall.needed)} {qualifier}{shortfall.resource}"


def _available(shortfall: Shortfall) -> str:
    return format_amount(shortfall.resource, shortfall.available)
