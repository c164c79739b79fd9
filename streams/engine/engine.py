"""Frames in, outputs out: the stream's order, its clock, and when it is safe to decide."""

from collections.abc import Iterable

import msgspec

from streams.engine.dispatcher import Dispatcher
from streams.engine.fencing import EpochHandshake
from streams.engine.outputs import Checkpoint, Outputs
from streams.engine.queue_states import QueueStates
from streams.engine.store import Cursor, ObjectStore, OpenList
from streams.engine.tables import Tables
from streams.errors import InvalidInputError
from streams.kube.kinds import KINDS
from streams.ledger.census import take_census
from streams.messages import frames
from streams.messages.base import Mode
from streams.messages.controls import Epoch, Relist
from streams.messages.frames import Delete, Frame, FrameEvent, Put
from streams.messages.records import DeadLetter, Gap, Mark, Record
from streams.settings import Settings
from streams.timestamps import SECOND

_SHORTEST_GAP = 10 * SECOND
_RELIST_REPEAT = 60 * SECOND
_REPORT_EVERY = 5 * SECOND
_CONTENT_KEPT = 16 * 1024
_ABOUT_AN_OBJECT = (Put, Delete)


class Engine:
    """One cluster's state machine. It has no I/O and no clock: time comes from the frames."""

    def __init__(
        self,
        cluster: str,
        settings: Settings,
        mode: Mode = "observe",
        instance: str = "",
        facts: Iterable[tuple[str, bytes]] = (),
    ) -> None:
        """`instance` must differ at each start in bind mode. `facts` are the cluster's `objects` table."""
        self._name = cluster
        self._settings = settings
        self._live_mode = mode
        self._facts = ObjectStore(cluster, facts)
        self._epochs = EpochHandshake(instance)
        self._tables = Tables(cluster)
        self._queue_states = QueueStates(cluster)
        self._dead_letters: list[DeadLetter] = []
        self._decided = False
        self._marked = self._reported = self._relist_asked = 0
        self._state = Dispatcher(cluster, settings, mode, self._facts)

    @property
    def cursor(self) -> Cursor:
        return self._facts.cursor

    @property
    def state(self) -> Dispatcher:
        return self._state

    @property
    def waiting_jobs(self) -> int:
        scheduler = self._state.context.scheduler
        return scheduler.waiting_jobs if scheduler else 0

    @property
    def unsaved_facts(self) -> int:
        return len(self._facts.changed)

    @property
    def next_deadline(self) -> int | None:
        """When a cycle is next due although nothing has happened."""
        scheduler = self._state.context.scheduler
        return scheduler.session.timers.next if scheduler else None

    def apply(self, frame: Frame) -> Outputs:
        """Apply a frame, unless it is a repeat or comes from a deposed connector."""
        cursor = self.cursor
        if frame.term == 0:
            for event in frame.events:
                if isinstance(event, frames.UsageSnapshot):
                    self._state.note_usage(event)
        elif (frame.term, frame.sequence) > (cursor.term, cursor.sequence):
            if frame.term > cursor.term:
                self._begin_term(frame)
            self._advance(frame.time)
            if frame.sequence != cursor.sequence + 1:
                self._lose_frames(f"frames {cursor.sequence + 1} to {frame.sequence - 1} are missing")
            self._apply_events(frame)
        return self._outputs()

    def schedule(self) -> Outputs:
        """Run a cycle, if the state can be trusted. In a replay, the frames themselves say when."""
        cursor, outbox = self.cursor, self._state.context.outbox
        if not cursor.live:
            return self._outputs()
        if outbox.mode == "bind":
            if self._epochs.is_due(cursor.time):
                outbox.controls.append(Epoch(cluster=self._name, epoch=self._epochs.current))
            trusted = self._epochs.established
        else:
            trusted = cursor.synced
        if cursor.relist_cause and cursor.time >= self._relist_asked + _RELIST_REPEAT:
            self._ask_for_lists()
        if trusted and not cursor.relist_cause and not cursor.lists:
            self._cycle()
        return self._outputs()

    def note_lost_frames(self) -> Outputs:
        """The shell saw a gap in the topic's offsets."""
        self._lose_frames("the topic's offsets have a gap")
        return self._outputs()

    def checkpoint(self) -> Checkpoint:
        cursor, context = self.cursor, self._state.context
        records: list[Record] = []
        if not cursor.live or cursor.time >= self._reported + _REPORT_EVERY:
            self._reported = cursor.time
            records += self._queue_states.changes(context.cluster, context.scheduler, decided=self._decided)
        if cursor.healthy != self._marked:
            self._marked = cursor.healthy
            records.append(Mark(cluster=self._name, healthy=cursor.healthy, live=cursor.live))
        tables = self._tables
        return Checkpoint(
            records,
            tables.node_writes(context.cluster),
            tables.job_writes(context.cluster),
            self._facts.writes(),
        )

    def _begin_term(self, frame: Frame) -> None:
        cursor = self.cursor
        cursor.term, cursor.sequence, cursor.synced = frame.term, 0, False
        cursor.lists.clear()
        self._epochs.renew()
        mode = frame.replay or self._live_mode
        # A replay of earlier times cannot continue a later state.
        afresh = frame.replay is not None and frame.time < cursor.time
        cursor.live = frame.replay is None
        if afresh:
            self._facts.clear((frame.term, 0, 0))
            cursor.time = cursor.healthy = 0
            self._queue_states = QueueStates(self._name)
        if afresh or mode != self._state.context.outbox.mode:
            old = self._state.context.cluster
            self._state = Dispatcher(self._name, self._settings, mode, self._facts)
            cluster = self._state.context.cluster
            cluster.changed_nodes = {**old.changed_nodes, **dict.fromkeys(old.nodes), **cluster.changed_nodes}
            cluster.changed_jobs = {**old.changed_jobs, **old.jobs, **cluster.changed_jobs}

    def _apply_events(self, frame: Frame) -> None:
        cursor, context = self.cursor, self._state.context
        term, sequence = frame.term, frame.sequence
        cursor.sequence = sequence
        cursor.versions = frame.versions
        cursor.watched += [kind for kind in frame.versions if kind not in cursor.watched]
        for index, event in enumerate(frame.events):
            context.stamp, self._decided = (term, sequence, index), False
            if isinstance(event, _ABOUT_AN_OBJECT):
                self._apply_object(event)
            else:
                self._apply_other(event)
        context.stamp = (term, sequence, len(frame.events))
        if not cursor.live:
            cursor.healthy = cursor.time
        elif not cursor.relist_cause:
            cursor.healthy = max(cursor.healthy, frame.healthy)
        # Halfway through a list, a job may seem to have no pods left.
        if cursor.live and cursor.synced and "Pod" not in cursor.lists:
            self._settle()

    def _apply_object(self, event: Put | Delete) -> None:
        cursor = self._facts.cursor
        listed = cursor.lists.get(event.kind)
        # What a list or a watch that is catching up shows may have happened at any time since.
        catching_up = cursor.live and cursor.healthy and (listed or not cursor.synced)
        last_seen = cursor.healthy if catching_up else None
        try:
            if isinstance(event, Delete):
                self._state.delete(event, last_seen)
                return
            if listed:
                listed.count += 1
            self._state.put(event, last_seen)
        except (InvalidInputError, msgspec.DecodeError, UnicodeError) as error:
            if isinstance(event, Put):
                self._state.note_seen(event)
            self._set_aside(f"invalid {event.kind}: {error}", bytes(event.object))

    def _apply_other(self, event: FrameEvent) -> None:
        cursor, context = self.cursor, self._state.context
        match event:
            case frames.Clock():
                self._advance(event.time)
            case frames.Cycle():
                self._settle()
                self._cycle()
            case frames.Unreadable():
                if event.kind in cursor.lists:
                    cursor.lists[event.kind].count += 1
                self._state.note_seen(event)
                self._set_aside(event.cause, f"{event.kind} {event.uid}".encode())
            case frames.ListBegin() if event.kind in KINDS:
                cursor.lists[event.kind] = OpenList(event.id, context.stamp, cursor.healthy or cursor.time)
            case frames.ListEnd():
                self._end_list(event)
            case frames.UsageSnapshot():
                self._state.note_usage(event)
            case _:
                self._apply_answer(event)

    def _apply_answer(self, event: FrameEvent) -> None:
        context = self._state.context
        scheduler = context.scheduler
        match event:
            case frames.Acknowledged():
                self._epochs.note_acknowledgement(event.epoch)
            case frames.Synced():
                self.cursor.synced, self.cursor.watched = True, list(self.cursor.versions)
                if scheduler and self._epochs.note_sync(event.epoch):
                    context.outbox.epoch = self._epochs.current
                    scheduler.start_epoch()
            case frames.BindResult() if scheduler:
                scheduler.holds.note_bind_result(event)
            case frames.EvictResult() if scheduler:
                scheduler.holds.note_evict_result(event)

    def _end_list(self, end: frames.ListEnd) -> None:
        cursor = self.cursor
        listed = cursor.lists.pop(end.kind, None)
        if listed is None or listed.id != end.id:
            return
        if listed.count != end.count:
            self._lose_frames(f"a list of {end.kind} had {listed.count} of its {end.count} items")
            return
        self._state.retire_unlisted(end.kind, listed)
        if cursor.live and not cursor.healthy:
            self._take_census(end.kind)
        if end.kind == "Pod":
            cursor.relist_cause = ""
            if cursor.healthy and cursor.time - listed.last_seen >= _SHORTEST_GAP:
                self._state.context.records.append(
                    Gap(cluster=self._name, start=listed.last_seen, end=cursor.time)
                )

    def _take_census(self, kind: str) -> None:
        context, now = self._state.context, self.cursor.time
        if kind == "Pod":
            context.records += take_census(self._name, "pods", self._facts.by_kind["Pod"], now)
        elif kind == "Node":
            context.records += take_census(self._name, "nodes", context.node_history.latest, now)

    def _advance(self, time: int) -> None:
        if time > self.cursor.time:
            self.cursor.time = self._state.context.cluster.now = time

    def _settle(self) -> None:
        scheduler = self._state.context.scheduler
        changed = self._state.jobs.settle()
        if scheduler:
            scheduler.jobs_changed(changed)

    def _cycle(self) -> None:
        scheduler, jobs = self._state.context.scheduler, self._state.jobs
        if scheduler:
            for job in scheduler.admit():
                jobs.announce(job)
            scheduler.cycle()
            self._decided = True

    def _lose_frames(self, cause: str) -> None:
        cursor = self.cursor
        cursor.lists.clear()
        if cursor.live:
            cursor.relist_cause = cause
            # A lost frame may have held the answer to a decision.
            self._epochs.renew()
            self._ask_for_lists()

    def _ask_for_lists(self) -> None:
        self._relist_asked = self.cursor.time
        request = Relist(cluster=self._name, epoch=self._epochs.current, cause=self.cursor.relist_cause)
        self._state.context.outbox.controls.append(request)

    def _set_aside(self, cause: str, content: bytes) -> None:
        place = "term {} frame {} event {}".format(*self._state.context.stamp)
        text = content[:_CONTENT_KEPT].decode(errors="replace")
        self._dead_letters.append(DeadLetter(cluster=self._name, place=place, cause=cause, content=text))

    def _outputs(self) -> Outputs:
        context = self._state.context
        outbox = context.outbox
        outputs = Outputs(outbox.events, context.records.copy(), outbox.controls, self._dead_letters)
        outbox.events, outbox.controls, self._dead_letters = [], [], []
        context.records.clear()
        return outputs
