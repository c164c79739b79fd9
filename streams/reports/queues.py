"""Queues: what each holds, deserves and may take."""

import msgspec

from streams.answers.queues import QueueSummary
from streams.messages.history import History
from streams.messages.records import Waiter
from streams.timestamps import LATEST, format_time
from streams.warehouse import Row, Warehouse
from streams.warehouse.queries.jobs import query_queues

_decode_waiters = msgspec.json.Decoder(list[Waiter]).decode


def list_queues(warehouse: Warehouse, cluster: str | None, at: int | None = None) -> list[QueueSummary]:
    """List the queues by cluster, each followed by its children."""
    rows = query_queues(warehouse, cluster, LATEST if at is None else at, lines=False)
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
