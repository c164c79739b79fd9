"""The annotations that hold a job, bump it or plan a node's maintenance, and the notes that sign them."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from hashlib import sha256
from typing import Literal

import msgspec

from streams.errors import InvalidInputError
from streams.model.controls import MaintenanceWindow
from streams.timestamps import format_time, parse_time

HOLD = "slotstream/hold"
HOLD_NOTE = "slotstream/hold-note"
MAINTENANCE = "slotstream/maintenance"
MAINTENANCE_NOTE = "slotstream/maintenance-note"
BUMP_PREFIX = "slotstream/bump-"
BUMPS_NAMESPACE = "kube-system"
"""Bumps are annotations of this Namespace. A tenant may control their own, and a bump passes other tenants' jobs."""
LONGEST_REASON = 500

Action = Literal["hold", "release", "bump", "cancel-bump", "maintain", "cancel-maintenance"]


class Note(msgspec.Struct, frozen=True, omit_defaults=True):
    """Who used a control, when and why. It is an annotation's value, in JSON."""

    action: Action
    time: str
    author: str = ""
    reason: str = ""
    target: str = ""
    """A bump's `NAMESPACE/JOB`, or a window's `START/END`."""

    @property
    def instant(self) -> int:
        return parse_time(self.time)

    def __str__(self) -> str:
        return msgspec.json.encode(self).decode()


def read_note(text: str | None) -> Note | None:
    """Return None for text that is no note. A hold or a window applies all the same, without an author."""
    with suppress(msgspec.DecodeError, InvalidInputError, UnicodeError, RecursionError):
        note = msgspec.json.decode(text, type=Note) if text else None
        if note and note.instant:
            return Note(
                note.action,
                note.time,
                note.author[:LONGEST_REASON],
                note.reason[:LONGEST_REASON],
                note.target,
            )
    return None


def mentions_hold(annotations: Mapping[str, str]) -> bool:
    return HOLD in annotations or HOLD_NOTE in annotations


def bump_key(job: str) -> str:
    """Return the annotation for `NAMESPACE/JOB`, which is too long to be part of a key itself."""
    return BUMP_PREFIX + sha256(job.encode()).hexdigest()[:16]


def read_bumps(annotations: Mapping[str, str]) -> Iterator[tuple[str, Note]]:
    """Yield the key and the note of each bump, cancelled or not."""
    for key, text in annotations.items():
        if (
            key.startswith(BUMP_PREFIX)
            and (note := read_note(text))
            and note.action in ("bump", "cancel-bump")
        ):
            yield key, note


def format_window(start: int, end: int) -> str:
    return f"{format_time(start)}/{format_time(end)}"


def read_window(annotations: Mapping[str, str]) -> MaintenanceWindow | None:
    """Return a Node's window, if it has one. Raises InvalidInputError, saying why, if that is malformed."""
    text = annotations.get(MAINTENANCE, "")
    if not text.strip():
        return None
    parts = text.split("/")
    if len(parts) != 2 or len(text) > 100:
        raise InvalidInputError(
            f"{text[:100]!r} is not START/END, such as 2026-03-01T09:00:00Z/2026-03-01T11:00:00Z"
        )
    start, end = (parse_time(part.strip().upper()) for part in parts)
    if end <= start:
        raise InvalidInputError(f"{text!r} does not end after it starts")
    note = read_note(annotations.get(MAINTENANCE_NOTE))
    if note and (note.action, note.target) == ("maintain", text):
        return MaintenanceWindow(start, end, note.author, note.reason, note.instant)
    return MaintenanceWindow(start, end)
