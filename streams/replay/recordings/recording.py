"""Gives the entries of one or more files a clock that never runs backwards."""

import heapq
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice

from streams.kube.pruning import Pruner
from streams.replay.frames import Step
from streams.replay.recordings.entries import Entry, Fault, entries
from streams.replay.recordings.files import RecordingFile
from streams.settings import Settings

# Merged files are all open at once.
_MOST_MERGED = 200


class Recording:
    """The steps in some files. `on_fault` gets the place and cause of all that is set aside."""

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
        """In bytes as stored; unknown with a pipe."""
        sizes = [file.size for file in self._files if file.size is not None]
        return sum(sizes) if len(sizes) == len(self._files) else None

    @property
    def position(self) -> int:
        return sum(file.position for file in self._files)

    def __iter__(self) -> Iterator[Step]:
        clock, previous = 0, None
        for entry in _dated(self._in_order()):
            # A snapshot is one step, however its timestamps rise: half a cluster must not be scheduled.
            if previous and (entry.watched != previous.watched or (entry.watched and entry.time > clock)):
                yield Step(clock, ())
            if entry.timed and entry.time < clock:
                self.late += 1
                self.first_late = self.first_late or entry.place
            clock, previous = max(clock, entry.time), entry
            if entry.event:
                self.events += 1
                yield Step(clock, (entry.event,), entry.place, complete=False)
        if previous:
            yield Step(clock, ())

    def _in_order(self) -> Iterator[Entry]:
        """Files that all begin with a `time` are merged by it. Others follow one another."""
        files = [self._sound_entries(file) for file in self._files]
        if not 1 < len(files) <= _MOST_MERGED:
            return chain(*files)
        firsts = [list(islice(file, 1)) for file in files]
        whole = [chain(first, rest) for first, rest in zip(firsts, files, strict=True)]
        if all(entry.timed for entry in chain(*firsts)):
            return iter(heapq.merge(*whole, key=lambda entry: entry.time))
        return chain(*whole)

    def _sound_entries(self, file: RecordingFile) -> Iterator[Entry]:
        for entry in entries(file, self._pruner):
            if isinstance(entry, Fault):
                self._on_fault(*entry)
            else:
                yield entry


def _dated(stream: Iterable[Entry]) -> Iterator[Entry]:
    """Objects that come before any time is known take the first one, and not 1970."""
    rest = iter(stream)
    undated: list[Entry] = []
    for entry in rest:
        if entry.time or entry.timed:
            yield from (each._replace(time=entry.time) for each in undated)
            yield entry
            yield from rest
            return
        undated.append(entry)
    yield from undated
