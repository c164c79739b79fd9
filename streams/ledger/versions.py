"""An allocation's version comes from its content, so the best record wins whatever the order of arrival."""

from enum import IntEnum

from streams.timestamps import LATEST


class Closure(IntEnum):
    """How an allocation's end is known, from worst to best."""

    OPEN = 0
    ESTIMATED = 1
    SEEN = 2
    """The time at which the deletion, or a final phase without a time of its own, was seen."""
    REPORTED = 3
    """The containers' own `finishedAt`."""
    RESIZED = 4
    """Highest, so that nothing stretches a segment over the one that follows it."""


OPEN, ESTIMATED, SEEN, REPORTED, RESIZED = Closure


def version(closure: Closure, known_fields: int, end: int | None) -> int:
    """Ordered by closure, then by how much is known, then by the end."""
    # Of two sightings the first is the closer one; of two reports the later covers more containers.
    by_end = 0 if end is None else end if closure is REPORTED else LATEST - end
    return closure << 56 | known_fields << 48 | by_end
