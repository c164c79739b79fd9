"""Deadlines in the stream's time."""

import heapq
from collections.abc import Iterator


class Timers:
    """Each key has at most one deadline, the earliest that was set for it."""

    def __init__(self) -> None:
        self._heap: list[tuple[int, str]] = []
        self._deadlines: dict[str, int] = {}

    def set(self, key: str, deadline: int) -> None:
        if key not in self._deadlines or deadline < self._deadlines[key]:
            self._deadlines[key] = deadline
            heapq.heappush(self._heap, (deadline, key))

    @property
    def next(self) -> int | None:
        return self._heap[0][0] if self._heap else None

    def due(self, now: int) -> Iterator[str]:
        while self._heap and self._heap[0][0] <= now:
            deadline, key = heapq.heappop(self._heap)
            if self._deadlines.get(key) == deadline:
                del self._deadlines[key]
                yield key
