"""The whole history in one file, which restores into a folder or a server alike.

The file is gzipped JSON Lines: a header; for each table a line `["name"]` and then its rows; and a last
line `[]`.
"""

import gzip
import os
import re
import tempfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Literal

import msgspec
import orjson

from streams.errors import InvalidInputError
from streams.settings.billing import BillingSettings
from streams.timestamps import format_time
from streams.warehouse.admin.migrations import known_migrations
from streams.warehouse.admin.settle import settle_all
from streams.warehouse.base import Warehouse
from streams.warehouse.billing_rules import ApplyBilling, latest_version
from streams.warehouse.ingest.twins import find_all_twins
from streams.warehouse.invoices.book import CLOSINGS, HORIZONS, Book
from streams.warehouse.queries.clusters import cluster_marks
from streams.warehouse.tokens import TOKEN_TABLE

Advance = Callable[[float], None]
"""A progress callback, called with the number of rows in each batch."""

_MARKS = "ledger_marks"
_SEALS = (_MARKS, CLOSINGS)
"""Their rows vouch for others. They are saved first and restored last, so that none stands without what it covers."""
_BATCH_BYTES = 16 * 2**20
_MAX_LINE_BYTES = 64 * 2**20


class _Header(msgspec.Struct):
    format: Literal["slotstream-backup"]
    v: int
    schema: int
    marks: dict[str, int]


def _tables() -> list[str]:
    """All but the derived ones and the tokens, since a backup cannot know which are revoked after it."""
    tables = re.findall(r"CREATE TABLE IF NOT EXISTS (\w+)", "".join(known_migrations().values()))
    return [table for table in tables if table != TOKEN_TABLE and not table.startswith("derived_")]


def back_up(warehouse: Warehouse, path: Path, advance: Advance) -> int:
    """Write a backup and return its number of rows.

    An existing file is replaced only once the new one is complete.
    """
    if path.exists() and not path.is_file():
        raise InvalidInputError(f"{path} is not a regular file")
    replacing = (
        "SELECT name FROM system.tables WHERE database = currentDatabase() AND engine LIKE '%Replacing%'"
    )
    versioned = {row["name"] for row in warehouse.query(replacing)}
    rows = 0
    try:
        scratch = tempfile.TemporaryDirectory(dir=path.parent, prefix=f".{path.name[:50]}.")
    except OSError as error:
        raise InvalidInputError(f"cannot write {path}: {error.strerror}") from None
    with scratch as folder, open(Path(folder, "backup"), "wb") as file:
        os.chmod(file.name, 0o600)
        with gzip.GzipFile("", "wb", 1, file) as packed:
            header = _Header("slotstream-backup", 1, max(known_migrations()), cluster_marks(warehouse))
            packed.write(msgspec.json.encode(header) + b"\n")
            for table in sorted(_tables(), key=lambda table: table not in _SEALS):
                packed.write(orjson.dumps([table]) + b"\n")
                with closing(
                    warehouse.lines(f"SELECT * FROM {table} {'FINAL' * (table in versioned)}")
                ) as pieces:
                    for piece in pieces:
                        packed.write(piece)
                        rows += (count := piece.count(b"\n"))
                        advance(count)
            packed.write(b"[]\n")
        file.flush()
        os.fsync(file.fileno())
        os.replace(file.name, path)
    return rows


def check_backup(path: Path) -> None:
    """Read the file to its end, so that a damaged one is refused before anything is changed."""
    for _ in _batches(path):
        pass


def restore(warehouse: Warehouse, path: Path, advance: Advance) -> int:
    """Add a backup to what is stored; doing so twice changes nothing. Returns the number of rows."""
    _refuse_stranding(Book(warehouse), path)
    stored_marks = cluster_marks(warehouse)
    in_force = latest_version(warehouse)
    versions: set[int] = set()
    seals: dict[str, list[bytes]] = {table: [] for table in _SEALS}
    rows = 0
    for header, table, lines in _batches(path):
        rows += len(lines)
        advance(len(lines))
        overtaken = {name: mark for name, mark in header.marks.items() if stored_marks.get(name, 0) > mark}
        if table == "billing_rules":
            versions.update(orjson.loads(line)["written"] for line in lines)
        if table == _MARKS:
            seals[table] += lines
        elif table == CLOSINGS:
            seals[table] += _new_closings(warehouse, path, lines)
        elif table == "ledger_allocations" and overtaken:
            warehouse.insert(table, b"".join(_without_stale_openings(warehouse, lines, overtaken)))
        else:
            warehouse.insert(table, b"".join(lines))
    find_all_twins(warehouse)
    for table, lines in seals.items():
        if lines:
            warehouse.insert(table, b"".join(lines))
    if in_force and in_force.written not in versions:
        # The backup's rules did not grow out of these, so they must not replace them by being more recent.
        warehouse.change(ApplyBilling(BillingSettings(**msgspec.structs.asdict(in_force.rules)), "restore"))
    settle_all(warehouse)
    return rows


