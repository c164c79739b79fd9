"""Lists what exists after a complete list, so that the history can be reconciled with the cluster.

An engine can close only what its own state knows of. The warehouse closes all else that the census lacks.
"""

from collections.abc import Iterable

from streams.messages.records import Census, CensusOf
from streams.timestamps import SECOND

SHORTEST_GAP = 10 * SECOND
"""Pods that go unwatched for this long are recorded as a gap."""
_NAMES_PER_RECORD = 2000


def take_census(cluster: str, of: CensusOf, names: Iterable[str], now: int) -> list[Census]:
    """Split the names into records whose ranges together cover every possible name."""
    ordered = sorted(names)
    bounds = ["", *ordered[_NAMES_PER_RECORD::_NAMES_PER_RECORD], None]
    return [
        Census(
            cluster=cluster,
            time=now,
            of=of,
            first=bounds[index] or "",
            before=bounds[index + 1],
            names=ordered[index * _NAMES_PER_RECORD : (index + 1) * _NAMES_PER_RECORD],
        )
        for index in range(len(bounds) - 1)
    ]
