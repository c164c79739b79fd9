"""Packs events into frames and sends them, one at a time and in order."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress

from streams.connector.client.clock import ServerClock
from streams.connector.metrics import ConnectorMetrics
from streams.messages.base import encode
from streams.messages.frames import Delete, Frame, FrameEvent, Put
from streams.timestamps import SECOND

Send = Callable[[Frame], Awaitable[object]]

MAX_FRAME_BYTES = 512 * 1024
_ENVELOPE_BYTES = 128
_MAX_WAITING_FRAMES = 8
_HEARTBEAT_SECONDS = 1.0
# A frame costs the worker as much as dozens of events. So each owes a gap before the next, which grows with its
# urgent events. Nothing waits until the gaps that are owed pass an allowance, which only a busy cluster uses up.
_ALLOWANCE_SECONDS = 0.2
_MIN_GAP_SECONDS = 0.005
_GAP_SECONDS_PER_EVENT = 0.004
_MAX_GAP_SECONDS = 0.2


class FrameBatcher:
    """Collects events into frames. Raise `versions` and `healthy` only after adding the events they cover."""

    def __init__(
        self, cluster: str, term: int, send: Send, metrics: ConnectorMetrics, clock: ServerClock
    ) -> None:
        self.versions: dict[str, str] = {}
        self.unavailable: dict[str, str] = {}
        self.healthy = 0
        self.resumable = True
        """False while earlier frames are known to be lost, so that a successor lists afresh."""
        self.cluster_uid = ""
        self.start_over = False
        self._cluster = cluster
        self._term = term
        self._send = send
        self._metrics = metrics
        self._clock = clock
        self._sequence = 0
        self._time = self._opened = 0
        self._events: list[FrameEvent] = []
        self._bytes = 0
        self._frames: deque[Frame] = deque()
        self._urgent_events = 0
        self._has_events = asyncio.Event()
        self._is_urgent = asyncio.Event()
        self._is_hurried = asyncio.Event()
        self._waits = (self._is_hurried, self._has_events, self._is_urgent)
        self._has_room = asyncio.Event()

    def add(self, event: FrameEvent, urgent: bool = True) -> None:
        """An event that is not `urgent` has no allowance: it waits out the last frame's gap, or for one that is."""
        size = len(event.object) + _ENVELOPE_BYTES if isinstance(event, Put | Delete) else len(encode(event))
        moment = self._clock.now()
        # A deletion is billed up to its frame's time, so a frame spans at most a second, even in an outage.
        if self._events and (self._bytes + size > MAX_FRAME_BYTES or moment - self._opened > SECOND):
            self.cut()
            self.hurry()
        if not self._events:
            self._opened = moment
        self._time = max(self._time, moment)
        self._events.append(event)
        self._bytes += size
        self._has_events.set()
        if urgent:
            self._urgent_events += 1
            self._is_urgent.set()

    def hurry(self) -> None:
        """Have all that has been added so far sent at once, whatever gap is owed."""
        for wait in self._waits:
            wait.set()

    def cut(self) -> None:
        """End the frame that is being filled."""
        self._sequence += 1
        if not self._events:
            self._time = max(self._time, self._clock.now())
        self._frames.append(
            Frame(
                cluster=self._cluster,
                term=self._term,
                sequence=self._sequence,
                time=self._time,
                healthy=self.healthy,
                versions=dict(self.versions) if self.resumable else {},
                cluster_uid=self.cluster_uid,
                start_over=self.start_over,
                unavailable=dict(self.unavailable),
                events=self._events,
            )
        )
        self._events, self._bytes, self._urgent_events = [], 0, 0

    async def wait_for_room(self) -> None:
        """Wait while too many frames are unsent. This is the back-pressure on lists and watches."""
        while len(self._frames) >= _MAX_WAITING_FRAMES:
            self._has_room.clear()
            await self._has_room.wait()

    async def wait_until_sent(self) -> None:
        """Wait until all that has been added so far is durable."""
        last = self._sequence + 1
        while self._sequence - len(self._frames) < last:
            self._has_room.clear()
            await self._has_room.wait()

    async def run(self) -> None:
        loop = asyncio.get_running_loop()
        owed_until = 0.0
        while True:
            began = loop.time()
            gap, whole_gap = _gap(self._urgent_events), _gap(len(self._events))
            owed_until = min(max(owed_until, began), began + _ALLOWANCE_SECONDS) + gap
            await self._flush()
            heartbeat = began + _HEARTBEAT_SECONDS
            await _wait(self._is_hurried, owed_until - _ALLOWANCE_SECONDS)
            await _wait(self._has_events, heartbeat)
            await _wait(self._is_urgent, began + whole_gap)

    async def _flush(self) -> None:
        """Send all that has been added so far; a heartbeat if that is nothing."""
        for wait in self._waits:
            wait.clear()
        self.cut()
        while self._frames:
            frame = self._frames[0]
            await self._send(frame)
            self._frames.popleft()
            self._has_room.set()
            self._metrics.frames.inc()
            self._metrics.healthy.set(frame.healthy / SECOND)


def _gap(events: int) -> float:
    return min(_MIN_GAP_SECONDS + _GAP_SECONDS_PER_EVENT * events, _MAX_GAP_SECONDS)


async def _wait(event: asyncio.Event, until: float) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout_at(until):
            await event.wait()
