"""A warehouse with its own connections, to the embedded engine or to a server."""

import re
import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from streams.errors import UnreachableError
from streams.messages.events import Event
from streams.messages.records import DeadLetter, Record
from streams.settings.warehouse import WarehouseSettings
from streams.timestamps import SECOND
from streams.warehouse.backends.connection import Connection, SessionSettings, query_error
from streams.warehouse.backends.sql_guard import check_select
from streams.warehouse.base import Parameters, Warehouse
from streams.warehouse.ingest.writer import LedgerWriter

_WRITE_SETTINGS: SessionSettings = {
    "input_format_skip_unknown_fields": 1,
    "max_partitions_per_insert_block": 0,
    "date_time_input_format": "best_effort",
    "mutations_sync": 2,
    "allow_nondeterministic_mutations": 1,
    # A row counts as stored once the call returns, whatever the server's defaults are.
    "async_insert": 0,
}
_NOT_A_ROW = re.compile(rb'\n(?:[^{]|\{"exception": )')


def _read_settings(settings: WarehouseSettings) -> SessionSettings:
    return {
        "output_format_json_quote_64bit_integers": 0,
        "output_format_json_validate_utf8": 1,
        "date_time_output_format": "iso",
        # Small blocks and sorting on disk keep an export's memory flat.
        "max_block_size": 16384,
        "max_bytes_before_external_sort": 32 * 2**20,
        "prefer_external_sort_block_bytes": 2**20,
        "max_bytes_ratio_before_external_sort": 0,
        # All versions of a row share a partition.
        "do_not_merge_across_partitions_select_final": 1,
        # Reports consult the index of allocations themselves; doing so again only costs time.
        "use_skip_indexes_if_final": 0,
        # A report makes thousands of small reads, each of which a thread pool would hand over twice.
        "local_filesystem_read_method": "pread",
        # Starting the compiler takes 50 ms. By default, an aggregate that one report repeats would start it.
        "min_count_to_compile_aggregate_expression": 20,
        "max_execution_time": settings.query_timeout.ms // SECOND,
        "max_memory_usage": settings.query_memory_mib * 2**20,
        # Last, as no setting can be changed after it.
        "readonly": 1,
    }


class DirectWarehouse(Warehouse):
    def __init__(
        self,
        connect: Callable[[SessionSettings], Connection],
        place: str,
        settings: WarehouseSettings,
        held: ExitStack,
        folder: Path | None,
    ) -> None:
        """`place` names it in errors; `held` is released on closing, after the connections."""
        self.folder = folder
        self._connect = connect
        self._place = place
        self._held = held
        self._settings = {"read": _read_settings(settings), "write": _WRITE_SETTINGS}
        self._idle: dict[str, list[Connection]] = {"read": [], "write": []}
        self._connecting = threading.Lock()
        self._closed = False
        self._writer = LedgerWriter(self)

    @contextmanager
    def _connection(self, use: str) -> Iterator[Connection]:
        """Borrow a connection.

        Each serves one call at a time, so a long export blocks neither reports nor writes.
        """
        with self._connecting:
            if self._closed:
                raise UnreachableError(f"{self._place} has been closed")
            connection = self._idle[use].pop() if self._idle[use] else None
            if connection is None:
                connection = self._held.enter_context(closing(self._connect(self._settings[use])))
        try:
            yield connection
        finally:
            self._idle[use].append(connection)

    def _pieces(self, sql: str, parameters: Parameters | None, form: str) -> Generator[bytes, None, None]:
        with self._connection("read") as connection:
            yield from connection.stream(sql, parameters or {}, form)

    def lines(self, sql: str, parameters: Parameters | None = None) -> Generator[bytes, None, None]:
        with closing(self._pieces(sql, parameters, "JSONEachRow")) as pieces:
            yield from _whole_lines(pieces, self._place)

    def parquet(self, sql: str, parameters: Parameters | None = None) -> Generator[bytes, None, None]:
        tail = b""
        with closing(self._pieces(sql, parameters, "Parquet")) as pieces:
            for piece in pieces:
                tail = (tail + piece)[-4:]
                yield piece
        if tail != b"PAR1":
            raise UnreachableError(f"{self._place} broke off its answer")

    def check_select(self, sql: str, parameters: Parameters | None = None) -> None:
        with self._connection("read") as connection:
            check_select(connection, sql, parameters)

    def insert(self, table: str, lines: bytes | Generator[bytes, None, None]) -> None:
        with self._connection("write") as connection:
            connection.insert(table, lines)

    def execute(self, sql: str, parameters: Parameters | None = None) -> None:
        with self._connection("write") as connection:
            connection.run(sql, parameters)

    def store(
        self, records: Iterable[Record | DeadLetter] = (), events: Iterable[Event] = ()
    ) -> list[DeadLetter]:
        return self._writer.store(records, events)

    def close(self) -> None:
        with self._connecting:
            self._closed = True
            self._held.close()


def _whole_lines(pieces: Iterable[bytes], place: str) -> Iterator[bytes]:
    """Yield a result in pieces that end at a line end.

    A server that fails after its first rows writes the error among them, and that is raised.
    """
    rest = b""
    for chunk in pieces:
        lines, newline, rest = (rest + chunk).rpartition(b"\n")
        if not newline:
            continue
        if failure := _NOT_A_ROW.search(b"\n" + lines + newline):
            text = (lines[failure.start() :] + rest).decode(errors="replace")
            raise query_error(place, text)
        yield lines + newline
    if rest:
        raise UnreachableError(f"{place} broke off its answer")
