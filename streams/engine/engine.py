"""The engine: applies frames in order, keeps the stream's clock, and schedules when it is safe to."""

from collections.abc import Iterable

import msgspec

from streams.engine.adoption import adopt_rows
from streams.engine.dispatcher import Dispatcher
from streams.engine.fencing import EpochHandshake
from streams.engine.outputs import Checkpoint, Outputs, TableWrite
from streams.engine.policy import StoredPolicy
from streams.engine.queue_states import QueueStates
from streams.engine.store import IDENTIFYING_NAMESPACE, POLICY, USAGE, Cursor, ObjectStore, OpenList
from streams.engine.tables import Tables
from streams.engine.waste.sampler import IdleSampler
from streams.errors import InvalidInputError
from streams.kube.kinds import KINDS
from streams.ledger.census import SHORTEST_GAP, take_census
from streams.messages import frames
from streams.messages.base import Mode
from streams.messages.controls import Epoch, Relist
from streams.messages.frames import Delete, Frame, FrameEvent, Put
from streams.messages.records import DeadLetter, Gap, Mark, Record
from streams.settings import Settings
from streams.timestamps import SECOND

_CLOCK_TOLERANCE = 2 * SECOND
_RELIST_REPEAT = 60 * SECOND
_REPORT_EVERY = 5 * SECOND
_DEAD_LETTER_BYTES = 16 * 1024
_WATCH_EVENTS = (Put, Delete)


