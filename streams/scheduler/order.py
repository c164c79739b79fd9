"""Whose turn it is: repairs first, then the best queue's best job."""

import heapq
from itertools import count
from typing import Any

from streams.model.resource import GPUS
from streams.scheduler.asks import Ask
from streams.scheduler.backlog import Backlog, Line
from streams.scheduler.queues import Amounts
from streams.scheduler.session import Session

_REPAIRS = ""


class Order:
    """Within a cycle a key only worsens, as its owner is served, so it is renewed when it reaches the top."""

    def __init__(self, session: Session, backlog: Backlog) -> None:
        self._session = session
        self._backlog = backlog
        self._lines: dict[str, list[tuple[list[Any], int, Line]]] = {}
        self._listed: set[Line] = set()
        self._queue_keys: dict[str, list[Any]] = {}
        self._deserved: dict[str, Amounts] = {}
        self._numbers = count()

    def next(self) -> Ask | None:
        """The same ask again, unless it has since been placed or put to sleep."""
        self._take_up_fresh_lines()
        best: tuple[Any, Line] | None = None
        for name in list(self._lines):
            line = self._best_line(name)
            if line is None:
                del self._lines[name]
            elif name == _REPAIRS or len(self._lines) == 1:
                return line.head
            else:
                first = line.first
                last = (self._session.policy.goes_last(first[3].job), self._borrows(first[3]))
                key = (last, self._queue_key(name), first[:2])
                if best is None or key < best[0]:
                    best = (key, line)
        return best[1].head if best else None

    def note_placement(self) -> None:
        self._queue_keys.clear()

    def _take_up_fresh_lines(self) -> None:
        fresh, self._backlog.fresh = self._backlog.fresh, {}
        for line in fresh:
            if line.size and line not in self._listed:
                self._listed.add(line)
                head = line.head
                lines = self._lines.setdefault(_REPAIRS if head.urgent else head.job.queue, [])
                heapq.heappush(lines, (line_key(self._session, line), next(self._numbers), line))
        if _REPAIRS in self._lines and fresh:
            self._lines = {_REPAIRS: self._lines[_REPAIRS], **self._lines}

    def _best_line(self, name: str) -> Line | None:
        lines = self._lines[name]
        while lines:
            stored, number, line = lines[0]
            if not line.size or line.need.slot is not None:
                heapq.heappop(lines)
                self._listed.discard(line)
            elif len(lines) == 1 or (key := line_key(self._session, line)) <= stored:
                return line
            else:
                heapq.heapreplace(lines, (key, number, line))
        return None

    def _borrows(self, ask: Ask) -> bool:
        """Going first with more than its queue deserves would only get it reclaimed a moment later."""
        session, queue = self._session, ask.job.queue
        if "reclaim" not in session.settings.actions or not session.queues.queues[queue].reclaimable:
            return False
        # Placing a pod leaves its queue's demand as it was, so one answer lasts the pass.
        self._deserved = self._deserved or session.deserved()
        wanted = ask.charge(session).get(GPUS)
        held = session.queues.total(queue, "allocated", "pipelined").get(GPUS)
        return wanted > 0 and held + wanted > self._deserved[queue].get(GPUS, 0)

    def _queue_key(self, name: str) -> list[Any]:
        key = self._queue_keys.get(name)
        if key is None:
            key = self._queue_keys[name] = self._session.queue_key(name)
        return key


def line_key(session: Session, line: Line) -> list[Any]:
    _, arrival, _, ask = line.first
    key = session.policy.job_key(ask.job)
    key.append(arrival)
    return key
