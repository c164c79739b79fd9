"""The holder's side of the relay, which `relay.py` describes."""

import hmac
import os
import secrets
import tempfile
from collections.abc import Generator, Iterator
from contextlib import contextmanager

import msgspec

from streams.data_folder import HOLDER_FILE, Holder
from streams.errors import SlotstreamError
from streams.warehouse.base import Parameters, Warehouse
from streams.warehouse.changes import AnyChange


class _Request(msgspec.Struct):
    sql: str = ""
    parameters: dict[str, str | int | float | list[str | int | float] | None] = {}
    change: AnyChange | None = None
    parquet: bool = False
    """Answer with the pieces of a Parquet file, each as a line in base64."""


class QueryRelay:
    """An HTTP server passes it each POST to RELAY_PATH."""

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
