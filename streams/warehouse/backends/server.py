"""A ClickHouse server, named by `http[s]://[user@]host[:port][/database]`."""

import logging
import os
import re
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import IO, cast
from urllib.parse import unquote, urlsplit

from clickhouse_connect import get_client
from clickhouse_connect.driver.client import Client
from clickhouse_connect.driver.exceptions import ClickHouseError, OperationalError, StreamFailureError
from urllib3.exceptions import HTTPError

from streams.errors import InvalidInputError, UnreachableError
from streams.settings.password_file import read_password
from streams.settings.warehouse import WarehouseSettings
from streams.timestamps import SECOND
from streams.warehouse.backends.connection import DATABASE, PIECE_BYTES, SessionSettings, query_error
from streams.warehouse.backends.direct import DirectWarehouse
from streams.warehouse.base import Parameters, Warehouse

PASSWORD_VARIABLE = "SLOTSTREAM_CLICKHOUSE_PASSWORD"
_PORTS = {"http": 8123, "https": 8443}
# The URL itself is never repeated in an error, as it may hold a password.
_URL_FORM = "--clickhouse takes http[s]://[user@]host[:port][/database]"

# The driver also logs each failure that it raises.
logging.getLogger("clickhouse_connect").setLevel(logging.ERROR)


@contextmanager
def _translated_errors(place: str) -> Iterator[None]:
    """Raise UnreachableError if ClickHouse did not answer, and QueryError if it refused the statement."""
    try:
        yield
    except (ClickHouseError, StreamFailureError, HTTPError) as error:
        code = getattr(error, "code", None)
        if code is None and isinstance(error, OperationalError | StreamFailureError | HTTPError):
            cause = error.__cause__ or error
            raise UnreachableError(f"{place} did not answer: {getattr(cause, 'reason', cause)}") from None
        raise query_error(place, str(error), code) from None


class _ServerConnection:
    def __init__(self, client: Client, place: str) -> None:
        self._client, self._place = client, place

    def run(self, sql: str, parameters: Parameters | None = None) -> bytes:
        with _translated_errors(self._place):
            # Unlike `command`, it moves long parameters from the URL, which proxies limit, to the body.
            return self._client.raw_query(sql, dict(parameters or {}))

    def stream(self, sql: str, parameters: Parameters, form: str) -> Generator[bytes, None, None]:
        with _translated_errors(self._place):
            result = cast(IO[bytes], self._client.raw_stream(sql, dict(parameters), fmt=form))
            with closing(result):
                while piece := result.read(PIECE_BYTES):
                    yield piece

    def insert(self, table: str, lines: bytes | Generator[bytes, None, None]) -> None:
        with _translated_errors(self._place):
            self._client.raw_insert(table, insert_block=lines, fmt="JSONEachRow")

    def close(self) -> None:
        self._client.close()


def open_server(url: str, settings: WarehouseSettings, *, create: bool) -> Warehouse:
    try:
        parts = urlsplit(url)
        port = parts.port or _PORTS[parts.scheme]
    except (ValueError, KeyError):
        raise InvalidInputError(_URL_FORM) from None
    database = parts.path.strip("/") or DATABASE
    named = re.fullmatch(r"[A-Za-z_]\w{0,127}", database, re.ASCII)
    if parts.scheme not in _PORTS or not parts.hostname or parts.query or parts.fragment or not named:
        raise InvalidInputError(_URL_FORM)
    if settings.ca_file and not Path(settings.ca_file).is_file():
        raise InvalidInputError(f"warehouse.caFile: there is no file {settings.ca_file}")
    host = f"[{parts.hostname}]" if ":" in parts.hostname else parts.hostname
    place = f"ClickHouse at {parts.scheme}://{host}:{port}"

    def connect(chosen: SessionSettings, database: str | None = database) -> Client:
        client = get_client(
            interface=parts.scheme,
            host=host,
            port=port,
            username=unquote(parts.username or "default"),
            password=_password(settings) or unquote(parts.password or ""),
            database=database,
            ca_cert=settings.ca_file,
            settings={name: value for name, value in chosen.items() if name != "readonly"},
            autogenerate_session_id=False,
            send_receive_timeout=settings.query_timeout.ms // SECOND + 30,
            client_name="slotstream",
        )
        if chosen and "select_sequential_consistency" in client.server_settings:
            # Otherwise a replica may answer with a mark, and lack the rows that it covers.
            client.set_client_setting("select_sequential_consistency", 1)
        # An account that is read-only already may not change that setting.
        if "readonly" in chosen and client.server_settings["readonly"].value == "0":
            client.set_client_setting("readonly", chosen["readonly"])
        return client

    def connection(chosen: SessionSettings) -> _ServerConnection:
        with _translated_errors(place):
            return _ServerConnection(connect(chosen), place)

    if create:
        with _translated_errors(place), connect({}, None) as client:
            # Asked first, since a user who was given a database may lack the right to create one.
            if not client.command(f"EXISTS DATABASE `{database}`"):
                client.command(f"CREATE DATABASE IF NOT EXISTS `{database}`")
    return DirectWarehouse(connection, place, settings, ExitStack(), None)


def _password(settings: WarehouseSettings) -> str:
    if settings.password_file is None:
        return os.environ.get(PASSWORD_VARIABLE, "")
    return read_password(settings.password_file, "warehouse.passwordFile")
