"""Keeps each run's hold and bump in step with the annotations, and announces every change."""

from collections.abc import Iterator, Mapping
from typing import Any

from msgspec.structs import replace

from streams.engine.context import Context
from streams.engine.handlers.job_state import JobState
from streams.kube.controls import HOLD, HOLD_NOTE, LONGEST_REASON, Note, mentions_hold, read_bumps, read_note
from streams.kube.workloads.table import BY_BILLED_KIND
from streams.messages.events import BumpCancelled, Bumped, Held, JobControl, Released
from streams.model import JobInfo
from streams.model.controls import JobControls
from streams.model.task import BINDING, PENDING, PIPELINED

_NO_CONTROLS = JobControls()
_UNBOUND = (PENDING, PIPELINED, BINDING)


class ControlHandler:
    """It reads only what the watch shows, so a standby and a replay come to the same runs and events."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._objects = context.cluster.objects
        self._bumps: dict[str, Note] = {}
        """By `NAMESPACE/JOB`."""

    def read_bumps(self, annotations: Mapping[str, str]) -> set[str]:
        """Take the bumps from their Namespace, and return the namespaces of the jobs whose bumps have changed."""
        before, self._bumps = self._bumps, {note.target: note for _, note in read_bumps(annotations)}
        return {name.partition("/")[0] for name, _ in before.items() ^ self._bumps.items()}

    def review(self, state: JobState) -> bool:
        """Bring a changed job's controls up to date, and return whether its run has changed."""
        job = state.job
        run = job.run
        may_be_held = state.controller_holds or state.pod_holds or state.training or job.pod_group
        marks = list(self._annotations(state)) if may_be_held else []
        if run.finished or not (run.controls or self._bumps or marks):
            return False
        if self._context.stamp <= state.recovered_until:
            return False  # The run is ahead of the objects, whose events are being applied again.
        before = run.controls or _NO_CONTROLS
        controls = replace(before)
        self._review_hold(job, controls, marks)
        self._review_bump(job, controls)
        if controls == before:
            return False
        run.controls = controls
        return True

    def _annotations(self, state: JobState) -> Iterator[Mapping[str, str]]:
        """Yield those of each object that can hold the job."""
        job, group = state.job, state.job.pod_group
        yield from state.controller_holds
        if state.training and (row := BY_BILLED_KIND.get(job.run.kind)):
            yield from self._annotations_of(row.name, job.namespace, job.key.rpartition("/")[2])
        if group:
            yield from self._annotations_of(group.kind, job.namespace, group.name)
        if state.pod_holds:
            state.pod_holds = {uid: each for uid, each in state.pod_holds.items() if uid in job.tasks}
            yield from (state.pod_holds[uid] for uid in sorted(state.pod_holds))

    def _annotations_of(self, kind: str, namespace: str, name: str) -> Iterator[Mapping[str, str]]:
        found = self._objects[kind].get((namespace, name))
        if found and mentions_hold(found.metadata.annotations):
            yield found.metadata.annotations

    def _review_hold(self, job: JobInfo, controls: JobControls, marks: list[Mapping[str, str]]) -> None:
        holding = [each for each in marks if HOLD in each]
        notes = (read_note(each.get(HOLD_NOTE)) for each in holding or marks)
        fitting = (note for note in notes if note and note.action == ("hold" if holding else "release"))
        note = max(fitting, key=lambda each: each.instant, default=None)
        # A note that was left behind says nothing of a later change by hand.
        note = note if note and note.instant != controls.noted else None
        author, reasons = note.author if note else "", [each[HOLD][:LONGEST_REASON] for each in holding]
        if holding and (note or controls.hold not in reasons):
            controls.hold, controls.held_by = (
                note.reason if note and note.reason in reasons else reasons[0],
                author,
            )
            self._announce(Held, job, controls, author, controls.hold)
        elif not holding and controls.hold is not None:
            controls.hold, controls.held_by = None, ""
            self._announce(Released, job, controls, author, note.reason if note else "")
        else:
            return
        controls.noted = note.instant if note else controls.noted

    def _review_bump(self, job: JobInfo, controls: JobControls) -> None:
        notes = (self._bumps.get(f"{job.namespace}/{name}") for name in (job.name, job.run.workload))
        # A later job of the same name is not the one that was bumped.
        fitting = (note for note in notes if note and job.created <= note.instant)
        note = max(fitting, key=lambda each: each.instant, default=None)
        if note and note.action == "bump":
            if note.instant != controls.bumped:
                controls.bumped, controls.bump_used = note.instant, 0
                self._announce(Bumped, job, controls, note.author, note.reason)
        elif controls.bumped and (note or not controls.bump_used):
            controls.bumped = controls.bump_used = 0
            self._announce(BumpCancelled, job, controls, *((note.author, note.reason) if note else ("", "")))
        has_started = job.run.started and job.ready() and not any(map(job.count, _UNBOUND))
        if controls.bumped and not controls.bump_used and has_started:
            controls.bump_used = self._context.cluster.now

    def _announce(
        self, kind: type[Any], job: JobInfo, controls: JobControls, author: str, reason: str
    ) -> None:
        recorder = self._context.recorder
        controls.announcements += 1
        data = JobControl(**recorder.about(job), author=author, reason=reason)
        recorder.emit(kind, job, data, f"control/{controls.announcements}")
