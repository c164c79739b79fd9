"""Reading and changing a data folder through the process that holds it.

The holder leaves its address and a secret in the folder. A reader posts a query or a change there and gets
its rows as JSON lines, and then a last line that is a list: empty after a whole answer, else holding the
error.
"""

import io
from collections.abc import Generator, Iterable
from contextlib import closing
from http.client import HTTPConnection, HTTPException
from typing import NoReturn, cast
from urllib.parse import urlsplit

import msgspec

from streams.data_folder import Holder
from streams.errors import InvalidInputError, UnreachableError
from streams.messages.events import Event
from streams.messages.records import DeadLetter, Record
from streams.settings.warehouse import WarehouseSettings
from streams.warehouse.base import Change, Parameters, QueryError, ReadOnlyWarehouse, Row
from streams.warehouse.ingest.relayed import in_requests

RELAY_PATH = "/internal/v1/query"
_PIECE_BYTES = 256 * 1024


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
            with closing(HTTPConnection(urlsplit(holder.url).netloc, timeout=self._timeout)) as connection:
                connection.request("POST", RELAY_PATH, body, headers)
                response = connection.getresponse()
                if response.status != 200:
                    raise UnreachableError(f"{place} answered {response.status} {response.reason}")
                reader = io.BufferedReader(cast(io.RawIOBase, response), _PIECE_BYTES)
                while lines := reader.readlines(_PIECE_BYTES):
                    if not lines[-1].endswith(b"\n"):
                        break
                    if lines[-1].startswith(b"["):
                        if failure := msgspec.json.decode(lines.pop()):
                            raise QueryError(*failure)
                        yield b"".join(lines)
                        return
                    yield b"".join(lines)
        except (OSError, HTTPException) as error:
            failed = "did not answer" if response is None else "broke off its answer"
            raise UnreachableError(f"{place} {failed} at {holder.url}: {error}") from None
        raise UnreachableError(f"{place} broke off its answer")

    def check_select(self, sql: str, parameters: Parameters | None = None) -> None:
        """The holder checks every query that it is sent."""

    def close(self) -> None:
        """Each query has a connection of its own."""

    def _refuse(self) -> NoReturn:
        raise InvalidInputError(f"process {self._holder.pid} holds the data folder, so it can only be read")
