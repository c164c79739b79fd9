"""Removes old history.

A TTL would not do: it drops rows one version at a time, so an allocation whose closing row had gone would
be open again. Here whatever a row supersedes is removed before the row itself.
"""

import logging

from streams.settings.warehouse import RetentionSettings
from streams.timestamps import DAY, format_time
from streams.warehouse.base import Parameters, Warehouse
from streams.warehouse.invoices.book import HORIZONS, Book
from streams.warehouse.invoices.guards import removable_until
from streams.warehouse.queries.clusters import cluster_marks, delete_rows
from streams.warehouse.queries.runs import JOB_TABLES

log = logging.getLogger(__name__)
_INVOICING_DELAY = 62 * DAY
_OURS = "cluster = {cluster:String}"
_ENDED = "ifNull(`end` < {cutoff:Int64}, false)"
_OLD = "time < {cutoff:Int64}"
_KEY = "(created, uid, segment)"
_FINISHED = "type = 'slotstream.job.finished'"


def _states(table: str, name: str) -> list[tuple[str, str]]:
    """The deletions for a table of states.

    A state lasts until the next, so the last one before the cutoff stays, unless it records a removal.
    """
    last = f"SELECT {name}, max(time) FROM {table} WHERE {_OURS} AND {_OLD} GROUP BY {name}"
    gone = (
        f"SELECT {name} FROM {table} FINAL WHERE {_OURS} AND {_OLD} GROUP BY {name} HAVING NOT max(present)"
    )
    return [(table, f"{_OLD} AND ({name}, time) NOT IN ({last})"), (table, f"{_OLD} AND {name} IN ({gone})")]


_ALLOCATION_STEPS = [
    (
        "ledger_allocations",
        f"""NOT {_ENDED} AND {_KEY} IN (
            SELECT {_KEY} FROM ledger_allocations FINAL WHERE {_OURS} AND {_ENDED})""",
    ),
    (
        "ledger_allocations",
        f"""{_ENDED} AND {_KEY} NOT IN (
            SELECT {_KEY} FROM ledger_allocations WHERE {_OURS} AND NOT {_ENDED})""",
    ),
    *_states("ledger_nodes", "node"),
    ("ledger_idle_causes", f"time < (SELECT max(time) FROM ledger_idle_causes WHERE {_OURS} AND {_OLD})"),
    ("ledger_gaps", _ENDED),
    ("ledger_gpu_samples", _OLD),
]
_OF_OLD_JOB = f"jobUid IN (SELECT jobUid FROM ledger_events WHERE {_OURS} AND {_FINISHED} AND {_OLD})"
_EVENT_STEPS = [
    *((table, _OF_OLD_JOB) for table in JOB_TABLES),
    ("ledger_events", f"NOT {_FINISHED} AND (jobUid = '' AND {_OLD} OR {_OF_OLD_JOB})"),
    ("ledger_events", f"{_FINISHED} AND {_OLD}"),
    *_states("ledger_queues", "queue"),
    ("ledger_dead_letters", "stored < {cutoff:Int64}"),
]


def apply_retention(warehouse: Warehouse, retention: RetentionSettings) -> None:
    """Delete history older than the retention settings allow.

    Age is counted from the cluster's mark, so a cluster that is no longer watched keeps its history.
    """
    for cluster, mark in cluster_marks(warehouse).items():
        if retention.allocations is not None:
            _remove_allocations(warehouse, cluster, _cutoff(mark, retention.allocations.ms))
        if retention.events is not None:
            _remove(
                warehouse, _EVENT_STEPS, {"cluster": cluster, "cutoff": _cutoff(mark, retention.events.ms)}
            )


def _cutoff(mark: int, kept: int) -> int:
    # Whole days, because a deletion rewrites parts of a table and should not recur every hour.
    return (mark - kept) // DAY * DAY


def _remove_allocations(warehouse: Warehouse, cluster: str, wanted: int) -> None:
    book = Book(warehouse)
    cutoff = removable_until(book, wanted)
    if wanted - cutoff > _INVOICING_DELAY:
        log.warning("Retention keeps all since %s until it has been invoiced", format_time(cutoff))
    parameters: Parameters = {"cluster": cluster, "cutoff": cutoff}
    if cutoff > book.horizon and any(
        warehouse.query(f"SELECT 1 FROM {table} WHERE {_OURS} AND {condition} LIMIT 1", parameters)
        for table, condition in _ALLOCATION_STEPS
    ):
        # It goes first, so that no invoice takes the loss for a correction.
        warehouse.insert(HORIZONS, b'{"horizon":%d}' % cutoff)
    _remove(warehouse, _ALLOCATION_STEPS, parameters)


def _remove(warehouse: Warehouse, steps: list[tuple[str, str]], parameters: Parameters) -> None:
    for table, condition in steps:
        delete_rows(warehouse, table, f"{_OURS} AND {condition}", parameters)
