"""Finds the history: on a server, in a data folder, or behind the process that holds that folder."""

import os
import time
from pathlib import Path

from streams.data_folder import find_holder, has_history
from streams.errors import InvalidInputError, SlotstreamError
from streams.settings import Settings
from streams.warehouse.admin.migrations import migrate, pending_migrations
from streams.warehouse.backends.relay import RelayedWarehouse
from streams.warehouse.base import Warehouse

_FOLDER_WAIT_SECONDS = 30


def open_warehouse(
    data_folder: Path,
    clickhouse_url: str | None,
    settings: Settings,
    *,
    write: bool = False,
    upgrade: bool = True,
) -> Warehouse:
    """Open the server if a URL is given, else the folder. Only a writer creates what is missing.

    A reader upgrades a folder's schema, unless `upgrade` is False.
    """
    if clickhouse_url:
        from streams.warehouse.backends.server import open_server

        warehouse = open_server(clickhouse_url, settings.warehouse, create=write)
    else:
        warehouse = _open_folder(data_folder, settings, write)
    try:
        if write or (upgrade and warehouse.folder):
            migrate(warehouse)
        elif pending_migrations(warehouse):
            raise SlotstreamError(
                "the history's schema is missing or old: start `slotstream run` on it first"
            )
    except BaseException:
        warehouse.close()
        raise
    return warehouse


def open_for_changes(data_folder: Path, clickhouse_url: str | None, settings: Settings) -> Warehouse:
    """Open the history for `Warehouse.change`: through the folder's holder if it has one, else as a writer."""
    write = bool(clickhouse_url) or not has_history(data_folder)
    return open_warehouse(data_folder, clickhouse_url, settings, write=write)


def _open_folder(folder: Path, settings: Settings, write: bool) -> Warehouse:
    if not write and not has_history(folder):
        raise InvalidInputError(
            f"there is no history in {folder}: name it with --data or --clickhouse,"
            " or make one with `slotstream demo`, `replay` or `run`"
        )
    if not write and (holder := find_holder(folder)) and holder.pid != os.getpid():
        return RelayedWarehouse(holder, settings.warehouse)
    from streams.warehouse.backends.embedded import try_open_embedded

    deadline = time.monotonic() + _FOLDER_WAIT_SECONDS
    while (warehouse := try_open_embedded(folder, settings.warehouse)) is None:
        holder = find_holder(folder)
        if holder and not write:
            return RelayedWarehouse(holder, settings.warehouse)
        if holder or time.monotonic() > deadline:
            who = f"process {holder.pid}" if holder else "another slotstream process"
            raise SlotstreamError(f"{folder} is in use by {who}: let it finish, or choose another --data")
        time.sleep(0.1)
    return warehouse
