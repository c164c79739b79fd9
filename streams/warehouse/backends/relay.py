"""Reading and changing a data folder through the process that holds it.

The holder leaves its address and a secret in the folder. A reader posts a query or a change there and gets
its rows as JSON lines, and then a last line that is a list: empty after a whole answer, else holding the
error.
"""

import hmac
import io
import os
import secrets
import tempfile
from collections.abc import Generator, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal, NoReturn, cast

import msgspec
import urllib3

from streams.errors import InvalidInputError, SlotstreamError, UnreachableError
from streams.messages.events import Event
from streams.messages.records import DeadLetter, Record
from streams.settings.warehouse import WarehouseSettings
from streams.warehouse.base import Change, Parameters, QueryError, ReadOnlyWarehouse, Row, Warehouse
from streams.warehouse.changes import AnyChange
from streams.warehouse.ingest.relayed import in_requests

RELAY_PATH = "/internal/v1/query"
HOLDER_FILE = "holder.json"
_PIECE_BYTES = 256 * 1024


class Holder(msgspec.Struct, kw_only=True):
    v: Literal[1] = 1
    pid: int
    url: str
    secret: str


class _Request(msgspec.Struct):
    sql: str = ""
    parameters: dict[str, str | int | float | list[str | int | float] | None] = {}
    change: AnyChange | None = None
    parquet: bool = False
    """Answer with the pieces of a Parquet file, each as a line in base64."""


def find_holder(folder: Path) -> Holder | None:
    """The process that last announced that it serves this folder."""
    try:
        return msgspec.json.decode((folder / HOLDER_FILE).read_bytes(), type=Holder)
    except FileNotFoundError:
        return None
    except msgspec.DecodeError as error:
        raise SlotstreamError(f"cannot read {folder / HOLDER_FILE}: {error}") from None


class QueryRelay:
    """The holder's side. An HTTP server passes it each POST to RELAY_PATH."""

    def __init__(self, warehouse: Warehouse) -> None:
        self._warehouse = warehouse
        self._secret = secrets.token_urlsafe(32)

    @contextmanager
    def announced(self, url: str) -> Iterator[None]:
        """Tell readers of the data folder where to ask. With a ClickHouse server there is no need."""
        folder = self._warehouse.folder
        if folder is None:
            yield
            return
        # A temporary file is readable by its owner alone.
        with tempfile.NamedTemporaryFile(dir=folder, delete=False) as file:
            file.write(msgspec.json.encode(Holder(pid=os.getpid(), url=url, secret=self._secret)))
        os.replace(file.name, folder / HOLDER_FILE)
        try:
            yield
        finally:
            (folder / HOLDER_FILE).unlink(missing_ok=True)

    def accepts(self, authorization: str | None) -> bool:
        given = (authorization or "").encode(errors="replace")
        return hmac.compare_digest(given, f"Bearer {self._secret}".encode())

    def answer(self, body: bytes) -> Generator[bytes, None, None]:
        """The body of the response to a request that `accepts` has let through. Each step may block."""
        try:
            request = msgspec.json.decode(body, type=_Request)
            parameters: Parameters = request.parameters  # type: ignore[assignment]
            if request.change is not None:
                yield msgspec.json.Encoder().encode_lines(self._warehouse.change(request.change))
            else:
                self._warehouse.check_select(request.sql, parameters)
                if request.parquet:
                    pieces = self._warehouse.parquet(request.sql, parameters)
                    yield from (msgspec.json.encode(piece) + b"\n" for piece in pieces)
                else:
                    yield from self._warehouse.lines(request.sql, parameters)
        except (SlotstreamError, msgspec.DecodeError) as error:
            yield msgspec.json.encode([str(error), getattr(error, "code", None)]) + b"\n"
        else:
            yield b"[]\n"


class RelayedWarehouse(ReadOnlyWarehouse):
    """The reader's side."""

    def __init__(self, holder: Holder, settings: WarehouseSettings) -> None:
        self._holder = holder
        self._timeout = settings.query_timeout.seconds + 30

    def lines(self, sql: str, parameters: Parameters | None = None) -> Generator[bytes, None, None]:
        return self._ask({"sql": sql, "parameters": dict(parameters or {})})

    def parquet(self, sql: str, parameters: Parameters | None = None) -> Generator[bytes, None, None]:
        for lines in self._ask({"sql": sql, "parameters": dict(parameters or {}), "parquet": True}):
            yield from msgspec.json.Decoder(bytes).decode_lines(lines)

    def store(
        self, records: Iterable[Record | DeadLetter] = (), events: Iterable[Event] = ()
    ) -> list[DeadLetter]:
        refused = [row for change in in_requests(records, events) for row in self.change(change)]
        return msgspec.convert(refused, list[DeadLetter])

    def change(self, change: Change) -> list[Row]:
        return msgspec.json.Decoder(Row).decode_lines(b"".join(self._ask({"change": change})))

    def _ask(self, request: Row) -> Generator[bytes, None, None]:
        holder = self._holder
        place = f"process {holder.pid}, which holds the data folder,"
        body = msgspec.json.encode(request)
        headers = {"Authorization": f"Bearer {holder.secret}", "Content-Type": "application/json"}
        response = None
        try:
            with (
                urllib3.connection_from_url(holder.url, retries=False, timeout=self._timeout) as pool,
                pool.urlopen("POST", RELAY_PATH, body, headers, preload_content=False) as response,
            ):
                if response.status != 200:
                    raise UnreachableError(f"{place} answered {response.status} {response.reason}")
                # BufferedReader cannot read from a response that has closed itself.
                cast(urllib3.HTTPResponse, response).auto_close = False
                reader = io.BufferedReader(response)
                while lines := reader.readlines(_PIECE_BYTES):
                    if not lines[-1].endswith(b"\n"):
                        break
                    if lines[-1].startswith(b"["):
                        if failure := msgspec.json.decode(lines.pop()):
                            raise QueryError(*failure)
                        yield b"".join(lines)
                        return
                    yield b"".join(lines)
        except urllib3.exceptions.HTTPError as error:
            failed = "did not answer" if response is None else "broke off its answer"
            raise UnreachableError(f"{place} {failed} at {holder.url}: {error.__cause__ or error}") from None
        raise UnreachableError(f"{place} broke off its answer")

    def check_select(self, sql: str, parameters: Parameters | None = None) -> None:
        """The holder checks every query that it is sent."""

    def close(self) -> None:
        """Each query has a connection of its own."""

    def _refuse(self) -> NoReturn:
        raise InvalidInputError(f"process {self._holder.pid} holds the data folder, so it can only be read")
