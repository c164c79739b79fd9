"""Says why a request does not fit: which pod, what is short, by how much, on how many of the nodes it could use."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from streams.kube.gpu.dialects.dra_slices import DIALECT as DRA
from streams.kube.identity import MIX_MODELS
from streams.messages.records import Shortfall
from streams.model import FitErrors, Resource, TaskInfo
from streams.model.resource import CARD, GPUS, format_amount, units_per_whole
from streams.scheduler.cache.node_table import PODS, Ints, Mask
from streams.scheduler.entitlement.entitlement import Entitlement
from streams.scheduler.framework.fit_cache import FitCache
from streams.scheduler.framework.reasons import NoEviction, Reason
from streams.scheduler.pending.request import PodSetRequest
from streams.scheduler.placement.attempt import Attempt
from streams.scheduler.placement.bounds import count_slots, may_fit, slots_by_row
from streams.scheduler.placement.confinement import ANYWHERE, confinements
from streams.scheduler.placement.topology import domains_large_enough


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
    no_eviction: NoEviction | None = None

    @property
    def cause(self) -> tuple[object, ...]:
        """What it says, without the amounts. People are told again when this changes."""
        short = tuple(each.resource for each in self.shortfalls)
        lasting = self.reason in (Reason.TOO_LARGE, Reason.NO_MATCHING_NODES)
        return (
            self.reason,
            short if lasting else short[:1],
            lasting and frozenset(self.errors.counts()),
            self.no_eviction,
        )


def unresolvable_reason(fits: FitCache, request: PodSetRequest) -> str:
    """Return why the request would not fit even an empty cluster, or "" if it may."""
    usable = [kind for kind in request.kinds.values() if fits.usable(kind.task.shape).any()]
    if sum(kind.most for kind in usable) < request.count or any(
        kind.least and kind not in usable for kind in request.kinds.values()
    ):
        return Reason.NO_MATCHING_NODES
    places = confinements(fits, request, domains_large_enough(fits, request))
    return (
        ""
        if any(may_fit(fits, request, each, fits.table.allocatable) for each in places)
        else Reason.TOO_LARGE
    )


def diagnose(attempt: Attempt, reason: str) -> Diagnosis:
    """Describe the pod that does not fit. Nothing is left changed."""
    fits, request = attempt.fits, attempt.request
    if request.pipelined:
        return Diagnosis(reason, _awaited(fits, request))
    if unresolvable_reason(fits, request) and reason != Reason.QUEUE_LIMIT:
        return _never_fits(attempt, reason)
    fits.table.sync()
    limit = fits.policy.limit(request.job, request.charge(fits), future=False)
    places = confinements(fits, request, domains_large_enough(fits, request))
    attempt.confinement = next(
        (each for each in places if may_fit(fits, request, each, fits.table.allocatable)), ANYWHERE
    )
    failed = next(
        (task for task in request.first_choice if not attempt.put(task, future=False)), request.first_task
    )
    placed, limit = attempt.statement.mark(), limit or attempt.limit
    diagnosis = _survey(attempt, failed, reason, empty=False)
    attempt.statement.roll_back()
    if limit and reason == Reason.QUEUE_LIMIT:
        diagnosis.shortfalls.insert(0, limit)
        diagnosis.message = (
            f"it needs {_amounts(limit, 'more ')}, and {limit.limit} has {_available(limit)} left"
        )
    elif reason == Reason.PLUGIN_REFUSED:
        diagnosis.message = "a plugin holds it back"
    else:
        parts = (
            [f"{placed} of the {request.count} pods that must start together fit"]
            if request.count > 1
            else []
        )
        parts += [
            _describe(_name(request, failed), each, diagnosis.usable_nodes, " free")
            for each in diagnosis.shortfalls
        ]
        diagnosis.message = "; ".join((*parts, str(diagnosis.errors).removesuffix(".")))
    return diagnosis


def describe_claim(queues: Entitlement, request: PodSetRequest, why: NoEviction) -> str:
    """Say what the request's queue is owed, and why nobody was evicted."""
    queue, reach = request.job.queue, queues.reach(request.shapes)
    if why in (NoEviction.TOO_FEW_BELOW, NoEviction.MAY_NOT) or not reach:
        return f"nobody is evicted, because {why}"
    held = queues.held_gpus(queue)
    guaranteed, deserved, there = (
        format_amount(GPUS, amount / CARD)
        for amount in (
            queues.guarantee(queue).gpus,
            queues.shares.of(reach).get(queue, 0),
            sum(held[pool] for pool in reach),
        )
    )
    return (
        f"the queue {queue} is guaranteed {guaranteed} GPUs, and of those that this job could use it deserves "
        f"{deserved} and holds {there}; nobody is evicted, because {why}"
    )


