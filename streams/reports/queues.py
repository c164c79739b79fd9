"""Queues: what each holds, deserves and may take."""

from typing import Any

import msgspec

from streams.messages.base import Message
from streams.messages.history import History
from streams.messages.records import Waiter
from streams.timestamps import LATEST, format_time
from streams.warehouse import Row, Warehouse
from streams.warehouse.queries.jobs import query_queues

_decode_waiters = msgspec.json.Decoder(list[Waiter]).decode


class QueueSummary(Message, kw_only=True):
    """Amounts are cores, bytes or whole units, by resource; `gpus` is physical GPUs of every kind."""

    cluster: str
    queue: str
    parent: str
    depth: int
    open: bool
    weight: int
    guarantee: dict[str, int | float]
    capability: dict[str, int | float]
    deserved: dict[str, int | float]
    allocated: dict[str, int | float]
    pending: dict[str, int | float]
    running_jobs: int
    waiting_jobs: int
    history: dict[str, Any]
    changed: str
    defined: bool = True
    """False for a queue that jobs name although it does not exist."""


def list_queues(warehouse: Warehouse, cluster: str | None, at: int | None = None) -> list[QueueSummary]:
    """List the queues by cluster, each followed by its children."""
    rows = query_queues(warehouse, cluster, LATEST if at is None else at)
    parents = {(row["cluster"], row["queue"]): row["parent"] for row in rows}
    paths = {key: _path(key, parents) for key in parents}
    rows.sort(key=lambda row: (row["cluster"], paths[row["cluster"], row["queue"]]))
    return [_summary(row, len(paths[row["cluster"], row["queue"]]) - 1) for row in rows]


def queue_waiters(row: Row) -> list[Waiter]:
    """The waiting jobs at the front of a queue, in order."""
    return _decode_waiters(row["line"] or "[]")


def queue_history(row: Row) -> History:
    return msgspec.json.decode(row["history"] or "{}", type=History)


def _path(key: tuple[str, str], parents: dict[tuple[str, str], str]) -> list[str]:
    """The queue's path from the root. It stops at a repeat, because Queue objects can form a cycle."""
    cluster, name = key
    path: list[str] = []
    while (cluster, name) in parents and name not in path:
        path.insert(0, name)
        name = parents[cluster, name]
    return path


def _summary(row: Row, depth: int) -> QueueSummary:
    return QueueSummary(
        cluster=row["cluster"],
        queue=row["queue"],
        parent=row["parent"],
        depth=depth,
        open=row["open"],
        weight=row["weight"],
        guarantee=row["guarantee"],
        capability=row["capability"],
        deserved=row["deserved"],
        allocated=row["allocated"],
        pending=row["pending"],
        running_jobs=row["running_jobs"],
        waiting_jobs=row["waiting_jobs"],
        history=msgspec.json.decode(row["history"] or "{}"),
        changed=format_time(row["time_ms"]),
        defined=row["defined"],
    )