def _refuse_stranding(book: Book, path: Path) -> None:
    """Refuse a backup whose retention has passed the next month that this history is to close."""
    if not book.closed:
        return
    month, horizon = book.first_open(next(iter(book.closed))), 0
    for _, table, lines in _batches(path):
        if table == CLOSINGS and any(orjson.loads(line)["month"] == month for line in lines):
            return
        if table == HORIZONS:
            horizon = max(horizon, *(orjson.loads(line)["horizon"] for line in lines))
    if horizon > book.horizon and horizon > book.month(month).start:
        raise InvalidInputError(
            f"retention has removed some of {path} from before {format_time(horizon)}, so {month} could"
            " never be closed with it: close that month first, or restore it into a new history"
        )


def _new_closings(warehouse: Warehouse, path: Path, lines: list[bytes]) -> Iterator[bytes]:
    """Yield the months that the history has not closed. They come before anything has been restored."""
    stored = {row["month"]: row["attempt"] for row in warehouse.query(f"SELECT * FROM {CLOSINGS}")}
    for line in lines:
        row = orjson.loads(line)
        if row["month"] not in stored:
            yield line
        elif stored[row["month"]] != row["attempt"]:
            raise InvalidInputError(
                f"{path} has another invoice for {row['month']} than this history: restore it into a new one"
            )


def _without_stale_openings(
    warehouse: Warehouse, lines: list[bytes], marks: dict[str, int]
) -> Iterator[bytes]:
    """Yield the rows, closing those open allocations that the newer history does not know.

    They must have ended since the backup, so they end at its mark and count as estimated.
    """
    opened = []
    for line in lines:
        row = orjson.loads(line)
        if row["end"] is None and row["cluster"] in marks:
            opened.append(row)
        else:
            yield line
    for first in range(0, len(opened), 1000):
        batch = opened[first : first + 1000]
        known = {
            (row["cluster"], row["uid"], row["segment"])
            for row in warehouse.query(
                """SELECT cluster, uid, segment FROM ledger_allocations
                WHERE created IN {created:Array(Int64)} AND uid IN {uids:Array(String)}""",
                {"created": [row["created"] for row in batch], "uids": [row["uid"] for row in batch]},
            )
        }
        for row in batch:
            if (row["cluster"], row["uid"], row["segment"]) not in known:
                ending = {"end": max(row["start"], marks[row["cluster"]]), "estimated": True}
                yield orjson.dumps(row | ending) + b"\n"


def _batches(path: Path) -> Iterator[tuple[_Header, str, list[bytes]]]:
    try:
        with gzip.open(path) as file:
            lines = iter(lambda: file.readline(_MAX_LINE_BYTES), b"")
            header = msgspec.json.decode(next(lines, b""), type=_Header)
            if header.v > 1 or header.schema > max(known_migrations()):
                raise InvalidInputError(f"{path} was made by a newer slotstream: upgrade this one")
            table, size = None, 0
            batch: list[bytes] = []
            for line in lines:
                is_row = line.startswith(b"{")
                if table and batch and (not is_row or size > _BATCH_BYTES):
                    yield header, table, batch
                    batch, size = [], 0
                if is_row and table and line.endswith(b"\n"):
                    batch.append(line)
                    size += len(line)
                elif line == b"[]\n" and not file.read(1):
                    return
                elif (table := msgspec.json.decode(line, type=tuple[str])[0]) not in _tables():
                    raise InvalidInputError(f"{path} holds the unknown table {table[:40]!r}")
        raise EOFError("it ends early")
    except (gzip.BadGzipFile, EOFError, zlib.error, msgspec.DecodeError) as error:
        raise InvalidInputError(f"{path} is not a whole slotstream backup: {error}") from None
    except OSError as error:
        raise InvalidInputError(f"cannot read {path}: {error.strerror}") from None
