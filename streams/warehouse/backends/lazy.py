"""Connects on first use, so that `run` can schedule while the ClickHouse server is down."""

import threading
from collections.abc import Callable, Generator, Iterable

from streams.messages.events import Event
from streams.messages.records import DeadLetter, Record
from streams.warehouse.base import Parameters, Warehouse


class LazyWarehouse(Warehouse):
    """Tries to open the real warehouse at each use, until that succeeds."""

    def __init__(self, open_real: Callable[[], Warehouse]) -> None:
        self._open_real = open_real
        self._opened: Warehouse | None = None
        self._opening = threading.Lock()

    def _real(self) -> Warehouse:
        with self._opening:
            self._opened = self._opened or self._open_real()
            return self._opened

    def lines(self, sql: str, parameters: Parameters | None = None) -> Generator[bytes, None, None]:
        yield from self._real().lines(sql, parameters)

    def check_select(self, sql: str, parameters: Parameters | None = None) -> None:
        self._real().check_select(sql, parameters)

    def insert(self, table: str, lines: bytes | Generator[bytes, None, None]) -> None:
        self._real().insert(table, lines)

    def execute(self, sql: str, parameters: Parameters | None = None) -> None:
        self._real().execute(sql, parameters)

    def store(
        self, records: Iterable[Record | DeadLetter] = (), events: Iterable[Event] = ()
    ) -> list[DeadLetter]:
        return self._real().store(records, events)

    def close(self) -> None:
        if self._opened:
            self._opened.close()
