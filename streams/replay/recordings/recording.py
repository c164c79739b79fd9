"""Orders the events of one or more files into steps, on a clock that never runs backwards."""

import heapq
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice

from streams.kube.pruning import Pruner
from streams.replay.frames import Step
from streams.replay.recordings.events import RecordedEvent, Rejected, read_events
from streams.replay.recordings.files import RecordingFile
from streams.settings import Settings

# Merged files are all open at once.
_MOST_MERGED = 200


class Recording:
    """Iterates over the steps in some files. `on_fault` gets the place and cause of each input set aside."""

    def __init__(
        self, paths: Sequence[str], settings: Settings, on_fault: Callable[[str, str], None]
    ) -> None:
        self._files = [RecordingFile(path) for path in paths]
        self._pruner = Pruner(settings)
        self._on_fault = on_fault
        self.events = 0
        self.late = 0
        """How many lines had a `time` before the clock, and were applied at the clock."""
        self.first_late = ""

    @property
    def size(self) -> int | None:
        """The bytes of all files as stored, or None if one is a pipe."""
        sizes = [file.size for file in self._files if file.size is not None]
        return sum(sizes) if len(sizes) == len(self._files) else None

    @property
    def position(self) -> int:
        return sum(file.position for file in self._files)

    def __iter__(self) -> Iterator[Step]:
        clock, previous = 0, None
        for recorded in _dated(self._in_order()):
            # A snapshot is one step, however its timestamps rise: half a cluster must not be scheduled.
            if previous and (
                recorded.watched != previous.watched or (recorded.watched and recorded.time > clock)
            ):
                yield Step(clock, ())
            if recorded.timed and recorded.time < clock:
                self.late += 1
                self.first_late = self.first_late or recorded.place
            clock, previous = max(clock, recorded.time), recorded
            if recorded.event:
                self.events += 1
                yield Step(clock, (recorded.event,), recorded.place, complete=False)
        if previous:
            yield Step(clock, ())

    def _in_order(self) -> Iterator[RecordedEvent]:
        """Merge the files by time if each begins with a `time`, and otherwise read one after another."""
        files = [self._usable_events(file) for file in self._files]
        if not 1 < len(files) <= _MOST_MERGED:
            return chain(*files)
        firsts = [list(islice(file, 1)) for file in files]
        whole = [chain(first, rest) for first, rest in zip(firsts, files, strict=True)]
        if all(recorded.timed for recorded in chain(*firsts)):
            return iter(heapq.merge(*whole, key=lambda recorded: recorded.time))
        return chain(*whole)

    def _usable_events(self, file: RecordingFile) -> Iterator[RecordedEvent]:
        for recorded in read_events(file, self._pruner):
            if isinstance(recorded, Rejected):
                self._on_fault(*recorded)
            else:
                yield recorded


def _dated(stream: Iterable[RecordedEvent]) -> Iterator[RecordedEvent]:
    """Give objects that come before any known time the first such time. If none comes, they are of now."""
    rest = iter(stream)
    undated: list[RecordedEvent] = []
    for recorded in rest:
        if recorded.time or recorded.timed:
            yield from (each._replace(time=recorded.time) for each in undated)
            yield recorded
            yield from rest
            return
        undated.append(recorded)
    now = time.time_ns() // 1_000_000
    yield from (each._replace(time=now) for each in undated)