class Engine:
    """One cluster's state machine. It has no I/O and no clock: time comes from the frames."""

    def __init__(
        self,
        cluster: str,
        settings: Settings,
        mode: Mode = "observe",
        instance: str = "",
        objects: Iterable[tuple[str, bytes]] = (),
        *,
        simulated: bool = False,
    ) -> None:
        """`instance` must differ at each start in bind mode. `objects` are the cluster's stored rows.

        A `simulated` cluster sends a replay's frames but carries out the decisions, so `mode` holds for them.
        """
        self._simulated = simulated
        self._name = cluster
        self._live_mode = mode
        self._store = ObjectStore(cluster, objects)
        self.policy = StoredPolicy(cluster, settings, self._store)
        self._handshake = EpochHandshake(instance)
        self._tables = Tables(cluster)
        self._queue_states = QueueStates(cluster)
        self._dead_letters: list[DeadLetter] = []
        self._decided = False
        self._idle: IdleSampler | None = None
        self._idle_samples: list[Record] = []
        self.samples_idle_gpus = True
        """Whether the causes of idle GPUs are recorded. A simulation has no reader for them."""
        self._behind_since: int | None = None
        self._last_mark = self._queues_reported_at = self._relist_requested_at = 0
        self._dispatcher = Dispatcher(cluster, self.policy.settings, mode, self._store)

    @property
    def cursor(self) -> Cursor:
        return self._store.cursor

    @property
    def cluster_uid(self) -> str:
        """The UID of the cluster's kube-system Namespace, or the empty string if it has not been seen."""
        namespace = self._dispatcher.context.namespace(IDENTIFYING_NAMESPACE)
        return self.cursor.cluster_uid or (namespace.uid if namespace else "")

    @property
    def epoch(self) -> str:
        """The epoch that its decisions carry. Empty until it has been granted one."""
        return self._dispatcher.context.recorder.epoch

    @property
    def state(self) -> Dispatcher:
        return self._dispatcher

    @property
    def waiting_jobs(self) -> int:
        scheduler = self._dispatcher.context.scheduler
        return scheduler.waiting_jobs if scheduler else 0

    @property
    def unsaved_objects(self) -> int:
        return len(self._store.changed)

    @property
    def next_deadline(self) -> int | None:
        """When a cycle is next due although nothing has happened."""
        scheduler = self._dispatcher.context.scheduler
        return scheduler.next_deadline if scheduler else None

    def apply(self, frame: Frame) -> Outputs:
        """Apply a frame, unless it is a repeat or comes from a deposed connector."""
        cursor = self.cursor
        if frame.term == 0:
            for event in frame.events:
                if isinstance(event, frames.UsageSnapshot):
                    self._dispatcher.note_usage(event)
                elif isinstance(event, frames.Configure):
                    self._configure(event)
                elif isinstance(event, frames.IdleSnapshot) and self._dispatcher.context.scheduler:
                    self._dispatcher.context.scheduler.idle_holders.note(event)
        elif (frame.term, frame.sequence) > (cursor.term, cursor.sequence):
            if frame.term > cursor.term:
                self._begin_term(frame)
            self._advance_clock(frame.time)
            if frame.sequence != cursor.sequence + 1:
                self._handle_lost_frames(f"frames {cursor.sequence + 1} to {frame.sequence - 1} are missing")
            self._apply_events(frame)
        return self._outputs()

    def schedule(self) -> Outputs:
        """Run a scheduling cycle if the state is up to date. In a replay, `Cycle` events do this instead."""
        cursor, recorder = self.cursor, self._dispatcher.context.recorder
        if not cursor.live:
            return self._outputs()
        if recorder.mode == "bind":
            if self._handshake.is_due(cursor.time):
                recorder.controls.append(Epoch(cluster=self._name, epoch=self._handshake.current))
            trusted = self._handshake.established
        else:
            trusted = cursor.synced
        if cursor.relist_cause and cursor.time >= self._relist_requested_at + _RELIST_REPEAT:
            self._request_relist()
        if trusted and not cursor.relist_cause and cursor.lists.keys() <= cursor.unavailable.keys():
            self._cycle()
        return self._outputs()

    def note_lost_frames(self, cause: str = "the topic's offsets have a gap") -> Outputs:
        """Stop scheduling and ask for fresh lists, because the state may lack something."""
        self._handle_lost_frames(cause)
        return self._outputs()

    def checkpoint(self) -> Checkpoint:
        """Return all that must be written to recover the present state."""
        cursor, context = self.cursor, self._dispatcher.context
        records, self._idle_samples = self._idle_samples, []
        if not cursor.live or cursor.time >= self._queues_reported_at + _REPORT_EVERY:
            self._queues_reported_at = cursor.time
            records += self._queue_states.changes(context, decided=self._decided)
        if cursor.healthy not in (0, self._last_mark):
            self._last_mark = cursor.healthy
            records.append(
                Mark(cluster=self._name, healthy=cursor.healthy, live=cursor.live, uid=self.cluster_uid)
            )
        if cursor.live:
            self._dispatcher.save_deadlines()
        tables = self._tables
        return Checkpoint(
            records,
            tables.node_writes(context.cluster),
            tables.job_writes(context.cluster),
            self._store.writes(),
        )

    def stand_by(self) -> list[TableWrite]:
        """In place of `schedule` and `checkpoint`: decide nothing, and return the objects that have changed."""
        context = self._dispatcher.context
        if context.scheduler and self.cursor.live:
            context.scheduler.skip_cycle()
        context.cluster.changed_nodes, context.cluster.changed_jobs = {}, {}
        self._idle_samples.clear()
        return self._store.writes()

    def drop_changes(self) -> None:
        """In place of `checkpoint`, for a caller that stores nothing: forget what has changed."""
        cluster = self._dispatcher.context.cluster
        cluster.changed_nodes, cluster.changed_jobs, self._store.changed = {}, {}, {}
        self._idle_samples.clear()

    def adopt(self, rows: Iterable[TableWrite]) -> bool:
        """As a standby, take on the owner's objects where they differ. Return False if that cannot be done."""
        adopted = adopt_rows(self._dispatcher, rows)
        self._outputs()
        return adopted

    def take_over(self) -> None:
        """Stop standing by. The next cycle and checkpoint cover everything, as after a recovery."""
        context = self._dispatcher.context
        cluster = context.cluster
        cluster.changed_nodes, cluster.changed_jobs = dict.fromkeys(cluster.nodes), dict(cluster.jobs)
        self._relist_requested_at = 0
        self._idle = None
        if context.scheduler:
            context.scheduler.jobs_changed(cluster.jobs.values())

    def _begin_term(self, frame: Frame) -> None:
        """Start on the frames of a new connector or replay."""
        cursor = self.cursor
        cursor.term, cursor.sequence, cursor.synced = frame.term, 0, False
        cursor.lists.clear()
        self._idle = None
        self._handshake.renew()
        mode = self._live_mode if self._simulated else frame.replay or self._live_mode
        # A replay that begins before the stored state's time cannot build on that state.
        start_over = frame.start_over or (frame.replay is not None and frame.time < cursor.time)
        cursor.live, cursor.cluster_uid = frame.replay is None, frame.cluster_uid
        if cursor.live and frame.time < cursor.time - _CLOCK_TOLERANCE:
            # The last term's clock was ahead, and would date every event until this one caught up with it.
            cursor.time = self._dispatcher.context.cluster.now = frame.time
            cursor.healthy = min(cursor.healthy, frame.time)
        if start_over:
            self._store.clear((frame.term, 0, 0), keep=[USAGE, POLICY] if cursor.live else [])
            cursor.time = cursor.healthy = 0
            self._queue_states = QueueStates(self._name)
        if start_over or mode != self._dispatcher.context.recorder.mode:
            self._rebuild(mode)

    def _rebuild(self, mode: Mode) -> None:
        """Build all state anew from the stored objects, as a recovery does."""
        old = self._dispatcher.context.cluster
        self._dispatcher = Dispatcher(self._name, self.policy.settings, mode, self._store)
        cluster = self._dispatcher.context.cluster
        cluster.changed_nodes = {**old.changed_nodes, **dict.fromkeys(old.nodes), **cluster.changed_nodes}
        cluster.changed_jobs = {**old.changed_jobs, **old.jobs, **cluster.changed_jobs}

    def _configure(self, event: frames.Configure) -> None:
        cursor, context = self.cursor, self._dispatcher.context
        if (record := self.policy.apply(event)) is None:
            return
        if self.policy.settings is not context.settings:
            self._dispatcher.save_deadlines()
            self._rebuild(context.recorder.mode)
            # The new scheduler knows nothing of the bindings under way, so it must wait for a barrier.
            self._handshake.renew()
            context, self._decided = self._dispatcher.context, False
            context.stamp = (cursor.term, cursor.sequence, 0)
            if cursor.synced and "Pod" not in cursor.lists:
                self._flush_jobs()
        context.records.append(record)

    def _apply_events(self, frame: Frame) -> None:
        cursor, context = self.cursor, self._dispatcher.context
        term, sequence = frame.term, frame.sequence
        cursor.sequence = sequence
        cursor.versions = frame.versions
        cursor.watched += [kind for kind in frame.versions if kind not in cursor.watched]
        failing = {kind: cause for kind, cause in frame.unavailable.items() if kind in KINDS}
        # A kind is back only after this frame's events, and once a new connector has had its try.
        self._dispatcher.note_unavailable(failing | cursor.unavailable)
        for index, event in enumerate(frame.events):
            context.stamp, self._decided = (term, sequence, index), False
            if isinstance(event, _WATCH_EVENTS):
                self._apply_object(event)
            else:
                self._apply_other(event)
        context.stamp = (term, sequence, len(frame.events))
        if cursor.synced or not cursor.live:
            self._dispatcher.note_unavailable(failing)
        if not cursor.live:
            cursor.healthy = cursor.time
        elif not cursor.relist_cause:
            self._advance_healthy(frame)
        self._dispatcher.pass_time(cursor.healthy)
        # Halfway through a list, a job may seem to have no pods left.
        if cursor.live and cursor.synced and "Pod" not in cursor.lists:
            self._flush_jobs()

    def _advance_healthy(self, frame: Frame) -> None:
        """Record a gap once a watch that had fallen behind has caught up, with or without a list."""
        cursor = self.cursor
        if frame.healthy <= cursor.healthy:
            if cursor.healthy and cursor.time - cursor.healthy >= SHORTEST_GAP:
                self._behind_since = cursor.healthy
            return
        if self._behind_since == cursor.healthy:
            self._record_gap(cursor.healthy)
        cursor.healthy = frame.healthy

    def _record_gap(self, start: int) -> None:
        self._behind_since = None
        self._dispatcher.context.records.append(Gap(cluster=self._name, start=start, end=self.cursor.time))

    def _apply_object(self, event: Put | Delete) -> None:
        cursor = self._store.cursor
        listed = cursor.lists.get(event.kind)
        # A change seen in a list, or while a watch catches up, may date from any time since `healthy`.
        catching_up = cursor.live and cursor.healthy and (listed or not cursor.synced)
        last_seen = cursor.healthy if catching_up else None
        try:
            if isinstance(event, Delete):
                self._dispatcher.delete(event, last_seen)
                return
            if listed:
                listed.count += 1
            self._dispatcher.put(event, last_seen)
        except (InvalidInputError, msgspec.DecodeError, UnicodeError) as error:
            if isinstance(event, Put):
                self._dispatcher.note_seen(event)
            self._dead_letter(f"invalid {event.kind}: {error}", bytes(event.object))

    def _apply_other(self, event: FrameEvent) -> None:
        cursor, context = self.cursor, self._dispatcher.context
        match event:
            case frames.Cycle():
                self._flush_jobs()
                self._cycle()
            case frames.Clock():
                self._advance_clock(event.time)
            case frames.Unreadable():
                if event.kind in cursor.lists:
                    cursor.lists[event.kind].count += 1
                self._dispatcher.note_seen(event)
                self._dead_letter(event.cause, f"{event.kind} {event.uid}".encode())
            case frames.ListBegin() if event.kind in KINDS:
                cursor.lists[event.kind] = OpenList(event.id, context.stamp, cursor.healthy or cursor.time)
            case frames.ListEnd():
                self._end_list(event)
            case frames.UsageSnapshot():
                self._dispatcher.note_usage(event)
            case _:
                self._apply_connector_reply(event)

    def _apply_connector_reply(self, event: FrameEvent) -> None:
        context = self._dispatcher.context
        scheduler = context.scheduler
        match event:
            case frames.Acknowledged():
                self._handshake.note_acknowledgement(event.epoch)
            case frames.Synced():
                cursor = self.cursor
                cursor.synced = True
                cursor.watched = [
                    kind for kind in cursor.watched if kind in cursor.versions | cursor.unavailable
                ]
                self._dispatcher.jobs.note_rights(event.may_not_suspend)
                if scheduler and self._handshake.note_sync(event.epoch):
                    context.recorder.epoch = self._handshake.current
                    scheduler.start_epoch()
            case frames.BindResult() if scheduler:
                scheduler.assumed.note_bind_result(event)
            case frames.EvictResult() if scheduler:
                scheduler.assumed.note_evict_result(event)

    def _end_list(self, end: frames.ListEnd) -> None:
        """Remove what a complete list lacked, and record any time during which pods were not watched."""
        cursor = self.cursor
        listed = cursor.lists.pop(end.kind, None)
        if listed is None or listed.id != end.id:
            return
        if listed.count != end.count:
            self._handle_lost_frames(f"a list of {end.kind} had {listed.count} of its {end.count} items")
            return
        self._dispatcher.remove_unlisted(end.kind, listed)
        if cursor.live:
            self._take_census(end.kind)
        if end.kind == "Pod":
            cursor.relist_cause = ""
            if cursor.healthy and cursor.time - listed.last_seen >= SHORTEST_GAP:
                self._record_gap(listed.last_seen)

    def _take_census(self, kind: str) -> None:
        """Record what exists after a complete list. Pods are listed last, so by then jobs and queues are known."""
        context, now = self._dispatcher.context, self.cursor.time
        if kind == "Pod":
            context.records += take_census(self._name, "pods", self._store.by_kind["Pod"], now)
            runs = (job.uid for job in context.cluster.jobs.values())
            context.records += take_census(self._name, "jobs", runs, now)
            queues = self._queue_states.names(context.cluster)
            context.records += take_census(self._name, "queues", queues, now)
        elif kind == "Node":
            context.records += take_census(self._name, "nodes", context.node_history.latest, now)

    def _advance_clock(self, time: int) -> None:
        if time > self.cursor.time:
            if self.samples_idle_gpus:
                self._sample_idle_gpus(time)
            self.cursor.time = self._dispatcher.context.cluster.now = time
            if not self.cursor.live:
                self._dispatcher.pass_time(time)

    def _sample_idle_gpus(self, until: int) -> None:
        cursor, context = self.cursor, self._dispatcher.context
        doubtful = cursor.live and (not cursor.synced or cursor.relist_cause or "Pod" in cursor.lists)
        if not cursor.time or doubtful:
            return
        if self._idle is None or self._idle.context is not context:
            decides = context.scheduler is not None and (context.recorder.binding or self._simulated)
            self._idle = IdleSampler(context, decides=decides)
        if sample := self._idle.pass_time(until, decided=self._decided, live=cursor.live):
            self._idle_samples.append(sample)

    def _flush_jobs(self) -> None:
        scheduler = self._dispatcher.context.scheduler
        changed = list(self._dispatcher.jobs.flush())
        if self._idle:
            self._idle.unbound.note(changed)
        if scheduler:
            scheduler.jobs_changed(changed)

    def _cycle(self) -> None:
        scheduler, jobs = self._dispatcher.context.scheduler, self._dispatcher.jobs
        if scheduler:
            for job in scheduler.admit():
                jobs.announce(job)
            scheduler.cycle()
            self._decided = True

    def _handle_lost_frames(self, cause: str) -> None:
        """Discard open lists and, if the cluster is live, stop scheduling until pods are listed again."""
        cursor = self.cursor
        cursor.lists.clear()
        if cursor.live:
            cursor.relist_cause = cause
            # A lost frame may have held the result of a binding or an eviction.
            self._handshake.renew()
            self._request_relist()

    def _request_relist(self) -> None:
        self._relist_requested_at = self.cursor.time
        request = Relist(cluster=self._name, epoch=self._handshake.current, cause=self.cursor.relist_cause)
        self._dispatcher.context.recorder.controls.append(request)

    def _dead_letter(self, cause: str, content: bytes) -> None:
        place = "term {} frame {} event {}".format(*self._dispatcher.context.stamp)
        text = content[:_DEAD_LETTER_BYTES].decode(errors="replace")
        self._dead_letters.append(DeadLetter(cluster=self._name, place=place, cause=cause, content=text))

    def _outputs(self) -> Outputs:
        context = self._dispatcher.context
        recorder = context.recorder
        outputs = Outputs(recorder.events, context.records.copy(), recorder.controls, self._dead_letters)
        recorder.events, recorder.controls, self._dead_letters = [], [], []
        context.records.clear()
        return outputs
