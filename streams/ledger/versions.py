"""Versions of allocation records. They come from the content, so the best wins in any order of arrival."""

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
    """Compute a version that orders records by closure, then by how much is known, then by their end."""
    # Of two observed ends the earlier is nearer the truth. Of two reported ones the later covers more containers.
    by_end = 0 if end is None else end if closure is REPORTED else LATEST - end
    return closure << 56 | known_fields << 48 | by_end
