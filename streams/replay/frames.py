"""Packs the steps of a replay into frames."""

import zlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

import msgspec

from streams.messages.frames import Clock, Cycle, Delete, Frame, FrameEvent, Put
from streams.messages.records import DeadLetter

ReplayMode = Literal["observe", "shadow"]

# With one more object of the largest size, a frame still fits Kafka's default limit of 1 MB.
_FRAME_BYTES = 600_000
_EVENT_OVERHEAD = 100


class Step(NamedTuple):
    """Events seen at one time, followed by a scheduling cycle."""

    time: int
    events: Sequence[FrameEvent]
    place: str = ""
    """Where the events came from, for error messages."""
    complete: bool = True
    """False: more of this step follows, so the cycle waits."""


class FrameBuilder:
    """Numbers the frames of one replay, and remembers where each of their events came from."""

    def __init__(self, cluster: str, term: int, mode: ReplayMode) -> None:
        self._cluster = cluster
        self._term = term
        self._mode: ReplayMode = mode
        self._places: list[bytes] = []
        """The places of each frame's events. They are compressed, because a long replay has millions."""

    def frames(self, steps: Iterable[Step]) -> Iterator[Frame]:
        events: list[FrameEvent] = []
        places: list[str] = []
        size, clock = 0, None
        for step in steps:
            for event in (*step.events, Cycle()) if step.complete else step.events:
                if clock != step.time:
                    clock = step.time
                    events.append(Clock(clock))
                    places.append("")
                    size += _EVENT_OVERHEAD
                events.append(event)
                places.append(step.place)
                size += _EVENT_OVERHEAD + (len(event.object) if isinstance(event, Put | Delete) else 0)
                if size >= _FRAME_BYTES:
                    yield self._frame(events, places)
                    events, places, size, clock = [], [], 0, None
                elif isinstance(event, Cycle):
                    clock = None
        if events:
            yield self._frame(events, places)

    def locate(self, dead_letter: DeadLetter) -> DeadLetter | None:
        """Return the dead letter with its file and line as its place, or None if it is not from this replay."""
        match dead_letter.place.split():
            case ["term", term, "frame", sequence, *rest] if term == str(self._term):
                if dead_letter.cluster != self._cluster:
                    return None
                places = msgspec.json.decode(zlib.decompress(self._places[int(sequence) - 1]))
                place = places[int(rest[-1])] if rest else ""
                return msgspec.structs.replace(dead_letter, place=place or dead_letter.place)
        return None

    def _frame(self, events: list[FrameEvent], places: list[str]) -> Frame:
        self._places.append(zlib.compress(msgspec.json.encode(places), 1))
        assert isinstance(events[0], Clock)
        return Frame(
            cluster=self._cluster,
            term=self._term,
            sequence=len(self._places),
            time=events[0].time,
            replay=self._mode,
            events=events,
        )
