"""Keeps an engine that starts afresh from erasing what a pod is known to have held."""

import msgspec

from streams.messages.records import Allocation
from streams.warehouse.base import Parameters, Warehouse

# A server limits the size of a parameter.
_ROWS_PER_QUERY = 2000
_KNOWN = """
    SELECT cluster, uid, segment, gpuNumerator, gpuDenominator, gpuDetails FROM ledger_allocations
    WHERE created IN {times:Array(Int64)} AND uid IN {uids:Array(String)} AND gpuNumerator > 0 ORDER BY version
"""


def with_known_gpus(warehouse: Warehouse, allocations: list[Allocation]) -> list[Allocation]:
    """Give each closed allocation whose GPUs could not be told those of its best earlier version.

    A pod that is first seen after its end has no claim left that says what it held.
    """
    unknown = list(filter(_lacks_its_gpus, allocations))
    if not unknown:
        return allocations
    known = {}
    for first in range(0, len(unknown), _ROWS_PER_QUERY):
        some = unknown[first : first + _ROWS_PER_QUERY]
        wanted: Parameters = {"times": [each.created for each in some], "uids": [each.uid for each in some]}
        for row in warehouse.query(_KNOWN, wanted):
            details = msgspec.json.decode(row["gpuDetails"] or "{}")
            known[row["cluster"], row["uid"], row["segment"]] = (
                row["gpuNumerator"],
                row["gpuDenominator"],
                details,
            )
    mended = []
    for each in allocations:
        key = each.cluster, each.uid, each.segment
        if each.gpu_numerator:
            known[key] = each.gpu_numerator, each.gpu_denominator, each.gpu_details
        elif key in known and _lacks_its_gpus(each):
            numerator, denominator, details = known[key]
            each = msgspec.structs.replace(
                each, gpu_numerator=numerator, gpu_denominator=denominator, gpu_details=details
            )
        mended.append(each)
    return mended


def _lacks_its_gpus(allocation: Allocation) -> bool:
    """A pod that asked for no GPU has no details either."""
    return allocation.end is not None and not allocation.gpu_numerator and bool(allocation.gpu_details)
