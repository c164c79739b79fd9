"""Compares the ledger with the truth, and looks in the truth for unsafe placements."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from itertools import pairwise

from tests.chaos.truth import Truth

# A pod that is removed while it runs ends at the API server's stamp, which the witness reads a little later.
DELETION_ERROR_MS = 2000
LARGEST_BILL_ERROR = 0.005
LONGEST_STALL_SECONDS = 15
# The truth's own stamps: whole seconds from Kubernetes, or the moment at which the witness read the event.
_TRUTH_ERROR_MS = 1000


@dataclass
class History:
    truth: Truth
    rows: list[dict]
    """Of the view `allocations`."""
    gaps: list[dict]


def violations(history):
    return [*overcommitted_nodes(history.truth), *partly_bound_gangs(history.truth), *ledger_faults(history)]


def overcommitted_nodes(truth):
    held = Counter()
    for _, uid, step in truth.changes:
        life = truth.lives[uid]
        held[life.node] += step * life.gpus
        if step > 0 and held[life.node] > truth.capacity[life.node]:
            yield f"overcommitted: with {life.name}, {life.node} holds {held[life.node]} GPUs"


def partly_bound_gangs(truth):
    for name, members in truth.gangs.items():
        if 0 < (holding := sum(life.holds for life in members)) < members[0].size:
            yield f"partly bound: {name} is left with {holding} of its {members[0].size} pods"


def ledger_faults(history):
    rows = defaultdict(list)
    for row in history.rows:
        rows[row["uid"]].append(row)
    for uid, life in history.truth.lives.items():
        found = rows.pop(uid, [])
        if len(found) == 1 and life.node:
            yield from (f"wrong {fault}: {life} against {found[0]}" for fault in _differences(life, found[0]))
        elif found:
            yield f"billed {len(found)} times: {life}"
        elif life.node and not _lived_within_a_gap(life, history.gaps):
            yield f"not billed: {life}"
    yield from (f"billed, but it never existed: {found[0]}" for found in rows.values())


def _differences(life, row):
    true = {
        "node": life.node,
        "gpus": life.gpus,
        "user": life.user,
        "queue": life.queue,
        "start_ms": life.bound,
    }
    yield from (column for column, value in true.items() if row[column] != value)
    if not _ends_rightly(life, row):
        yield "end"


def _ends_rightly(life, row):
    end = row["end_ms"]
    if life.holds or end is None:
        return life.holds and end is None
    if row["estimated"]:
        # An estimate may fall short, but never bills time that was not held.
        return life.bound <= end <= (life.finished or life.deleted) + _TRUTH_ERROR_MS
    if life.finished:
        return end == life.finished
    return abs(end - life.deleted) <= DELETION_ERROR_MS


def _lived_within_a_gap(life, gaps):
    """Kubernetes keeps no trace of a pod that was bound and deleted while nobody could watch."""
    return life.deleted is not None and any(
        gap["start_ms"] - _TRUTH_ERROR_MS <= life.bound and life.deleted <= gap["end_ms"] + _TRUTH_ERROR_MS
        for gap in gaps
    )


def wrong_total(history):
    true, billed = _gpu_seconds(history)
    if abs(billed - true) > LARGEST_BILL_ERROR * true:
        yield f"wrong total: {billed:.0f} GPU-seconds are billed, of {true:.0f}"


def longest_stall(truth, start, end):
    """The longest time without a binding between two moments, in seconds. Jobs wait throughout a run."""
    bindings = [at for at, _, step in truth.changes if step > 0 and start < at < end]
    return max(later - earlier for earlier, later in pairwise([start, *bindings, end])) / 1000


def long_stalls(stalls):
    """`stalls` holds pairs of a broker's loss and its stall."""
    return [
        f"stalled for {seconds:.1f} s: {loss}" for loss, seconds in stalls if seconds >= LONGEST_STALL_SECONDS
    ]


def _gpu_seconds(history):
    """Of the pods that have ended: the true sum, and the ledger's."""
    ended = [life for life in history.truth.lives.values() if life.node and not life.holds]
    true = sum(life.gpus * ((life.finished or life.deleted) - life.bound) for life in ended)
    billed = sum(row["gpus"] * (row["end_ms"] - row["start_ms"]) for row in history.rows if row["end_ms"])
    return true / 1000, billed / 1000


def figures(history):
    truth = history.truth
    rows = {row["uid"]: row for row in history.rows}
    bound = {uid: life for uid, life in truth.lives.items() if life.node}
    ended = {uid: life for uid, life in bound.items() if not life.holds}
    lateness = [
        abs(rows[uid]["end_ms"] - life.deleted)
        for uid, life in ended.items()
        if not life.finished and uid in rows and rows[uid]["end_ms"] and not rows[uid]["estimated"]
    ]
    true, billed = _gpu_seconds(history)
    return {
        "Gangs": len(truth.gangs),
        "Pods bound": len(bound),
        "Pods evicted": sum(life.evicted for life in bound.values()),
        "Ledger rows": len(history.rows),
        "Rows flagged estimated": sum(row["estimated"] for row in history.rows),
        "Pods that lived within a recorded gap, and have no row": len(bound.keys() - rows.keys()),
        "Rows ended by a deletion, not flagged": len(lateness),
        "The largest error of those, in ms": max(lateness, default=0),
        "GPU-seconds of ended pods, true": round(true),
        "GPU-seconds of ended pods, billed": round(billed),
    }
