"""Finds twins: cluster names under which the same pods are stored. The views count such pods once."""

from collections.abc import Sequence

from streams.messages.records import Allocation
from streams.warehouse.base import Warehouse
from streams.warehouse.queries.clusters import cluster_marks

# A server limits the size of a parameter.
_TIMES_PER_QUERY = 4000
_FIND = """
    INSERT INTO ledger_twins
    SELECT DISTINCT one, other
    FROM (
        SELECT groupUniqArray(cluster) AS names FROM ledger_allocations WHERE %s
        GROUP BY created, uid, namespace, pod HAVING length(names) > 1
    )
    ARRAY JOIN names AS one ARRAY JOIN names AS other
    WHERE one != other AND (one, other) NOT IN (SELECT cluster, twin FROM ledger_twins)
"""


def find_twins(warehouse: Warehouse, stored: Sequence[Allocation]) -> None:
    """Look for other names' copies of allocations that have just been stored."""
    if not stored or len({each.cluster for each in stored} | cluster_marks(warehouse).keys()) == 1:
        return
    times = sorted({each.created for each in stored})
    for first in range(0, len(times), _TIMES_PER_QUERY):
        parameters = {"times": times[first : first + _TIMES_PER_QUERY]}
        warehouse.execute(_FIND % "created IN {times:Array(Int64)}", parameters)


def find_all_twins(warehouse: Warehouse) -> None:
    warehouse.execute(_FIND % "(SELECT uniqExact(cluster) FROM ledger_allocations) > 1")