def _awaited(fits: FitCache, request: PodSetRequest) -> str:
    nodes = sorted(
        {task.node_name for task in request.mandatory if fits.cluster.nodes[task.node_name].releasing_tasks}
    )
    if not nodes:
        return "waiting for terminating pods to leave its queue, or the nodes that it must keep away from"
    more = f" and {len(nodes) - 3} more" if len(nodes) > 3 else ""
    return f"waiting for terminating pods to leave {', '.join(nodes[:3])}{more}"


def _never_fits(attempt: Attempt, reason: str) -> Diagnosis:
    """Describe the pods for which even an empty cluster has too few places."""
    fits, request = attempt.fits, attempt.request
    slots = {
        key: count_slots(fits, kind, slots_by_row(fits, request, kind, ANYWHERE, fits.table.allocatable))
        for key, kind in request.kinds.items()
    }
    key, kind = min(request.kinds.items(), key=lambda each: (slots[each[0]] >= each[1].least, slots[each[0]]))
    diagnosis = _survey(attempt, kind.task, reason, empty=True)
    if not slots[key]:
        name = _name(request, kind.task)
        parts = [
            _describe(name, each, diagnosis.usable_nodes, ", even when empty")
            for each in diagnosis.shortfalls
        ]
        parts = parts or ([f"no node suits {name}"] if len(request.kinds) > 1 else [])
        parts.append(str(diagnosis.errors).removesuffix("."))
    elif slots[key] < kind.least:
        like = f" like {kind.task.name}" if len(request.kinds) > 1 else " that must start together"
        apart = f", one for each {kind.apart_by[0]}" if kind.apart_by else ""
        parts = [f"even empty nodes would hold only {slots[key]} of the {kind.least} pods{like}{apart}"]
    elif not may_fit(fits, request, ANYWHERE, fits.table.allocatable):
        parts = [f"its {request.count} pods would not fit together even on empty nodes"]
    elif not any(True for _ in domains_large_enough(fits, request)):
        parts = [
            f"no domain of {', '.join(request.job.topology)} is large enough for its {request.count} pod(s)"
        ]
    else:
        parts = [
            f"no GPU model has enough cards for a whole role; the annotation {MIX_MODELS} would allow a mix"
        ]
    diagnosis.message = "; ".join(parts)
    return diagnosis


def _survey(attempt: Attempt, task: TaskInfo, reason: str, *, empty: bool) -> Diagnosis:
    """Count each node once, under the first cause that rules it out: as it is, or if it were empty."""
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

    for cause, rows in _out_of_bounds(attempt, task, left, empty=empty):
        rule_out(cause, rows)
    diagnosis.usable_nodes = int(np.count_nonzero(left))
    _note_closest(fits, task, left, diagnosis)
    for cause, rows, shortfall in _shortages(
        fits, task, left.copy(), table.allocatable if empty else table.idle
    ):
        diagnosis.shortfalls.append(shortfall)
        rule_out(cause, rows)
    if empty:
        return diagnosis
    for cause, rows in fits.rejections(task, future=False) + fits.devices.rejections(task, left):
        rule_out(cause, rows)
    for reservation in attempt.reservations:
        rows = attempt.reserved_rows(task, future=False) & np.isin(np.arange(len(left)), reservation.rows)
        rule_out(f"node(s) were reserved for {reservation.job.namespace}/{reservation.job.name}", rows)
    for name, error in attempt.refusals.items():
        if left[table.row_of[name]]:
            errors.set_node_error(name, error)
    return diagnosis


