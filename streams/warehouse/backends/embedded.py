"""The embedded ClickHouse, chDB. One process at a time may hold its folder."""

from contextlib import ExitStack
from pathlib import Path

from filelock import FileLock, Timeout

from streams.data_folder import ENGINE_FOLDER, HOLDER_FILE, LOCK_FILE
from streams.errors import InvalidInputError
from streams.settings.warehouse import WarehouseSettings
from streams.warehouse.base import Warehouse

DATABASE = "slotstream"


def try_open_embedded(folder: Path, settings: WarehouseSettings) -> Warehouse | None:
    """Open the folder's ClickHouse, or return None if another process holds it."""
    folder = folder.resolve()
    if "?" in str(folder):
        raise InvalidInputError(f"{folder}: the embedded ClickHouse cannot use a path with '?' in it")
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        # One lock for the whole process, counting how often it is taken.
        lock = FileLock(folder / LOCK_FILE, is_singleton=True, thread_local=False)
        lock.acquire(blocking=False)
    except Timeout:
        return None
    except OSError as error:
        raise InvalidInputError(f"cannot use {folder} as the data folder: {error.strerror}") from None
    with ExitStack() as held:
        held.callback(lock.release)
        if lock.lock_counter == 1:
            (folder / HOLDER_FILE).unlink(missing_ok=True)
        # Imported here, so that a reader who is sent on to another process does not wait for them.
        from clickhouse_connect import get_client

        from streams.warehouse.backends.direct import DirectWarehouse, translated_errors

        path = str(folder / ENGINE_FOLDER)
        with translated_errors(f"the embedded ClickHouse in {folder}"):
            first = held.enter_context(get_client(interface="chdb", path=path))
            first.command(f"CREATE DATABASE IF NOT EXISTS {DATABASE}")
        return DirectWarehouse(
            lambda chosen: get_client(interface="chdb", path=path, database=DATABASE, settings=chosen),
            "ClickHouse",
            settings,
            held.pop_all(),
            folder,
        )
