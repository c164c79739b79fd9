"""Drives one cluster's engine and collects what it produces, with or without Kafka."""

import logging
import uuid
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import cast

from streams.engine import Engine
from streams.engine.outputs import Outputs, TableWrite
from streams.messages.base import Mode
from streams.messages.controls import Control
from streams.messages.events import Event
from streams.messages.frames import Frame
from streams.messages.records import Allocation, DeadLetter, PolicyChange, Record
from streams.pipeline import metrics
from streams.pipeline.policy_proposer import PolicyProposer
from streams.settings import Settings
from streams.timestamps import SECOND

log = logging.getLogger(__name__)

CHECKPOINT_SECONDS = 1.0
"""How often a live cluster is checkpointed."""


@dataclass(slots=True)
class PendingCheckpoint:
    """What a checkpoint must write, in the order of these fields. The results of `decide` go before them."""

    dead_letters: list[DeadLetter] = field(default_factory=list)
    records: list[Record] = field(default_factory=list)
    nodes: list[TableWrite] = field(default_factory=list)
    jobs: list[TableWrite] = field(default_factory=list)
    objects: list[TableWrite] = field(default_factory=list)
    has_all_rows: bool = False
    """Whether `nodes` and `jobs` are the whole of those tables, as after a recovery."""


class EngineDriver:
    def __init__(
        self,
        cluster: str,
        settings: Settings,
        mode: Mode,
        facts: Iterable[tuple[str, bytes]],
        standby: bool = False,
    ) -> None:
        """A `standby` only applies frames, until `take_over`."""
        self.cluster = cluster
        self.mode = mode
        self.engine = Engine(cluster, settings, mode=mode, instance=uuid.uuid4().hex[:12], objects=facts)
        self.proposer = PolicyProposer(cluster, self.engine)
        self._standby = standby
        self._has_checkpointed = False
        self._events: list[Event] = []
        self._controls: list[Control] = []
        self._pending = PendingCheckpoint()
        self._record_index: dict[tuple[str, int], int] = {}
        """The index in the pending records of each allocation seen since the last checkpoint."""
        self.cycle_due = False
        self._checkpoint_due = False
        self._applied = metrics.WATCH_EVENTS.labels(cluster)
        self._cycle_seconds = metrics.CYCLE_SECONDS.labels(cluster)

    @property
    def pending_items(self) -> int:
        pending = self._pending
        waiting = len(pending.records) + len(pending.dead_letters) + len(pending.objects)
        return waiting + self.engine.unsaved_objects

    def apply(self, frame: Frame) -> None:
        outputs = self.engine.apply(frame)
        if self._standby:
            return
        self._collect(outputs)
        self._applied.inc(len(frame.events))
        if frame.replay:
            # Not left to a timer, so that one recording always gives one ledger.
            self._checkpoint()
        else:
            self.cycle_due = self._checkpoint_due = True

    def note_lost_frames(self, cause: str) -> None:
        outputs = self.engine.note_lost_frames(cause)
        if not self._standby:
            self._collect(outputs)
            self._checkpoint_due = True

    def take_over(self) -> None:
        self._standby = False
        self.engine.take_over()
        self.cycle_due = self._checkpoint_due = self.engine.cursor.live

    def cycle(self) -> None:
        """Run a cycle if frames came since the last one."""
        if self.cycle_due and not self.proposer.is_waiting:
            self.cycle_due = False
            with self._cycle_seconds.time():
                self._collect(self.engine.schedule())

    def decide(self) -> tuple[list[Event], list[Control]]:
        """Run the cycle if it is still due, and return the messages to send at once."""
        self.cycle()
        messages = self._events, self._controls
        self._events, self._controls = [], []
        for kind, count in Counter(type(event) for event in messages[0]).items():
            metrics.SCHEDULING_EVENTS.labels(self.cluster, kind.__struct_config__.tag).inc(count)
        return messages

    def take_checkpoint(self) -> PendingCheckpoint:
        """Return all that changed since the last call. Call `decide` first, as this state includes its decisions."""
        if self._checkpoint_due:
            self._checkpoint()
        pending, self._pending, self._record_index = self._pending, PendingCheckpoint(), {}
        return pending

    def retire(self) -> None:
        """Remove the cluster's gauges, which its next owner reports."""
        self.proposer.retire()
        metrics.STREAM_TIME.remove(self.cluster)
        metrics.WAITING_JOBS.remove(self.cluster)

    def _collect(self, outputs: Outputs) -> None:
        self._events += outputs.events
        self._controls += outputs.controls
        self._pending.dead_letters += outputs.dead_letters
        records = self._pending.records
        for record in outputs.records:
            index = len(records)
            if isinstance(record, Allocation):
                index = self._record_index.setdefault((record.uid, record.segment), index)
            elif isinstance(record, PolicyChange):
                _log_policy_change(record)
            if index == len(records):
                records.append(record)
            elif cast(Allocation, record).version >= cast(Allocation, records[index]).version:
                # Every reader keeps the highest version, so the others need not be published.
                records[index] = record

    def _checkpoint(self) -> None:
        self._checkpoint_due = False
        self._record_index.clear()
        self._pending.has_all_rows |= not self._has_checkpointed
        self._has_checkpointed = True
        checkpoint = self.engine.checkpoint()
        self._pending.records += checkpoint.records
        self._pending.nodes += checkpoint.nodes
        self._pending.jobs += checkpoint.jobs
        self._pending.objects += checkpoint.objects
        metrics.STREAM_TIME.labels(self.cluster).set(self.engine.cursor.time / SECOND)
        metrics.WAITING_JOBS.labels(self.cluster).set(self.engine.waiting_jobs)


def _log_policy_change(change: PolicyChange) -> None:
    what = "; ".join(change.changes) or "the defaults"
    log.info("Cluster %s has version %d of its scheduling policy: %s", change.cluster, change.version, what)


def report_dead_letters(dead_letters: Iterable[DeadLetter]) -> None:
    for dead_letter in dead_letters:
        metrics.DEAD_LETTERS.labels(dead_letter.cluster).inc()
        log.warning(
            "Set aside %s of cluster %s: %s", dead_letter.place, dead_letter.cluster, dead_letter.cause
        )


def check_policy(settings: Settings) -> None:
    """Refuse a bad scheduling policy at start, before the first cluster needs it."""
    Engine("check", settings, mode="shadow")
