"""Samples why the free GPUs are idle, and records each change."""

from collections import Counter

import numpy as np
from msgspec.structs import replace

from streams.engine.context import Context
from streams.engine.waste.asks import Ask, UnboundPods, queued_asks
from streams.engine.waste.division import Division, Verdict
from streams.engine.waste.room import RealRoom
from streams.messages.records import IdleCauses, IdleShare
from streams.model.resource import CARD
from streams.timestamps import MINUTE, SECOND

_EVERY = 5 * SECOND
# A sample costs microseconds for each node and job that it reads. This keeps that a small part of the time.
_PAUSE_FOR_EACH_READ = 2
# After a crash, a sample that the last worker published may stand where this one saw no change.
_REPEAT_AFTER = 10 * MINUTE

_Place = tuple[str, str, str, str]


class IdleSampler:
    def __init__(self, context: Context, *, decides: bool) -> None:
        """Our waiting reasons and reservations are causes only if the scheduler `decides` what really happens."""
        self.context = context
        self._scheduler = context.scheduler if decides else None
        self._shadows = context.scheduler is not None and not decides
        self.unbound = UnboundPods(context.cluster, decides=decides)
        self._room = RealRoom(context.cluster, context.gpus)
        self._places: tuple[int, list[_Place | None]] = (-1, [])
        self._latest: IdleCauses | None = None
        self._due = 0

    def pass_time(self, until: int, *, decided: bool, live: bool) -> IdleCauses | None:
        """Sample the state that has stood since the cluster's present time, if a sample is due before `until`.

        Returns the sample if it is to be recorded.
        """
        if until <= self._due:
            return None
        self.unbound.refresh()
        context, scheduler = self.context, self._scheduler
        if scheduler and not decided:
            return None
        asks = [*(queued_asks(scheduler.pending) if scheduler else ()), *self.unbound.asks.values()]
        reserved = scheduler.reserved_gpus() if scheduler else {}
        sample = IdleCauses(cluster=context.recorder.name, time=context.cluster.now, decides=bool(scheduler))
        read = 0
        if asks or reserved or (scheduler and scheduler.maintained_nodes):
            self._divide(sample, asks, reserved)
            read = len(context.cluster.nodes) + 20 * len(asks)
            read += len(scheduler.pending.blocked) if scheduler else len(self.unbound) // 10
        self._due = sample.time + max(_EVERY, read * _PAUSE_FOR_EACH_READ)
        latest = self._latest
        if (
            latest is None
            or replace(latest, time=sample.time) != sample
            or (live and sample.time >= latest.time + _REPEAT_AFTER)
        ):
            self._latest = sample
            return sample
        return None

    def _divide(self, sample: IdleCauses, asks: list[Ask], reserved: dict[str, int]) -> None:
        room = self._room
        room.read(self.unbound.assumed() if self._shadows else ())
        places = self._places_by_row()
        by_row = {room.row_of[name]: gpus for name, gpus in reserved.items() if name in room.row_of}
        division = Division(room, np.array([place is not None for place in places]), by_row)
        if self._scheduler and (names := self._scheduler.maintained_nodes & room.row_of.keys()):
            begun = [name for name in names if self.context.cluster.nodes[name].under_maintenance]
            division.note_maintenance(
                [room.row_of[each] for each in names], [room.row_of[each] for each in begun]
            )
        division.run(asks)
        totals = Counter[tuple[_Place, Verdict]]()
        for verdict, gpus in division.idle:
            for row in np.flatnonzero(gpus).tolist():
                if place := places[row]:
                    totals[place, verdict] += gpus.item(row)
        sample.shares = [
            IdleShare(*place, str(cause), str(reason), queue, winnable, gpus / CARD)
            for (place, (cause, reason, queue, winnable)), gpus in totals.items()
        ]
        sample.waits = {uid: str(cause) for uid, cause in division.waits.items()}
        sample.complete = division.complete

    def _places_by_row(self) -> list[_Place | None]:
        """Return what each row is priced by, or None if the ledger counts its free GPUs as unavailable."""
        room, records = self._room, self.context.node_history.latest
        if self._places[0] != room.node_log.position:
            nodes = (records.get(node.name) if node else None for node in room.nodes)
            places = [
                (each.pool, each.model, each.instance_type, each.capacity_type)
                if each and each.ready and each.schedulable
                else None
                for each in nodes
            ]
            self._places = (room.node_log.position, places)
        return self._places[1]
