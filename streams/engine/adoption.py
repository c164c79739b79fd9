"""Lets a standby's engine take on the stored rows in which the owner's engine differs from it.

Both apply the same frames, but only the owner decides. So only it knows which jobs were admitted, which pods were
preempted, and what the scheduler's deadlines are.
"""

from collections.abc import Iterable

import msgspec

from streams.engine.dispatcher import Dispatcher
from streams.engine.store import DEADLINES, RUN, USAGE, EncodedObject, StoredObject, read_row
from streams.ledger.allocations import AllocationState
from streams.messages.base import encode
from streams.messages.frames import UsageSnapshot
from streams.model.job_run import JobRun

# Runs come before their pods and deadlines after them, as in a recovery.
_ORDER = {RUN: 0, DEADLINES: 2}


def adopt_rows(dispatcher: Dispatcher, rows: Iterable[tuple[str, bytes | None]]) -> bool:
    """Return False if a row differs in more than a decision explains. The engine must then be built anew."""
    read = [read_row(key, value) for key, value in rows]
    return all(_adopt(dispatcher, *each) for each in sorted(read, key=lambda each: _ORDER.get(each[0], 1)))


def is_same_json(one: bytes | None, other: bytes | None) -> bool:
    """A row that was decoded and encoded again may spell a number otherwise, as in 0.0 for 0."""
    return one == other or bool(one and other and msgspec.json.decode(one) == msgspec.json.decode(other))


def _adopt(dispatcher: Dispatcher, kind: str, uid: str, row: EncodedObject | None) -> bool:
    of_kind = dispatcher.context.store.by_kind[kind]
    if kind == DEADLINES:
        of_kind.clear()
        if row:
            of_kind[uid] = StoredObject(kind, uid, bytes(row.object), row.stamp, written=True)
        dispatcher.restore_deadlines()
        return True
    if row and kind == USAGE:
        dispatcher.note_usage(msgspec.json.decode(row.object, type=UsageSnapshot))
    stored = of_kind.get(uid)
    if not (row and stored and stored.manifest == bytes(row.object)):
        return False
    stored.stamp = row.stamp
    if is_same_json(encode(stored.memo), bytes(row.memo)):
        return True
    if kind == RUN:
        return dispatcher.jobs.adopt(stored, msgspec.json.decode(row.memo, type=JobRun))
    if not isinstance(stored.memo, AllocationState):
        return False
    dispatcher.pods.adopt(stored, msgspec.json.decode(row.memo, type=AllocationState))
    return True
