"""Keeps one cluster's state between runs without Kafka, in a SQLite file.

The table `objects` holds the engine's checkpoint. The table `outbox` holds rows not yet stored in ClickHouse,
and `notifications` the events not yet posted to a webhook.
"""

import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple, Self

import msgspec
from msgspec.structs import replace

from streams.engine.outputs import TableWrite
from streams.engine.store import rename_row
from streams.errors import InvalidInputError, SlotstreamError
from streams.messages.base import encode
from streams.messages.events import Event, decode_event
from streams.messages.records import DeadLetter, Record

VERSION = 1
_OUTBOX_BYTES_AT_ONCE = 16 * 1024 * 1024
_TABLES = f"""
BEGIN;
CREATE TABLE objects (key TEXT PRIMARY KEY, value BLOB NOT NULL);
CREATE TABLE outbox (id INTEGER PRIMARY KEY AUTOINCREMENT, records BLOB NOT NULL, events BLOB NOT NULL);
PRAGMA user_version = {VERSION};
COMMIT;
"""
# A file of 0.1.0 lacks this table, and that release passes over it.
_NOTIFICATIONS = """
CREATE TABLE IF NOT EXISTS notifications
    (id INTEGER PRIMARY KEY AUTOINCREMENT, webhook TEXT NOT NULL, event BLOB NOT NULL);
CREATE INDEX IF NOT EXISTS notifications_by_webhook ON notifications (webhook);
"""
_decode_records = msgspec.json.Decoder(list[Record | DeadLetter]).decode
_decode_events = msgspec.json.Decoder(list[Event]).decode


class StateInUseError(InvalidInputError):
    """Another process holds the file."""


class DiskFullError(SlotstreamError):
    """Nothing was written, and the same write may succeed later."""


def state_path(data_folder: Path, cluster: str) -> Path:
    return data_folder / "state" / f"{cluster}.sqlite"


def stored_clusters(data_folder: Path) -> list[str]:
    pattern = state_path(data_folder, "*")
    return sorted(path.stem for path in pattern.parent.glob(pattern.name))


class OutboxBatch(NamedTuple):
    """The oldest rows of the outbox, up to and including batch `last`."""

    last: int
    records: list[Record | DeadLetter]
    events: list[Event]


