"""Lists the pods and nodes that exist when an engine starts without stored state.

Such an engine cannot close the allocations that an earlier one left open. The warehouse closes those that the
census lacks.
"""

from collections.abc import Iterable
from typing import Literal

from streams.messages.records import Census

_NAMES_PER_RECORD = 2000


def take_census(cluster: str, of: Literal["pods", "nodes"], names: Iterable[str], now: int) -> list[Census]:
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
