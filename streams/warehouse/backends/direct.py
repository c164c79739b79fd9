"""A warehouse with its own connections, to the embedded engine or to a server."""

import logging
import re
import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import IO, Any, cast

from clickhouse_connect.driver.client import Client
from clickhouse_connect.driver.exceptions import ClickHouseError, OperationalError, StreamFailureError
from urllib3.exceptions import HTTPError

from streams.errors import UnreachableError
from streams.messages.events import Event
from streams.messages.records import DeadLetter, Record
from streams.settings.warehouse import WarehouseSettings
from streams.timestamps import SECOND
from streams.warehouse.backends.sql_guard import check_select
from streams.warehouse.base import Parameters, QueryError, Warehouse
from streams.warehouse.ingest.writer import LedgerWriter

Connect = Callable[[dict[str, Any]], Client]
"""Opens a connection with these ClickHouse settings."""

# The driver also logs each failure that it raises.
logging.getLogger("clickhouse_connect").setLevel(logging.ERROR)

_PIECE_BYTES = 256 * 1024
_WRITE_SETTINGS = {
    "input_format_skip_unknown_fields": 1,
    "max_partitions_per_insert_block": 0,
    "date_time_input_format": "best_effort",
    "mutations_sync": 2,
    "allow_nondeterministic_mutations": 1,
    # A row counts as stored once the call returns, whatever the server's defaults are.
    "async_insert": 0,
}
_NOT_A_ROW = re.compile(rb'\n(?:[^{]|\{"exception": )')
_NOISE = re.compile(
    r"^.*?DB::Exception: |Code: \d+\. DB::Exception: | \(version .*| \(for url .*|\.? In scope .*"
    r"| Expected one of: .*",
    re.DOTALL,
)


def _read_settings(settings: WarehouseSettings) -> dict[str, Any]:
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
        "max_execution_time": settings.query_timeout.ms // SECOND,
        "max_memory_usage": settings.query_memory_mib * 2**20,
        # Last, as no setting can be changed after it.
        "readonly": 1,
    }


@contextmanager
def translated_errors(place: str) -> Iterator[None]:
    """Raise UnreachableError if ClickHouse did not answer, and QueryError if it refused the statement."""
    try:
        yield
    except (ClickHouseError, StreamFailureError, HTTPError) as error:
        code = getattr(error, "code", None)
        if code is None and isinstance(error, OperationalError | StreamFailureError | HTTPError):
            cause = error.__cause__ or error
            raise UnreachableError(f"{place} did not answer: {getattr(cause, 'reason', cause)}") from None
        raise QueryError(f"{place}: {_NOISE.sub('', str(error))[:500]}", code) from None


class DirectWarehouse(Warehouse):
    def __init__(
        self, connect: Connect, place: str, settings: WarehouseSettings, held: ExitStack, folder: Path | None
    ) -> None:
        """`place` names it in errors; `held` is released on closing, after the connections."""
        self.folder = folder
        self._connect = connect
        self._place = place
        self._held = held
        self._settings = {"read": _read_settings(settings), "write": _WRITE_SETTINGS}
        self._idle: dict[str, list[Client]] = {"read": [], "write": []}
        self._connecting = threading.Lock()
        self._closed = False
        self._writer = LedgerWriter(self)

    @contextmanager
    def _client(self, use: str) -> Iterator[Client]:
        """Borrow a connection.

        Each serves one call at a time, so a long export blocks neither reports nor writes.
        """
        with translated_errors(self._place):
            with self._connecting:
                if self._closed:
                    raise UnreachableError(f"{self._place} has been closed")
                client = self._idle[use].pop() if self._idle[use] else None
                if client is None:
                    client = self._connect(self._settings[use])
                    self._held.callback(client.close)
            try:
                yield client
            finally:
                self._idle[use].append(client)

    def lines(self, sql: str, parameters: Parameters | None = None) -> Generator[bytes, None, None]:
        with self._client("read") as client:
            result = cast(IO[bytes], client.raw_stream(sql, dict(parameters or {}), fmt="JSONEachRow"))
            with closing(result):
                yield from _whole_lines(result, self._place)

    def parquet(self, sql: str, parameters: Parameters | None = None) -> Generator[bytes, None, None]:
        with self._client("read") as client:
            result, tail = cast(IO[bytes], client.raw_stream(sql, dict(parameters or {}), fmt="Parquet")), b""
            with closing(result):
                while piece := result.read(_PIECE_BYTES):
                    tail = (tail + piece)[-4:]
                    yield piece
        if tail != b"PAR1":
            raise UnreachableError(f"{self._place} broke off its answer")

    def check_select(self, sql: str, parameters: Parameters | None = None) -> None:
        with self._client("read") as client:
            check_select(client, sql, dict(parameters or {}))

    def insert(self, table: str, lines: bytes | Generator[bytes, None, None]) -> None:
        with self._client("write") as client:
            client.raw_insert(table, insert_block=lines, fmt="JSONEachRow")

    def execute(self, sql: str, parameters: Parameters | None = None) -> None:
        with self._client("write") as client:
            if parameters:
                # Unlike `command`, it moves long parameters from the URL, which proxies limit, to the body.
                client.raw_query(sql, dict(parameters))
            else:
                client.command(sql)

    def store(
        self, records: Iterable[Record | DeadLetter] = (), events: Iterable[Event] = ()
    ) -> list[DeadLetter]:
        return self._writer.store(records, events)

    def close(self) -> None:
        with self._connecting:
            self._closed = True
            self._held.close()


def _whole_lines(result: IO[bytes], place: str) -> Iterator[bytes]:
    """Yield a result in pieces that end at a line end.

    A server that fails after its first rows writes the error among them, and that is raised.
    """
    rest = b""
    while chunk := result.read(_PIECE_BYTES):
        lines, newline, rest = (rest + chunk).rpartition(b"\n")
        if not newline:
            continue
        if failure := _NOT_A_ROW.search(b"\n" + lines + newline):
            text = (lines[failure.start() :] + rest).decode(errors="replace")
            raise QueryError(f"{place}: {_NOISE.sub('', text)[:500]}")
        yield lines + newline
    if rest:
        raise UnreachableError(f"{place} broke off its answer")