def _out_of_bounds(
    attempt: Attempt, task: TaskInfo, usable: Mask, *, empty: bool
) -> Iterator[tuple[str, Mask]]:
    """Yield the rows that the attempt keeps a task from, with the causes."""
    if attempt.confinement.domain is not None:
        yield "node(s) were outside its best topology domain", ~attempt.confinement.domain
    if (allowed := attempt.confined_rows(task)) is not None:
        yield "node(s) had another GPU model than the rest of its role", ~allowed
    if attempt.closed_rows is not None and not empty and (closed := usable & attempt.closed_rows).any():
        nodes = map(attempt.fits.table.node_at, np.flatnonzero(closed).tolist())
        windows = {attempt.fits.maintenance.by_node[node.name] for node in nodes}
        first = min(windows, key=lambda each: (each.start, str(each)))
        which = "" if len(windows) == 1 else ", the first"
        yield f"node(s) took only pods whose time limit ends before their maintenance{which} {first}", closed


def _shortages(fits: FitCache, task: TaskInfo, usable: Mask, room: Ints) -> list[tuple[str, Mask, Shortfall]]:
    """List what is short, GPUs first, since they are what people wait for."""
    table, demand = fits.table, fits.demand(task.shape)
    shortages = []
    claimed = demand.vector.item(table.column(GPUS)) if task.shape.gpu.dialect == DRA else 0
    asked = task.init_resreq.amounts() | ({GPUS: claimed} if claimed else {})
    for name, amount in (*reversed(asked.items()), (PODS, 1)):
        free = room[:, table.column(name)]
        short = usable & (free < amount)
        if short.any():
            units = 1 if name == PODS else units_per_whole(name)
            shortfall = Shortfall(
                name, amount / units, max(0, int(free[short].max())) / units, int(short.sum())
            )
            shortages.append(("Too many pods" if name == PODS else f"Insufficient {name}", short, shortfall))
    if demand.uses_cards:
        plain = np.logical_or.reduce([~usable, *(short for _, short, _ in shortages)])
        enough = (
            demand.fits(np.arange(len(usable)), future=False)
            if room is table.idle
            else demand.slots(room) > 0
        )
        short = ~plain & ~enough
        if short.any():
            on_node, cards = demand.charge_at(int(short.argmax())), table.cards[short]
            most = int(cards.max()) if on_node.share < CARD else int((cards == CARD).sum(axis=1).max()) * CARD
            most = most if room is table.idle else int(room[short, table.column(GPUS)].max())
            needed = on_node.share * (1 if on_node.share < CARD and room is table.idle else on_node.cards)
            shortfall = Shortfall(GPUS, needed / CARD, most / CARD, int(short.sum()))
            shortages.append(("node(s) had no cards with enough room", short, shortfall))
    return shortages


def _name(request: PodSetRequest, task: TaskInfo) -> str:
    """Name a pod only where a gang's pods differ. Other requests share their diagnosis with their class."""
    return f"the pod {task.name}" if len(request.kinds) > 1 else "a pod"


def _note_closest(fits: FitCache, task: TaskInfo, usable: Mask, diagnosis: Diagnosis) -> None:
    table, demand = fits.table, fits.demand(task.shape)
    rows = np.flatnonzero(usable)
    if len(rows):
        node = table.node_at(rows[(table.idle[rows][:, demand.asked] / demand.amounts).min(axis=1).argmax()])
        diagnosis.closest = {node.name: node.idle.fit_delta(task.init_resreq)}


def _describe(pod: str, shortfall: Shortfall, usable: int, state: str) -> str:
    return (
        f"{pod} needs {_amounts(shortfall)}, and {shortfall.nodes} of the {usable} node(s) it could use "
        f"have at most {_available(shortfall)}{state}"
    )


def _amounts(shortfall: Shortfall, qualifier: str = "") -> str:
    return f"{format_amount(shortfall.resource, shortfall.needed)} {qualifier}{shortfall.resource}"


def _available(shortfall: Shortfall) -> str:
    return format_amount(shortfall.resource, shortfall.available)
