"""Divides the free GPUs among the causes that keep waiting pods off them.

Each ask accounts for at most the GPUs that it asks for, and each GPU is given out once. What is left had no demand.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from streams.engine.waste.asks import Ask
from streams.engine.waste.causes import Cause, IdleReason, cause_of
from streams.engine.waste.room import RealRoom
from streams.kube.gpu.dialects.dra_slices import DIALECT as DRA
from streams.model.resource import CARD, GPUS
from streams.scheduler.cache.demand import Demand
from streams.scheduler.cache.node_table import Ints, Mask
from streams.scheduler.framework.reasons import Reason

JOBS_NAMED = 100


class Verdict(NamedTuple):
    cause: Cause
    reason: str
    queue: str
    winnable: bool


class _Kind(NamedTuple):
    demand: Demand
    pods: int
    gpus: int
    """Of one pod."""
    rows: Mask
    """Where a pod would fit if the node were empty."""


@dataclass(slots=True)
class _Claimant:
    ask: Ask
    kinds: list[_Kind]
    gpus: int
    reach: Mask
    copies: int
    """Those that have not been given GPUs yet."""


class Division:
    """One division of the room as it stands. `run` fills `idle` and `waits`."""

    def __init__(self, nodes: RealRoom, usable: Mask, reserved: dict[int, int]) -> None:
        """`usable` are the rows that are ready and not cordoned, and `reserved` the GPUs kept on each row."""
        self._nodes = nodes
        self._column = nodes.column(GPUS)
        self._room = np.maximum(nodes.idle, 0) * usable[:, None]
        self._free: Ints = self._room[:, self._column]
        self._on_kept_row = np.zeros(len(usable), np.bool_)
        self._on_kept_row[list(reserved)] = True
        self._kept = np.zeros(len(usable), np.int64)
        self._kept[list(reserved)] = list(reserved.values())
        # Reserved rows go first, so that a reservation is not counted beside the job that holds it.
        self._order = np.argsort(~self._on_kept_row, kind="stable")
        self._before_maintenance = np.zeros(len(usable), np.bool_)
        self.idle: list[tuple[Verdict, Ints]] = []
        """Each verdict with its GPUs by row."""
        self.waits: dict[str, Cause] = {}
        """By job UID, the cause of each wait that neither an event nor a lack of free GPUs explains."""
        self.complete = True
        """False if more jobs belong in `waits` than are named."""

    def note_maintenance(self, planned: list[int], begun: list[int]) -> None:
        """Give the rows with a window. Call it before `run`."""
        self._before_maintenance[planned] = True
        closed = np.isin(np.arange(len(self._free)), begun)
        self._give(Verdict(Cause.UNAVAILABLE, IdleReason.MAINTENANCE, "", False), self._free * closed)

    def run(self, asks: list[Ask]) -> None:
        """Jobs that wait only for room come first: those that fit, then those that would if the GPUs lay together."""
        claimants = list(self._claimants(asks))
        for_room = [each for each in claimants if _waits_for_room(each.ask)]
        held_back = [each for each in claimants if not _waits_for_room(each.ask)]
        for each in for_room:
            self._give_what_fits(each)
        for each in for_room:
            self._give_fragments(each)
        self._give(
            Verdict(Cause.RESERVED, IdleReason.RESERVATION, "", False), np.minimum(self._kept, self._free)
        )
        for each in held_back:
            self._give_what_fits(each)
        for each in for_room:
            self._give_up_to(Verdict(Cause.FRAGMENTATION, IdleReason.TOO_FEW, "", False), each, each.copies)
        for each in held_back:
            self._give_up_to(_held_back(each.ask, winnable=False), each, each.copies)
        if any(_has_unread_claims(ask) for ask in asks):
            by_dra = np.array([each.dialect == DRA for each in self._nodes.inventories])[
                self._nodes.inventory
            ]
            self._give(Verdict(Cause.OTHER, IdleReason.UNREAD_CLAIMS, "", False), self._free * by_dra)

    def _claimants(self, asks: list[Ask]) -> Iterator[_Claimant]:
        """Yield the asks that an empty cluster could serve, and note the waits that the asks alone explain."""
        full = not self._free.any()
        known: dict[bytes, tuple[Demand, Mask, int]] = {}
        for ask in asks:
            ours = ask.ours
            if ours and (full or cause_of(ask.reason) is Cause.UNAVAILABLE):
                continue
            if not ours and (ask.reason or _has_unread_claims(ask)):
                self._name(ask, cause_of(ask.reason) if ask.reason else Cause.OTHER, ask.copies)
            kinds, possible = [], True
            for shape, pods in ask.pods:
                if shape.fit_key not in known:
                    demand, rows = self._nodes.fits.demand(shape), self._nodes.fits.usable(shape)
                    slots = demand.slots(self._nodes.allocatable) * rows
                    known[shape.fit_key] = (demand, slots > 0, int(slots.sum()))
                demand, rows, most = known[shape.fit_key]
                if gpus := demand.least.get(GPUS):
                    kinds.append(_Kind(demand, pods, gpus, rows))
                    possible &= most >= pods
            if not possible:
                if not ours:
                    self._name(ask, Cause.UNAVAILABLE, ask.copies)
            elif kinds and not full:
                reach = (
                    kinds[0].rows if len(kinds) == 1 else np.logical_or.reduce([each.rows for each in kinds])
                )
                yield _Claimant(ask, kinds, sum(each.gpus * each.pods for each in kinds), reach, ask.copies)

    def _give_what_fits(self, claimant: _Claimant) -> None:
        ask = claimant.ask
        copies = self._most_copies(claimant)
        for rows in self._domains(claimant) if copies else ():
            fitting, taken = self._place(claimant, rows, min(copies, claimant.copies))
            if taken is None:
                continue
            if not _waits_for_room(ask):
                verdict = _held_back(ask, winnable=True)
            elif not ask.reason:
                verdict = Verdict(Cause.OTHER, IdleReason.NOT_BOUND, "", True)
            elif taken[self._on_kept_row].any():
                verdict = Verdict(Cause.RESERVED, IdleReason.RESERVATION, ask.queue, True)
            elif taken[self._before_maintenance].any():
                verdict = Verdict(Cause.RESERVED, IdleReason.BEFORE_MAINTENANCE, ask.queue, True)
            else:
                verdict = Verdict(Cause.OTHER, IdleReason.CONSTRAINTS, ask.queue, True)
            gpus = taken[:, self._column].copy()
            taken[:, self._column] = 0
            self._room -= taken
            self._give(verdict, gpus)
            self._settle(claimant, verdict.cause, fitting)

    def _give_fragments(self, claimant: _Claimant) -> None:
        if copies := self._most_copies(claimant):
            # Whole cards that lie together, and still cannot be had, lack something else on their node.
            together = not claimant.ask.topology and all(
                kind.gpus >= CARD and (self._free[kind.rows] // kind.gpus).sum() >= kind.pods
                for kind in claimant.kinds
            )
            reason = IdleReason.STRANDED if together else IdleReason.SCATTERED
            self._give_up_to(Verdict(Cause.FRAGMENTATION, reason, "", True), claimant, copies)
            self._settle(claimant, Cause.FRAGMENTATION, copies)

    def _most_copies(self, claimant: _Claimant) -> int:
        return min(claimant.copies, int(self._free @ claimant.reach) // claimant.gpus)

    def _domains(self, claimant: _Claimant) -> Iterator[Mask]:
        if not claimant.ask.topology:
            yield claimant.reach
            return
        domains = self._nodes.domains(*claimant.ask.topology)
        rows = claimant.reach & (domains >= 0)
        for domain in np.flatnonzero(np.bincount(domains[rows], self._free[rows]) >= claimant.gpus):
            yield rows & (domains == domain)

    def _place(self, claimant: _Claimant, rows: Mask, copies: int) -> tuple[int, Ints | None]:
        """Return how many copies fit on these rows, and what they take of each."""
        while copies:
            taken, fitting = np.zeros_like(self._room), copies
            for demand, pods, gpus, usable in claimant.kinds:
                vector, room = demand.vector.copy(), self._room - taken
                vector[self._column] = gpus
                slots = np.minimum(demand.slots(room), room[:, self._column] // gpus) * (rows & usable)
                if gpus % CARD and slots.any():
                    # The sums of a node do not tell whether any one card has the room.
                    slots *= demand.fits(np.arange(len(slots)), future=False)
                if (fitting := min(copies, int(slots.sum()) // pods)) < copies:
                    break
                taken += self._first(slots, copies * pods)[:, None] * vector
            else:
                return copies, taken
            # Kinds compete for the same rows, so fewer of the first may leave room for the next.
            copies = fitting if len(claimant.kinds) == 1 else max(fitting, copies // 2)
        return 0, None

    def _first(self, amounts: Ints, wanted: int) -> Ints:
        """Take up to `wanted` in all from the rows, one after another."""
        ordered, taken = amounts[self._order], np.empty_like(amounts)
        taken[self._order] = np.minimum(ordered, np.maximum(wanted - ordered.cumsum() + ordered, 0))
        return taken

    def _give_up_to(self, verdict: Verdict, claimant: _Claimant, copies: int) -> None:
        if copies and (free := self._free * claimant.reach).any():
            self._give(verdict, self._first(free, copies * claimant.gpus))

    def _give(self, verdict: Verdict, gpus: Ints) -> None:
        if gpus.any():
            self._free -= gpus
            self._kept -= np.minimum(self._kept, gpus)
            self.idle.append((verdict, gpus))

    def _settle(self, claimant: _Claimant, cause: Cause, copies: int) -> None:
        claimant.copies -= copies
        if _waits_for_room(claimant.ask):
            self._name(claimant.ask, cause, claimant.ask.copies - claimant.copies)

    def _name(self, ask: Ask, cause: Cause, copies: int) -> None:
        """Give the ask's first jobs this cause, unless they have one."""
        for uid in ask.first_jobs(min(copies, JOBS_NAMED + 1)):
            if uid not in self.waits and len(self.waits) < JOBS_NAMED:
                self.waits[uid] = cause
            self.complete &= uid in self.waits


def _waits_for_room(ask: Ask) -> bool:
    return ask.reason in ("", Reason.NOT_ENOUGH_RESOURCES)


def _held_back(ask: Ask, *, winnable: bool) -> Verdict:
    # A pipelined job will start on its own, so no change would win its GPUs.
    return Verdict(
        cause_of(ask.reason), ask.reason, ask.queue, winnable and ask.reason != Reason.WAITING_FOR_RELEASE
    )


def _has_unread_claims(ask: Ask) -> bool:
    """Without a scheduler, nothing works out how many GPUs an unallocated ResourceClaim asks for."""
    return any(shape.spec.resource_claims and not shape.devices for shape, _ in ask.pods)
