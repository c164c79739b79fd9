"""A ClickHouse server, named by `http[s]://[user@]host[:port][/database]`."""

import os
import re
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from clickhouse_connect import get_client
from clickhouse_connect.driver.client import Client

from streams.errors import InvalidInputError
from streams.settings.password_file import read_password
from streams.settings.warehouse import WarehouseSettings
from streams.timestamps import SECOND
from streams.warehouse.backends.direct import DirectWarehouse, translated_errors
from streams.warehouse.backends.embedded import DATABASE
from streams.warehouse.base import Warehouse

PASSWORD_VARIABLE = "SLOTSTREAM_CLICKHOUSE_PASSWORD"
_PORTS = {"http": 8123, "https": 8443}
# The URL itself is never repeated in an error, as it may hold a password.
_URL_FORM = "--clickhouse takes http[s]://[user@]host[:port][/database]"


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

    def connect(chosen: dict[str, Any], database: str | None = database) -> Client:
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

    if create:
        with translated_errors(place), connect({}, None) as client:
            # Asked first, since a user who was given a database may lack the right to create one.
            if not client.command(f"EXISTS DATABASE `{database}`"):
                client.command(f"CREATE DATABASE IF NOT EXISTS `{database}`")
    return DirectWarehouse(connect, place, settings, ExitStack(), None)


def _password(settings: WarehouseSettings) -> str:
    if settings.password_file is None:
        return os.environ.get(PASSWORD_VARIABLE, "")
    return read_password(settings.password_file, "warehouse.passwordFile")
