"""The interface that every warehouse backend implements."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterable, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, NoReturn, Self

import msgspec
import orjson

from streams.errors import SlotstreamError
from streams.messages.events import Event
from streams.messages.records import DeadLetter, Record

Row = dict[str, Any]
Parameters = Mapping[str, str | int | float | Sequence[str] | Sequence[int] | Sequence[float] | None]
"""Values for placeholders such as `{user:String}`."""

_CHANGING = threading.RLock()


class QueryError(SlotstreamError):
    """ClickHouse refused a statement. `code` is its error number, where it gave one."""

    def __init__(self, message: str, code: int | None = None) -> None:
        super().__init__(message)
        self.code = code


class Change(msgspec.Struct, tag=True):
    """A write that a command can make even while another process holds the data folder.

    Each subclass is listed in `changes.py`, and is carried out with `Warehouse.change`.
    """

    def apply(self, warehouse: "Warehouse") -> list[Row]:
        """Make the change, in the process that holds the folder. The rows must have JSON's types."""
        raise NotImplementedError


class Warehouse(ABC):
    """A connection to the history. It is synchronous, and safe to use from several threads."""

    folder: Path | None = None
    """The data folder, if this process holds one."""

    @abstractmethod
    def lines(self, sql: str, parameters: Parameters | None = None) -> Generator[bytes, None, None]:
        """The result of a SELECT in pieces, each of whole lines with one JSON object to a line."""

    @abstractmethod
    def check_select(self, sql: str, parameters: Parameters | None = None) -> None:
        """Refuse anything but one SELECT over tables. Call it before running SQL from outside the program."""

    @abstractmethod
    def insert(self, table: str, lines: bytes | Generator[bytes, None, None]) -> None:
        """Add rows, given as one JSON object to a line."""

    @abstractmethod
    def execute(self, sql: str, parameters: Parameters | None = None) -> None:
        """Run a statement that changes something, to its end."""

    @abstractmethod
    def store(
        self, records: Iterable[Record | DeadLetter] = (), events: Iterable[Event] = ()
    ) -> list[DeadLetter]:
        """Store messages, and return those that became dead letters. Storing a message twice changes nothing."""

    @abstractmethod
    def close(self) -> None: ...

    def stream(self, sql: str, parameters: Parameters | None = None) -> Generator[Row, None, None]:
        """The rows of a SELECT as they come, with JSON's types. Close it if you stop early."""
        with closing(self.lines(sql, parameters)) as pieces:
            for piece in pieces:
                yield from map(orjson.loads, piece.splitlines())

    def parquet(self, sql: str, parameters: Parameters | None = None) -> Generator[bytes, None, None]:
        """The result of a SELECT as the pieces of a Parquet file, with ClickHouse's own types."""
        raise SlotstreamError("this view of the history gives no Parquet")

    def query(self, sql: str, parameters: Parameters | None = None) -> list[Row]:
        return list(self.stream(sql, parameters))

    def with_all_load(self) -> "Warehouse":
        """The history with everyone's allocations. Where a viewer's scope hides some, they come without names."""
        return self

    def change(self, change: Change) -> list[Row]:
        """Carry out a change, and return its answer. A process makes one at a time."""
        with _CHANGING:
            return change.apply(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class ReadOnlyWarehouse(Warehouse):
    """Refuses every direct write."""

    def insert(self, table: str, lines: bytes | Generator[bytes, None, None]) -> None:
        self._refuse()

    def execute(self, sql: str, parameters: Parameters | None = None) -> None:
        self._refuse()

    def store(
        self, records: Iterable[Record | DeadLetter] = (), events: Iterable[Event] = ()
    ) -> list[DeadLetter]:
        self._refuse()

    @abstractmethod
    def _refuse(self) -> NoReturn: ...
