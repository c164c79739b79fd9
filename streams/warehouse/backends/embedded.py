"""The embedded ClickHouse, chDB. One process at a time may hold its folder."""

from contextlib import ExitStack, closing
from pathlib import Path

from filelock import FileLock, Timeout

from streams.data_folder import ENGINE_FOLDER, HOLDER_FILE, LOCK_FILE
from streams.errors import InvalidInputError
from streams.settings.warehouse import WarehouseSettings
from streams.warehouse.backends.chdb_connection import ChdbConnection
from streams.warehouse.backends.connection import DATABASE, SessionSettings
from streams.warehouse.backends.direct import DirectWarehouse
from streams.warehouse.base import Warehouse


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
        path = folder / ENGINE_FOLDER
        # This one keeps the engine running while the others come and go.
        first = held.enter_context(closing(ChdbConnection(path, f"the embedded ClickHouse in {folder}")))
        first.run(f"CREATE DATABASE IF NOT EXISTS {DATABASE}")

        def connect(chosen: SessionSettings) -> ChdbConnection:
            connection = ChdbConnection(path, "ClickHouse")
            connection.prepare(chosen)
            return connection

        return DirectWarehouse(connect, "ClickHouse", settings, held.pop_all(), folder)
