"""Removes old history.

A TTL would not do: it drops rows one version at a time, so an allocation whose closing row had gone would
be open again. Here whatever a row supersedes is removed before the row itself.
"""

from streams.settings.warehouse import RetentionSettings
from streams.timestamps import DAY
from streams.warehouse.base import Parameters, Warehouse
from streams.warehouse.queries.clusters import cluster_marks, delete_rows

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
    ("ledger_gaps", _ENDED),
    ("ledger_gpu_samples", _OLD),
]
_EVENT_STEPS = [
    (
        "ledger_events",
        f"""NOT {_FINISHED} AND (jobUid = '' AND {_OLD}
            OR jobUid IN (SELECT jobUid FROM ledger_events WHERE {_OURS} AND {_FINISHED} AND {_OLD}))""",
    ),
    ("ledger_events", f"{_FINISHED} AND {_OLD}"),
    *_states("ledger_queues", "queue"),
    ("ledger_dead_letters", "stored < {cutoff:Int64}"),
]


def apply_retention(warehouse: Warehouse, retention: RetentionSettings) -> None:
    """Delete history older than the retention settings allow.

    Age is counted from the cluster's mark, so a cluster that is no longer watched keeps its history.
    """
    for kept, steps in (retention.allocations, _ALLOCATION_STEPS), (retention.events, _EVENT_STEPS):
        if kept is None:
            continue
        for cluster, mark in cluster_marks(warehouse).items():
            # Whole days, because a deletion rewrites parts of a table and should not recur every hour.
            cutoff = (mark - kept.ms) // DAY * DAY
            parameters: Parameters = {"cluster": cluster, "cutoff": cutoff}
            for table, condition in steps:
                delete_rows(warehouse, table, f"{_OURS} AND {condition}", parameters)
