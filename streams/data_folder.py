"""What a data folder holds, and the process that holds it."""

import fcntl
from pathlib import Path
from typing import Literal

import msgspec

from streams.errors import SlotstreamError

ENGINE_FOLDER = "clickhouse"
LOCK_FILE = "clickhouse.lock"
HOLDER_FILE = "holder.json"


class Holder(msgspec.Struct, kw_only=True):
    v: Literal[1] = 1
    pid: int
    url: str
    secret: str


def has_history(folder: Path) -> bool:
    return (folder / ENGINE_FOLDER).is_dir()


def find_holder(folder: Path) -> Holder | None:
    """The running process that serves this folder, if there is one."""
    try:
        announced = (folder / HOLDER_FILE).read_bytes()
        # A process that was killed leaves its address behind, and another may listen there by now.
        return msgspec.json.decode(announced, type=Holder) if _is_locked(folder / LOCK_FILE) else None
    except (FileNotFoundError, NotADirectoryError):
        return None
    except msgspec.DecodeError as error:
        raise SlotstreamError(f"cannot read {folder / HOLDER_FILE}: {error}") from None


def _is_locked(path: Path) -> bool:
    with path.open("rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False
