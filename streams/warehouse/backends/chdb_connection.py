"""A session with the embedded ClickHouse.

It calls chDB itself: loading clickhouse-connect, and its handshake, would add a fifth to a command's time.
"""

import re
import tempfile
import threading
from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress
from numbers import Number
from pathlib import Path
from typing import Any

import chdb

from streams.errors import UnreachableError
from streams.warehouse.backends.connection import DATABASE, PIECE_BYTES, SessionSettings, query_error
from streams.warehouse.base import Parameters

_CODE = re.compile(r"Code: (\d+)")
_ESCAPES = str.maketrans({"\\": r"\\", "'": r"\'", "\t": r"\t", "\n": r"\n"})


class ChdbConnection:
    def __init__(self, path: Path, place: str) -> None:
        """The engine runs for as long as any connection to it is open."""
        self._place = place
        self._streaming: Any = None
        # A connection may be closed by one thread while another uses it.
        self._calling = threading.RLock()
        with self._translated_errors():
            self._session: Any = chdb.connect(str(path))  # type: ignore[no-untyped-call]

    def prepare(self, settings: SessionSettings) -> None:
        self.run(f"USE {DATABASE}")
        self.run("SET " + ", ".join(f"{name} = {_literal(value)}" for name, value in settings.items()))

    def run(self, sql: str, parameters: Parameters | None = None) -> bytes:
        return self._whole(sql, parameters or {}, "TabSeparated")

    def stream(self, sql: str, parameters: Parameters, form: str) -> Generator[bytes, None, None]:
        if form == "Parquet":
            # Streamed, each block would be a file of its own.
            whole = self._whole(sql, parameters, form)
            yield from (whole[start : start + PIECE_BYTES] for start in range(0, len(whole), PIECE_BYTES))
            return
        with self._call() as session:
            self._streaming = session.send_query(sql, form, params=_bound(parameters))
        try:
            while block := self._next_block():
                yield from (block[start : start + PIECE_BYTES] for start in range(0, len(block), PIECE_BYTES))
        finally:
            with self._calling:
                self._end_stream()

    def insert(self, table: str, lines: bytes | Generator[bytes, None, None]) -> None:
        with tempfile.NamedTemporaryFile() as file:
            file.writelines([lines] if isinstance(lines, bytes) else lines)
            file.flush()
            self.run(f"INSERT INTO {table} FROM INFILE {_literal(file.name)} FORMAT JSONEachRow")

    def close(self) -> None:
        with self._calling:
            if self._session is not None:
                self._end_stream()
                self._session.close()
                self._session = None

    def _whole(self, sql: str, parameters: Parameters, form: str) -> bytes:
        with self._call() as session:
            return bytes(session.query(sql, form, params=_bound(parameters)).bytes())

    def _next_block(self) -> bytes | None:
        with self._call():
            blocks = (block.bytes() for block in self._streaming)
            return next(filter(None, blocks), None)

    def _end_stream(self) -> None:
        stream, self._streaming = self._streaming, None
        if stream is not None:
            # A failure that the reader did not wait for concerns nobody.
            with suppress(RuntimeError):
                stream.close()

    @contextmanager
    def _call(self) -> Iterator[Any]:
        with self._calling, self._translated_errors():
            if self._session is None:
                raise UnreachableError(f"{self._place} has been closed")
            yield self._session

    @contextmanager
    def _translated_errors(self) -> Iterator[None]:
        try:
            yield
        except RuntimeError as error:
            code = _CODE.search(str(error))
            raise query_error(self._place, str(error), int(code[1]) if code else None) from None


def _bound(parameters: Parameters) -> dict[str, str]:
    return {name: _parameter(value) for name, value in parameters.items()}


def _parameter(value: object) -> str:
    """Write a value as ClickHouse reads a parameter: as a field of tab-separated text."""
    if isinstance(value, list | tuple):
        return _literal(value)
    return r"\N" if value is None else str(value).translate(_ESCAPES)


def _literal(value: object) -> str:
    if isinstance(value, list | tuple):
        return f"[{','.join(map(_literal, value))}]"
    if isinstance(value, Number):
        return str(value)
    return "NULL" if value is None else f"'{str(value).translate(_ESCAPES)}'"
