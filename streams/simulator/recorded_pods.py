"""Joins recorded allocations into the pieces of work that they were for."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from operator import itemgetter

from streams.timestamps import HOUR, MINUTE, SECOND
from streams.warehouse import Row

# Creation is stamped in whole seconds by the API server, and an eviction by the connector's clock.
_CLOCK_SLACK = 5 * SECOND
_REPLACED_WITHIN = HOUR
_BOUND_WITHIN = MINUTE

_place_in_workload = itemgetter(
    "cluster", "namespace", "workload_kind", "workload", "role", "gpu_numerator", "gpu_denominator"
)


@dataclass(slots=True)
class Work:
    """A pod's allocations, followed by those of the pods that replaced it after evictions."""

    spells: list[Row]

    @property
    def first(self) -> Row:
        return self.spells[0]

    @property
    def wait(self) -> int:
        return sum(each["start_ms"] - each["arrival_ms"] for each in self.spells)

    def duration(self, checkpoint_every: int, since: int) -> int:
        """The time that it needs from `since` on, if each recorded eviction cost what a simulated one does."""
        kept = ran = 0
        for each in self.spells:
            evicted = each["outcome"] == "preempted"
            ran += max(0, each["stopped_ms" if evicted else "until_ms"] - max(each["start_ms"], since))
            if evicted and each is not self.spells[-1]:
                kept, ran = kept + ran - ran % (checkpoint_every or 1), 0
        return kept + ran


def join_replacements(allocations: Iterable[Row]) -> list[Work]:
    """Join each allocation, given in order of arrival, to the evicted or resized one that it carries on."""
    works = []
    unfinished: defaultdict[object, list[Work]] = defaultdict(list)
    for row in allocations:
        others = unfinished[_place_in_workload(row)]
        work = min(
            (each for each in others if _carries_on(row, each.spells[-1])),
            key=lambda each: (each.spells[-1]["pod"] != row["pod"], -each.spells[-1]["stopped_ms"]),
            default=None,
        )
        if work:
            others.remove(work)
            work.spells.append(row)
        else:
            works.append(work := Work([row]))
        if row["outcome"] in ("preempted", "resized"):
            others.append(work)
    return works


def _carries_on(row: Row, earlier: Row) -> bool:
    if earlier["outcome"] == "resized":
        return bool(row["uid"] == earlier["uid"])
    # A suspended job makes its pods again whenever it is resumed.
    in_time = (
        row["job_uid"] == earlier["job_uid"] or row["arrival_ms"] < earlier["until_ms"] + _REPLACED_WITHIN
    )
    stopped = max(earlier["stopped_ms"] - _CLOCK_SLACK, earlier["start_ms"])
    return bool(
        in_time and row["arrival_ms"] >= stopped and row["start_ms"] >= earlier["stopped_ms"] - SECOND
    )


def started_together(works: Iterable[Work], min_members: int) -> Iterator[list[Work]]:
    """Group the pods of one job into gangs. A pod that joined a running gang stands alone."""
    gang: list[Work] = []
    first_end = 0
    for work in sorted(works, key=lambda each: each.first["start_ms"]):
        start, end = work.first["start_ms"], work.spells[-1]["until_ms"]
        if gang and start >= first_end:
            yield gang
            gang = []
        if min_members <= 1 or (
            len(gang) >= min_members and start > gang[0].first["start_ms"] + _BOUND_WITHIN
        ):
            yield [work]
        else:
            first_end = min(first_end, end) if gang else end
            gang.append(work)
    if gang:
        yield gang