class SqliteStore:
    """Held by one process at a time, and callable from any of its threads."""

    def __init__(self, data_folder: Path, cluster: str) -> None:
        self._path = state_path(data_folder, cluster)
        self._cluster = cluster
        self._lock = threading.RLock()
        for folder in (data_folder, self._path.parent):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with self._translate_errors():
            self._db = sqlite3.connect(self._path, timeout=0, check_same_thread=False)
        try:
            self._prepare()
        except SlotstreamError:
            self._db.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._db.close()

    def objects(self) -> Iterator[tuple[str, bytes]]:
        with self._transaction():
            yield from self._db.execute("SELECT key, value FROM objects ORDER BY rowid")

    def snapshot(self) -> Iterator[tuple[str, bytes]]:
        """Return the objects as they are now. The file is held only while its pages are copied."""
        copy = sqlite3.connect(":memory:", check_same_thread=False)
        with self._lock, self._translate_errors():
            self._db.backup(copy)

        def rows() -> Iterator[tuple[str, bytes]]:
            with closing(copy):
                yield from copy.execute("SELECT key, value FROM objects ORDER BY rowid")

        return rows()

    def save(
        self,
        objects: Sequence[TableWrite],
        records: Sequence[Record | DeadLetter],
        events: Sequence[Event],
        notifications: Sequence[tuple[str, Event]] = (),
    ) -> None:
        """Write changed objects, and add rows to the outbox and events for webhooks, in one transaction."""
        with self._transaction():
            self.stage(objects)
            if records or events:
                self._db.execute("INSERT INTO outbox VALUES (NULL, ?, ?)", (encode(records), encode(events)))
            self._db.executemany(
                "INSERT INTO notifications VALUES (NULL, ?, ?)",
                ((webhook, encode(event)) for webhook, event in notifications),
            )

    def has_objects(self) -> bool:
        with self._transaction():
            return bool(self._db.execute("SELECT 1 FROM objects LIMIT 1").fetchall())

    def notifications(self, webhook: str) -> list[tuple[int, Event]]:
        """Return the oldest events that wait for a webhook, each with its number."""
        with self._transaction():
            query = "SELECT id, event FROM notifications WHERE webhook = ? ORDER BY id LIMIT 500"
            return [(number, decode_event(event)) for number, event in self._db.execute(query, (webhook,))]

    def mark_notified(self, number: int) -> None:
        with self._transaction():
            self._db.execute("DELETE FROM notifications WHERE id = ?", (number,))

    def drop_notifications_except(self, webhooks: Sequence[str]) -> None:
        with self._transaction():
            places = ", ".join("?" * len(webhooks))
            self._db.execute(f"DELETE FROM notifications WHERE webhook NOT IN ({places})", webhooks)

    def stage(self, objects: Sequence[TableWrite]) -> None:
        """Write changed objects without committing. They are discarded unless `commit` follows."""
        latest = dict(objects)
        with self._lock, self._translate_errors():
            self._db.executemany(
                "REPLACE INTO objects VALUES (?, ?)", (row for row in latest.items() if row[1] is not None)
            )
            self._db.executemany(
                "DELETE FROM objects WHERE key = ?", ((key,) for key in latest if latest[key] is None)
            )

    def commit(self) -> None:
        with self._lock, self._translate_errors():
            self._db.commit()

    def read_outbox(self) -> OutboxBatch | None:
        """Return the oldest rows of the outbox, or None if it is empty."""
        last, size = 0, 0
        records: list[Record | DeadLetter] = []
        events: list[Event] = []
        with self._transaction():
            for row in self._db.execute("SELECT id, records, events FROM outbox ORDER BY id"):
                last, size = row[0], size + len(row[1]) + len(row[2])
                records += _decode_records(row[1])
                events += _decode_events(row[2])
                if size >= _OUTBOX_BYTES_AT_ONCE:
                    break
        return OutboxBatch(last, records, events) if last else None

    def outbox_size(self) -> int:
        """Return the number of batches in the outbox."""
        with self._transaction():
            query = "SELECT (SELECT max(id) FROM outbox) - (SELECT min(id) FROM outbox) + 1"
            return self._db.execute(query).fetchone()[0] or 0

    def mark_stored(self, stored: OutboxBatch) -> None:
        with self._transaction():
            self._db.execute("DELETE FROM outbox WHERE id <= ?", (stored.last,))

    def copy_to(self, other: "SqliteStore") -> None:
        """Replace what another store holds with this state and outbox, under that store's cluster name."""
        old, new = self._cluster, other._cluster
        with self._transaction(), other._transaction():
            other._db.execute("DELETE FROM objects")
            other._db.execute("DELETE FROM outbox")
            other.stage([rename_row(key, value, old, new) for key, value in self.objects()])
            for stored_records, stored_events in self._db.execute(
                "SELECT records, events FROM outbox ORDER BY id"
            ):
                records = [replace(record, cluster=new) for record in _decode_records(stored_records)]
                other.save([], records, [_renamed(event, new) for event in _decode_events(stored_events)])

    def delete(self) -> None:
        """Remove the file. The store can only be closed afterwards."""
        for suffix in ("", "-wal"):
            Path(f"{self._path}{suffix}").unlink(missing_ok=True)

    def _prepare(self) -> None:
        with self._translate_errors():
            self._db.executescript(
                "PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;"
            )
            (version,) = self._db.execute("PRAGMA user_version").fetchone()
            if version == 0:
                self._db.executescript(_TABLES)
            elif version != VERSION:
                raise InvalidInputError(f"{self._path} has format {version}: upgrade slotstream to use it")
            self._db.executescript(_NOTIFICATIONS)

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        with self._lock, self._translate_errors(), self._db:
            yield

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.DatabaseError as error:
            code = getattr(error, "sqlite_errorcode", None)
            # An exhausted quota shows as a failed write.
            if code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_WRITE):
                raise DiskFullError(f"cannot write {self._path}: {error}") from None
            if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
                raise SlotstreamError(
                    f"{self._path} is damaged ({error}): move it and its -wal file away, and start again. "
                    "The history is kept and the cluster is listed afresh; only rows not yet stored are lost"
                ) from None
            if code == sqlite3.SQLITE_BUSY:
                raise StateInUseError(
                    f"cluster {self._cluster} is live in another process, which holds {self._path}: "
                    "stop it, or choose another --cluster"
                ) from None
            raise SlotstreamError(f"cannot use {self._path}: {error}") from None


def _renamed(event: Event, cluster: str) -> Event:
    return replace(
        event,
        id=f"{cluster}/{event.id.partition('/')[2]}",
        source=f"/slotstream/{cluster}",
        data=replace(event.data, cluster=cluster),
    )
